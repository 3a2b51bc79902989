package loader

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
)

// The next generation is pinned in one folder, whose name says how far the migration has come. Every version must understand
// these, since any may be the next to start.
const (
	// stagedFolder carries no traffic, and may be incomplete.
	stagedFolder = "staged"
	// swappingFolder is complete, and some devices may run its programs.
	swappingFolder = "swapping"
	// swappedFolder carries all traffic. Its pins only have to be moved to their places.
	swappedFolder = "swapped"
	// copiedFolder, within, has an empty folder for each map whose entries are copied.
	copiedFolder = "carried"
)

// migration replaces the pinned generation by the next.
type migration struct {
	dir       string
	log       *slog.Logger
	old, next generation
	// copied are the maps whose entries move. The rest are shared, or start empty.
	copied  []string
	copiers []mapCopier
}

// mapCopier carries one map's entries over.
type mapCopier interface {
	// pass copies what has been added, changed or removed since the last pass.
	pass() error
	summary() (name string, entries, leftOut int)
}

// swapSeconds bounds the pause in new flows, in case the agent dies during the swap.
const swapSeconds = 5

// step is a part of a migration. The process may die in or after any.
type step struct {
	name string
	run  func() error
}

func (m *migration) path(elements ...string) string {
	return filepath.Join(m.dir, filepath.Join(elements...))
}

func (m *migration) stagingSteps() []step {
	return []step{
		{"pin the new maps and programs", m.stage},
		{"compare the layouts", func() error { return m.makeCopiers(m.old, m.next, false) }},
		{"copy the entries", m.copyMaps},
		{"begin the swap", func() error { return os.Rename(m.path(stagedFolder), m.path(swappingFolder)) }},
	}
}

func (m *migration) swappingSteps() []step {
	return []step{
		{"catch up", m.copyMaps},
		{"swap the programs", func() error {
			return errors.Join(m.pauseNewFlows(Now()+swapSeconds), swapLinks(m.dir, m.next.programs))
		}},
		{"copy what the old programs wrote last", func() error { return errors.Join(m.copyMaps(), m.pauseNewFlows(0)) }},
		{"end the swap", func() error { return os.Rename(m.path(swappingFolder), m.path(swappedFolder)) }},
	}
}

// pauseNewFlows has packets with no flow dropped until a second. While the devices use two tables, the
// answer to such a packet could meet the other table, and be taken for a connection to reset.
func (m *migration) pauseNewFlows(until uint32) error {
	if !slices.Contains(m.copied, "flows") {
		return nil
	}
	return m.next.dataplane().setSignal(bpfSignalSIGNAL_SWAP_UNTIL, until)
}

// steps are those of a whole migration. With the same maps, the old programs can go on
// until Attach replaces them, and only the pins change.
func (m *migration) steps(mapsChanged bool) []step {
	if mapsChanged {
		return slices.Concat(m.stagingSteps(), m.swappingSteps())
	}
	return []step{
		{"pin the new programs", m.stage},
		{"replace their pins", func() error { return os.Rename(m.path(stagedFolder), m.path(swappedFolder)) }},
	}
}

// run takes the steps and installs the result, or else goes back to the old generation.
func (m *migration) run(steps []step) error {
	for _, next := range steps {
		if err := next.run(); err != nil {
			if undoErr := m.undo(); undoErr != nil {
				return fmt.Errorf("%s: %w; and going back failed too, so start the agent again: %w", next.name, err, undoErr)
			}
			return fmt.Errorf("%s: %w; %w", next.name, err, errUndone)
		}
	}
	for _, c := range m.copiers {
		name, entries, leftOut := c.summary()
		m.log.Info("migrated a map", "map", name, "entries", entries)
		if leftOut > 0 {
			m.log.Warn("a map that evicts has lost the entries that its new size or layout cannot hold", "map", name, "entries", leftOut)
		}
	}
	return install(m.dir)
}

var errUndone = errors.New("the old programs and maps go on forwarding")

func (m *migration) stage() error {
	errs := []error{pinAll(m.path(stagedFolder, "maps"), m.next.maps), pinAll(m.path(stagedFolder, "programs"), m.next.programs)}
	errs = append(errs, os.Mkdir(m.path(stagedFolder, copiedFolder), 0o700))
	for _, name := range m.copied {
		errs = append(errs, os.Mkdir(m.path(stagedFolder, copiedFolder, name), 0o700))
	}
	return errors.Join(errs...)
}

