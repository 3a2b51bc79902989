package local

import (
	"fmt"

	"neutrino/control/model"
)

// Path is what the tunnel to another host carries, there and back. Sizes are of IP packets on the underlay.
type Path struct {
	Host   string           `json:"to"`
	Tunnel model.TunnelType `json:"tunnel_type"`
	// Size is the full size, and Largest the largest that passed, or 0.
	Size    int `json:"size"`
	Largest int `json:"largest"`
	// Bare means that the host answers at all, if only outside the tunnel.
	Bare bool `json:"answers"`
	// FirstRelease means that it can answer in no other way, so that its tunnel was not tried.
	FirstRelease bool `json:"not_tried,omitempty"`
}

// Problem is empty for a path that works.
func (p Path) Problem() string {
	switch {
	case p.Largest == p.Size || p.Bare && p.FirstRelease:
		return ""
	case p.Largest > 0:
		return fmt.Sprintf("packets of %d bytes pass through the tunnel, but not of %d: raise the MTU of the devices and switch ports between the hosts", p.Largest, p.Size)
	case p.Bare:
		carrier := map[model.TunnelType]string{model.TunnelVXLAN: "UDP port 4789", model.TunnelGeneve: "UDP port 6081", model.TunnelGRE: "IP protocol 47"}[p.Tunnel]
		return "it answers, but not through the tunnel: let " + carrier + " pass between the hosts, both ways, and see that `neutrino hosts` still lists both"
	default:
		return "it does not answer on the underlay: it is down, or the network between the hosts is. If it is dead, `neutrino free-ports " + p.Host + "` frees its ports"
	}
}
