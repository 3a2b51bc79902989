package calls

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// admitMachine returns why the machine may not speak for the host, or "".
func (h handlers) admitMachine(ctx context.Context, host string, machine model.Machine) (refusal string, err error) {
	if machine.ID == "" {
		return "", nil
	} else if len(machine.ID) > engine.MaxTextLength {
		return "", fmt.Errorf("a machine's id can have at most %d characters", engine.MaxTextLength)
	}
	var known model.Machine
	err = h.core.Read(ctx, engine.System, func(tx *core.Tx) (err error) {
		known, err = core.MachineOf(tx, host)
		return err
	})
	if err != nil || known == machine {
		return "", err
	}
	admitted := known.ID == "" || known.ID == machine.ID
	if !admitted {
		lives, err := h.lives(ctx, host, known, machine)
		if admitted = !lives; err != nil {
			return "", errors.Join(rpc.ErrBusy, err)
		}
	}
	if admitted {
		err = h.core.Write(ctx, engine.System, func(tx *core.Tx) (err error) {
			admitted, err = core.ReplaceMachine(tx, host, known, machine)
			return err
		})
	}
	if admitted || err != nil {
		return "", err
	}
	if h.rivals.isNews(host) {
		h.log.Warn("refused a second machine with a host's credential", "host", host, "running_at", known.TunnelIP, "refused", machine.TunnelIP)
	}
	return fmt.Sprintf("host %s is already running at %s, on another machine with the same credential: "+
		"if this one is a clone, empty its state folder and join under a name of its own", host, known.TunnelIP), nil
}

// lives asks the known machine's agent and then, since that may only be stopped, the hosts around it.
func (h handlers) lives(ctx context.Context, host string, known, rival model.Machine) (bool, error) {
	found, err := h.anySays(ctx, map[string]string{host: known.ID}, rpc.AskRival, rpc.Rival{Address: rival.TunnelIP.String()})
	// At the same address, the newcomer itself would answer them.
	if found || err != nil || known.TunnelIP == rival.TunnelIP {
		return found, err
	}
	return h.isReached(ctx, host, rpc.ID{ID: host})
}

// rivalLog keeps a clone, which tries again and again, to a line a minute.
type rivalLog struct{ at sync.Map }

func (l *rivalLog) isNews(host string) bool {
	minute := time.Now().Truncate(logPause).Unix()
	last, _ := l.at.Swap(host, minute)
	return last != minute
}