func (m *migration) makeCopiers(from, to generation, resumed bool) error {
	m.copiers = nil
	for _, name := range m.copied {
		if from.maps[name] == nil || to.maps[name] == nil {
			return fmt.Errorf("the pin of map %s has been removed", name)
		}
		if name == "flows" {
			continue
		}
		c, err := newCopier(name, from.maps[name], to.maps[name])
		if err != nil {
			return err
		}
		c.resumed, m.copiers = resumed, append(m.copiers, c)
	}
	// They go last, since storing one reads the settings and the tallies.
	if slices.Contains(m.copied, "flows") {
		m.copiers = append(m.copiers, newFlowCopier(from, to))
	}
	return nil
}

func (m *migration) copyMaps() error {
	for _, c := range m.copiers {
		if err := c.pass(); err != nil {
			return err
		}
	}
	return nil
}

// undo gives every device its old programs again, with the flows that the new ones opened.
func (m *migration) undo() error {
	if exists(m.path(swappingFolder)) {
		if err := swapLinks(m.dir, m.old.programs); err != nil {
			return err
		}
		err := m.makeCopiers(m.next, m.old, true)
		if err == nil {
			err = m.copyMaps()
		}
		if err = errors.Join(err, m.pauseNewFlows(0)); err != nil {
			m.log.Warn("flows that were opened during the failed migration may be lost", "error", err)
		}
		if err := os.Rename(m.path(swappingFolder), m.path(stagedFolder)); err != nil {
			return err
		}
	}
	return os.RemoveAll(m.path(stagedFolder))
}

// install moves a swapped generation's pins over the old ones, so that no path is ever missing.
// Maps and programs that it lacks go first, while its own are still all there to compare with.
func install(dir string) error {
	swapped, kinds := filepath.Join(dir, swappedFolder), []string{"maps", "programs"}
	if untouched := filepath.Join(swapped, copiedFolder); exists(untouched) {
		for _, kind := range kinds {
			err := eachPin(filepath.Join(dir, kind), func(name string) error {
				if exists(filepath.Join(swapped, kind, name)) {
					return nil
				}
				return os.Remove(filepath.Join(dir, kind, name))
			})
			if err != nil {
				return err
			}
		}
		if err := os.RemoveAll(untouched); err != nil {
			return err
		}
	}
	for _, kind := range kinds {
		err := eachPin(filepath.Join(swapped, kind), func(name string) error {
			return os.Rename(filepath.Join(swapped, kind, name), filepath.Join(dir, kind, name))
		})
		if err != nil {
			return err
		}
	}
	return os.RemoveAll(swapped)
}

// resume finishes or discards what an agent left when it died. It works from the pins
// alone, since that agent may have been of another version, or have had other sizes.
func resume(dir string, log *slog.Logger) (err error) {
	m := &migration{dir: dir, log: log}
	switch {
	case exists(m.path(swappedFolder)):
		return install(dir)
	case !exists(m.path(swappingFolder)):
		return os.RemoveAll(m.path(stagedFolder))
	}
	log.Warn("finishing a migration that was interrupted")
	defer func() {
		m.old.close()
		m.next.close()
	}()
	if m.old, err = openGeneration(dir); err != nil {
		return err
	}
	if m.next, err = openGeneration(m.path(swappingFolder)); err != nil {
		return err
	}
	compare := step{"compare the layouts", func() error {
		err := eachPin(m.path(swappingFolder, copiedFolder), func(name string) error {
			m.copied = append(m.copied, name)
			return nil
		})
		return errors.Join(err, m.makeCopiers(m.old, m.next, true))
	}}
	if err = m.run(append([]step{compare}, m.swappingSteps()...)); errors.Is(err, errUndone) {
		log.Warn("discarded the interrupted migration", "error", err)
		return nil
	}
	return err
}

// prepare loads the next generation beside the pinned one, and returns the steps that replace it.
func (m *migration) prepare(specs map[string]*ebpf.MapSpec) (steps []step, err error) {
	if m.old, err = openGeneration(m.dir); err != nil {
		return nil, err
	}
	var created []string
	if m.next, created, err = m.old.successor(specs); err != nil {
		return nil, err
	}
	m.copied = slices.DeleteFunc(slices.Clone(created), func(name string) bool {
		// Storing the flows fills the other flow maps.
		return m.old.maps[name] == nil || specs[name].Type == ebpf.RingBuf || strings.HasPrefix(name, "flow_")
	})
	if slices.Contains(m.copied, "counters") {
		if err := keepCountersID(m.dir, m.old.maps["counters"]); err != nil {
			return nil, err
		}
	}
	retired := slices.ContainsFunc(slices.Collect(maps.Keys(m.old.maps)), func(name string) bool { return specs[name] == nil })
	return m.steps(len(created) > 0 || retired), nil
}
