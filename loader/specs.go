package loader

import (
	"fmt"
	"strings"

	"github.com/cilium/ebpf"
)

func tcSpec() (*ebpf.CollectionSpec, error)  { return withSingles(loadTc) }
func xdpSpec() (*ebpf.CollectionSpec, error) { return withSingles(loadXdp) }

// withSingles points each variable that SINGLE declares at the table of its name, which has one
// entry. The programs then reach that entry with no lookup.
func withSingles(load func() (*ebpf.CollectionSpec, error)) (*ebpf.CollectionSpec, error) {
	const section = ".data.table."
	tables, err := loadBpf()
	if err != nil {
		return nil, fmt.Errorf("read the embedded tables: %w", err)
	}
	spec, err := load()
	if err != nil {
		return nil, fmt.Errorf("read the embedded programs: %w", err)
	}
	for name, table := range tables.Maps {
		if spec.Maps[section+name] != nil {
			spec.Maps[name] = table
			delete(spec.Maps, section+name)
			delete(spec.Variables, name)
		}
	}
	for _, program := range spec.Programs {
		for i, instruction := range program.Instructions {
			if name, found := strings.CutPrefix(instruction.Reference(), section); found {
				program.Instructions[i] = instruction.WithReference(name)
			}
		}
	}
	return spec, nil
}
