package core

import (
	"neutrino/control/model"
	"neutrino/control/store"
)

// hostMachine is the machine that last spoke for a host.
type hostMachine struct {
	Host string `json:"host"`
	model.Machine
}

var machines = store.Table[hostMachine]{Kind: "machine", ID: func(m *hostMachine) string { return m.Host }}

// MachineOf is zero for a host whose agent has never named its machine.
func MachineOf(tx *Tx, host string) (model.Machine, error) {
	known, err := machines.Maybe(tx, host)
	if known == nil {
		return model.Machine{}, err
	}
	return known.Machine, nil
}

// ReplaceMachine makes a machine the host's, unless a third has taken the former's place. It reports whether it is the host's now.
func ReplaceMachine(tx *Tx, host string, former, next model.Machine) (bool, error) {
	known, err := MachineOf(tx, host)
	if err != nil || known != former {
		return known == next, err
	}
	return true, machines.Put(tx, &hostMachine{host, next})
}

// MachineIDs returns them by host.
func MachineIDs(tx *Tx) (map[string]string, error) {
	all, err := machines.All(tx)
	ids := map[string]string{}
	for _, machine := range all {
		ids[machine.Host] = machine.ID
	}
	return ids, err
}
