package core

import (
	"errors"
	"net/netip"

	"neutrino/control/engine"
	"neutrino/control/model"
)

// topology is a model.Topology over the database. It keeps errors for its user to check.
// Networks and routers are read once in a transaction, so it is of no use to one that changes them.
type topology struct {
	tx  *Tx
	err error
}

// viewOnce returns the view of one object, or nil.
func viewOnce[View any](t *topology, id string, view func(*Tx, []string) ([]View, error)) *View {
	views, err := engine.Once(t.tx, id, func() ([]View, error) { return view(t.tx, []string{id}) })
	if t.err = errors.Join(t.err, err); len(views) == 0 {
		return nil
	}
	return &views[0]
}

func (t *topology) Network(id string) *model.Network { return viewOnce(t, id, ViewNetworks) }
func (t *topology) Router(id string) *model.Router   { return viewOnce(t, id, ViewRouters) }

// PortAt fills in only whose the port is.
func (t *topology) PortAt(networkID string, address netip.Addr) *model.Port {
	holders, err := portsAt(t.tx, networkID, address)
	t.err = errors.Join(t.err, err)
	for _, port := range holders {
		if port.IsDevice() {
			return &model.Port{ID: port.ID, ProjectID: port.ProjectID}
		}
	}
	return nil
}
