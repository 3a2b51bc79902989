package state

import (
	"errors"
	"fmt"

	"neutrino/control/model"
	"neutrino/loader"
)

// ErrNotFetched is wrapped by the error of a plan that needs an object which the replica
// still lacks. That is no failure to report: the object's arrival repeats the plan.
var ErrNotFetched = errors.New("has not arrived from the server yet")

// Front begins the entry of a floating IP or a VIP on a physical network: this host's
// MAC, and whether it is the one of hosts that announces the address.
func (r *Replica) Front(view *View, network *model.Network, hosts ...string) (loader.Address, error) {
	self := r.Hosts.Get(view, r.Self)
	if self == nil {
		return loader.Address{}, fmt.Errorf("the MAC of host %s %w", r.Self, ErrNotFetched)
	}
	return loader.Address{Mac: loader.MACOf(self.MAC), Announce: r.Announcer(view, network, hosts...) == self}, nil
}
