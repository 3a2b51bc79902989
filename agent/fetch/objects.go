package fetch

import (
	"cmp"

	"neutrino/control/model"
)

// Objects are some of the server's objects, by id. A nil one is gone. The JSON is the snapshot's format.
type Objects struct {
	Hosts      map[string]*model.Host          `json:"hosts,omitempty"`
	Networks   map[string]*model.Network       `json:"networks,omitempty"`
	Ports      map[string]*model.Port          `json:"ports,omitempty"`
	Groups     map[string]*model.SecurityGroup `json:"security_groups,omitempty"`
	Routers    map[string]*model.Router        `json:"routers,omitempty"`
	Balancers  map[string]*model.LoadBalancer  `json:"load_balancers,omitempty"`
	TunnelType model.TunnelType                `json:"tunnel_type,omitempty"`
}

// Len counts the objects, with those that are gone.
func (o *Objects) Len() int {
	return len(o.Hosts) + len(o.Networks) + len(o.Ports) + len(o.Groups) + len(o.Routers) + len(o.Balancers)
}

// combination is a way to take in other objects.
type combination uint8

const (
	applying combination = iota
	appending
	replacing
)

// Apply makes the changes, and forgets what is gone.
func (o *Objects) Apply(changes Objects) { o.combine(changes, applying) }

// Append adds later changes to these.
func (o *Objects) Append(later Objects) { o.combine(later, appending) }

// Supersede makes a whole copy into the changes that lead to it from an earlier one.
func (o *Objects) Supersede(earlier Objects) { o.combine(earlier, replacing) }

func (o *Objects) combine(other Objects, how combination) {
	combine(&o.Hosts, other.Hosts, how)
	combine(&o.Networks, other.Networks, how)
	combine(&o.Ports, other.Ports, how)
	combine(&o.Groups, other.Groups, how)
	combine(&o.Routers, other.Routers, how)
	combine(&o.Balancers, other.Balancers, how)
	if how != replacing {
		o.TunnelType = cmp.Or(other.TunnelType, o.TunnelType)
	}
}

func combine[V any](into *map[string]*V, other map[string]*V, how combination) {
	if *into == nil {
		*into = map[string]*V{}
	}
	for id, object := range other {
		switch {
		case how == replacing:
			if _, kept := (*into)[id]; !kept {
				(*into)[id] = nil
			}
		case how == applying && object == nil:
			delete(*into, id)
		default:
			(*into)[id] = object
		}
	}
}
