// Package inspect reads a host's pins and says what they hold in names and addresses.
// It changes nothing, and needs no running agent.
package inspect

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/local"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// Host is the pins of this network namespace, with names for what they number.
type Host struct {
	*Directory
	Pins *loader.View
	// Links are the devices, by ifindex.
	Links map[int]hostnet.Link
	// routes are those that an agent has written.
	routes []hostnet.Route

	objects func(context.Context) Objects
	read    time.Time
}

// Open reads the pins under pinDir. It calls objects now, and again whenever a name is missing.
func Open(ctx context.Context, pinDir string, objects func(context.Context) Objects) (*Host, error) {
	pins, err := loader.OpenView(pinDir)
	if err != nil {
		return nil, err
	}
	host := &Host{Pins: pins, objects: objects}
	if err := host.Refresh(ctx); err != nil {
		pins.Close()
		return nil, err
	}
	return host, nil
}

// Refresh reads the names again.
func (h *Host) Refresh(ctx context.Context) error {
	links, err := hostnet.Links()
	if err != nil {
		return err
	}
	h.Links = map[int]hostnet.Link{}
	for _, link := range links {
		h.Links[link.Ifindex] = link
	}
	h.Directory, h.read = NewDirectory(h.objects(ctx)), time.Now()
	h.announcesHere = func(vni uint32, address netip.Addr) (announces, known bool) {
		entry, known := tables.Addresses.Find(h.Pins, loader.NewAddressKey(vni, address))
		return entry.Announce, known
	}
	h.lastHeard = func(vni uint32, address netip.Addr) (model.MAC, loader.Station) {
		neighbor, _ := loader.Find[loader.Neighbor](h.Pins, "neighbors", new(loader.NewAddressKey(vni, address)))
		station, _ := loader.Find[loader.Station](h.Pins, "stations", new(loader.NewEndpointKey(vni, neighbor.Mac.Bytes)))
		return neighbor.Mac.Bytes, station
	}
	if ports, err := tables.Ports.In(h.Pins.Tables).All(); err == nil {
		for ifindex, port := range ports {
			h.Devices.Set(h.Object(port.Number, KindPort).ID, &state.Device{Ifindex: ifindex})
		}
	}
	return h.readRoutes()
}

func (h *Host) readRoutes() (err error) {
	// A host that has no name may have routes all the same.
	if self := h.Hosts.Get(nil, h.Self); self != nil && len(self.RoutedNetworks) == 0 {
		return nil
	}
	h.routes, err = hostnet.RouteTables{}.Routes()
	// While its rank changes a prefix has two, and the better comes last.
	slices.SortFunc(h.routes, func(a, b hostnet.Route) int {
		return cmp.Or(a.Prefix.Compare(b.Prefix), cmp.Compare(b.Metric, a.Metric))
	})
	h.written = map[netip.Prefix]local.Rank{}
	for _, route := range h.routes {
		h.written[route.Prefix] = local.RankOf(route)
	}
	return err
}

// refreshIf is rate-limited, so that a flood of unknown packets does not become a flood of requests to the agent.
func (h *Host) refreshIf(ctx context.Context, nameMissing bool) error {
	if !nameMissing || time.Since(h.read) < 2*time.Second {
		return nil
	}
	return h.Refresh(ctx)
}

// Close releases the pins.
func (h *Host) Close() { h.Pins.Close() }

// Device names one of the host's devices.
func (h *Host) Device(ifindex int) string {
	if link, found := h.Links[ifindex]; found {
		return link.Name
	}
	return "a deleted device"
}
