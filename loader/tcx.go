package loader

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

func tcxType(side string) ebpf.AttachType {
	if side == "egress" {
		return ebpf.AttachTCXEgress
	}
	return ebpf.AttachTCXIngress
}

// attachTCX puts the program first in its chain, since any program before it could end the chain.
func (d *Dataplane) attachTCX(l pinnedLink) error {
	path, program := linkPath(d.dir, l.Attachment, l.side), d.programs[l.program()]
	old, missing := link.LoadPinnedLink(path, nil)
	if missing == nil {
		defer old.Close()
		if old.Update(program) == nil && checkTCX(l, d.programID(l.program())) == nil {
			return nil
		}
	}
	options := link.TCXOptions{Program: program, Interface: l.Ifindex, Attach: tcxType(l.side), Anchor: link.Head()}
	created, err := link.AttachTCX(options)
	if errors.Is(err, unix.EEXIST) {
		// A link cannot move, and a chain takes a program only once. A copy filters until the old link is gone.
		if options.Program, err = d.spareProgram(l.program()); err == nil {
			created, err = link.AttachTCX(options)
		}
	}
	if err != nil {
		return err
	}
	defer created.Close()
	if missing == nil {
		err = errors.Join(old.Unpin(), old.Detach())
	}
	return errors.Join(err, created.Pin(path), created.Update(program))
}

// spareProgram returns a second copy of a TC program, over the same maps.
func (d *Dataplane) spareProgram(name string) (*ebpf.Program, error) {
	if d.spares[name] == nil {
		if err := (generation{d.maps, d.spares}).loadPrograms(tcSpec); err != nil {
			return nil, err
		}
	}
	return d.spares[name], nil
}

// checkTCX says why the program with this id is not the first to run.
func checkTCX(l pinnedLink, id ebpf.ProgramID) error {
	chain, err := link.QueryPrograms(link.QueryOptions{Target: l.Ifindex, Attach: tcxType(l.side)})
	if err != nil {
		return err
	}
	for i, found := range chain.Programs {
		if found.ID == id && i == 0 {
			return nil
		} else if found.ID == id {
			return fmt.Errorf("another's TCX program, with the id %d, runs before %s", chain.Programs[0].ID, l.program())
		}
	}
	return fmt.Errorf("%s has been removed", l.program())
}
