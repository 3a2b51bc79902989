package fetch

import (
	"context"
	"maps"
	"slices"
	"time"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

// rebindPatience is how long the host that a backup names may take to give a port up.
const rebindPatience = 30 * time.Second

// rebinding keeps in service the ports that were plugged here when the database was restored. The backup
// may have one unbound, or on its former host, and its connections would end before it was bound again.
type rebinding struct {
	ports set[string]
	until time.Time
	// unbound are those of the ports that can be bound now.
	unbound set[string]
}

func (f *Fetcher) beginRebinding() {
	ports := maps.Clone(f.cache.listed[boundPorts])
	maps.DeleteFunc(ports, func(id string, _ struct{}) bool {
		return f.cache.objects[rpc.Ref{Kind: rpc.KindPort, ID: id}].(*model.Port).Host != f.config.Host
	})
	f.rebinding = rebinding{ports, time.Now().Add(rebindPatience), set[string]{}}
}

// asBound returns the version of a fetched port that the host should go by.
func (f *Fetcher) asBound(id string, object any) any {
	port, exists := object.(*model.Port)
	if !exists || !f.rebinding.ports.has(id) || port.Host == f.config.Host || !slices.Contains(f.cache.plugged, id) {
		delete(f.rebinding.ports, id)
		return object
	} else if port.Host == "" {
		f.rebinding.unbound.add(id)
	}
	kept := *port
	kept.Host, kept.Destination, kept.Origin = f.config.Host, "", ""
	return &kept
}

func (f *Fetcher) rebind(ctx context.Context, now time.Time) error {
	r := &f.rebinding
	for ids := range slices.Chunk(slices.Collect(maps.Keys(r.unbound)), rpc.MaxBatch) {
		if _, err := rpc.BindDevices.Do(ctx, f.config.Bus, rpc.IDs{IDs: ids}); err != nil {
			return err
		}
	}
	if clear(r.unbound); now.After(r.until) {
		for id := range r.ports {
			f.refresh(rpc.Ref{Kind: rpc.KindPort, ID: id})
		}
		r.ports = nil
	}
	return nil
}
