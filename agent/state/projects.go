package state

import (
	"reflect"

	"neutrino/control/rpc"
)

// Project returns the project that an object's entries count towards. It is empty for what is the
// host's own, and for the objects of version 1.0.
func (r *Replica) Project(ref Ref) string {
	if ref.Kind == KindPlug {
		ref.Kind = rpc.KindPort
	}
	if !r.Has(ref) {
		return ""
	}
	if object := reflect.ValueOf(r.collections[ref.Kind].items[ref.ID]).Elem(); object.Kind() == reflect.Struct {
		if project := object.FieldByName("ProjectID"); project.IsValid() && project.String() != "" {
			return project.String()
		}
	}
	// A probe port has no project. A host has one for each subnet, whoever's members are there.
	if port := r.Ports.Get(nil, ref.ID); ref.Kind == rpc.KindPort {
		return r.Project(Ref{Kind: rpc.KindNetwork, ID: port.NetworkID})
	}
	return ""
}

// Secret is this host's. It lasts as long as the host is registered, and no tenant knows it.
func (r *Replica) Secret(view *View) []byte {
	if self := r.Hosts.Get(view, r.Self); self != nil {
		return self.Secret
	}
	return nil
}
