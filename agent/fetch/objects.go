package fetch

import (
	"cmp"
	"maps"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

// Objects are some of the server's objects.
type Objects struct {
	// ByRef has a pointer to each, or nil for one that is gone.
	ByRef      map[rpc.Ref]any
	TunnelType model.TunnelType
}

// Append adds later changes to these.
func (o *Objects) Append(later Objects) {
	if o.ByRef == nil {
		o.ByRef = map[rpc.Ref]any{}
	}
	maps.Copy(o.ByRef, later.ByRef)
	o.TunnelType = cmp.Or(later.TunnelType, o.TunnelType)
}

// Apply makes the changes, and forgets what is gone.
func (o *Objects) Apply(changes Objects) {
	o.Append(changes)
	for ref, object := range changes.ByRef {
		if object == nil {
			delete(o.ByRef, ref)
		}
	}
}

// Supersede makes a whole copy into the changes that lead to it from an earlier one.
func (o *Objects) Supersede(earlier Objects) {
	for ref := range earlier.ByRef {
		if o.ByRef[ref] == nil {
			o.ByRef[ref] = nil
		}
	}
}
