package loader

import (
	"fmt"

	"github.com/cilium/ebpf"
)

// nearLines is NEAR_LINES in bpf/tables.
const nearLines = 2048

// sizeShortcuts gives the cache of member choices a far way for each entry that flows can hold.
func sizeShortcuts(specs map[string]*ebpf.MapSpec) {
	const ways = uint32(len(bpfShortcutLine{}.Ways))
	specs["shortcuts"].MaxEntries = nearLines + specs["flows"].MaxEntries/ways + 1
}

// tellShortcutLines lets programs that are about to be loaded use all of the cache.
func tellShortcutLines(programs *ebpf.CollectionSpec) error {
	if err := programs.Variables["far_lines"].Set(programs.Maps["shortcuts"].MaxEntries - nearLines); err != nil {
		return fmt.Errorf("size the cache of member choices: %w", err)
	}
	return nil
}
