package probe

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"neutrino/agent/hostnet"
	"neutrino/agent/plug"
	"neutrino/control/model"
)

// Namespaces keeps a network namespace plugged into each probe port. They have no names
// and end with the process, so there is nothing to mount and a crash leaks none; what
// stays in the switch is replaced by Ensure or removed by Prune. It is for one goroutine.
type Namespaces struct {
	host   plug.Host
	byPort map[string]*plugged
}

type plugged struct {
	namespace *hostnet.Namespace
	wiring    wiring
}

// wiring is the part of a port and its network that a plug acts on.
type wiring struct {
	mac       model.MAC
	addresses []model.FixedIP
	mtu       int
	routes    []model.Route
}

func wiringOf(port model.Port, network model.Network) wiring {
	w := wiring{mac: port.MAC, addresses: slices.Clone(port.FixedIPs), mtu: network.MTU}
	for _, subnet := range network.Subnets {
		if slices.ContainsFunc(port.FixedIPs, func(fixed model.FixedIP) bool { return fixed.SubnetID == subnet.ID }) {
			w.routes = append(w.routes, subnet.GuestRoutes()...)
		}
	}
	return w
}

// NewNamespaces returns an empty set. The caller must Close it.
func NewNamespaces(host plug.Host) *Namespaces {
	return &Namespaces{host: host, byPort: map[string]*plugged{}}
}

// Ensure returns the namespace of a port owned by model.OwnerProbe, plugging one in if
// need be. If the port's addresses, routes or MTU have changed, or its device is gone,
// the result is a new namespace and the old one is closed: give the Prober the new one.
func (n *Namespaces) Ensure(ctx context.Context, port model.Port, network model.Network) (*hostnet.Namespace, error) {
	if port.DeviceOwner != model.OwnerProbe {
		return nil, errors.New("port " + port.ID + " is not a probe port")
	}
	wanted := wiringOf(port, network)
	if have := n.byPort[port.ID]; have != nil && reflect.DeepEqual(have.wiring, wanted) && have.hasDevice() {
		return have.namespace, nil
	}
	if err := n.remove(ctx, port.ID); err != nil {
		return nil, err
	}
	namespace, err := hostnet.NewNamespace()
	if err != nil {
		return nil, err
	}
	if _, err := n.host.Plug(ctx, port, network, plug.Target{Namespace: namespace.Path()}); err != nil {
		return nil, errors.Join(err, namespace.Close())
	}
	n.byPort[port.ID] = &plugged{namespace, wanted}
	return namespace, nil
}

func (p *plugged) hasDevice() bool {
	return !errors.Is(p.namespace.Do(func() error {
		_, err := hostnet.LinkByName(plug.DefaultIfname)
		return err
	}), hostnet.ErrNoLink)
}

// Prune unplugs every probe port but the given ones, an earlier process's too. It reads
// the whole switch, so call it when the set has shrunk and on a full sync.
func (n *Namespaces) Prune(ctx context.Context, keepPortIDs []string) error {
	inSwitch, err := n.host.List(ctx)
	unwanted := map[string]bool{}
	for _, port := range inSwitch {
		unwanted[port.PortID] = port.Probe
	}
	for id := range n.byPort {
		unwanted[id] = true
	}
	for id, isProbe := range unwanted {
		if err == nil && isProbe && !slices.Contains(keepPortIDs, id) {
			err = n.remove(ctx, id)
		}
	}
	return err
}

func (n *Namespaces) remove(ctx context.Context, portID string) error {
	if err := n.host.Unplug(ctx, portID); err != nil {
		return err
	}
	have := n.byPort[portID]
	if have == nil {
		return nil
	}
	delete(n.byPort, portID)
	return have.namespace.Close()
}

// Close ends the namespaces, as the end of the process would.
func (n *Namespaces) Close() error {
	var err error
	for _, have := range n.byPort {
		err = errors.Join(err, have.namespace.Close())
	}
	clear(n.byPort)
	return err
}
