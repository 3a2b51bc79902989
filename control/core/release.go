package core

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// release keeps an address from other projects while a host may still deliver it to the object that had it.
// release_hosts.go says which hosts those are. An address can have several, all of one project.
type release struct {
	rpc.Release
	NetworkID string `json:"network_id"`
	// Segment outlasts the network, if that is a physical one. A prefix has its scope here, and no network.
	Segment   string `json:"segment"`
	ProjectID string `json:"project_id"`
	// Via is the network or router that leads a host to the address, and Hosts are those that served it.
	Via   string   `json:"via"`
	Hosts []string `json:"hosts,omitempty"`
	// Since is no later than when the object got the address.
	Since time.Time `json:"since"`
}

var releases = store.Table[release]{
	Kind: "release", ID: func(r *release) string { return r.ID },
	Keys: func(r *release) []store.Key {
		return []store.Key{byAddress(r.Segment, r.Address), store.By("segment", r.Segment), byProject(r.Segment, r.ProjectID)}
	},
}

func byAddress(segment string, address netip.Addr) store.Key {
	return store.By("address", segment+" "+address.String())
}

func byProject(segment, projectID string) store.Key {
	return store.By("project", segment+" "+projectID)
}

func (n *Network) segment() string {
	if n.Type.IsPhysical() {
		return fmt.Sprint(n.SegmentationID, " ", n.PhysicalNetwork)
	}
	return n.ID
}

// projectServed also knows the project of a port that is hidden from it. A probe's port has none.
func (p *Port) projectServed(tx *Tx) (string, error) {
	if project := cmp.Or(p.ProjectID, p.ServesProject, p.madeFor); project != "" || p.DeviceOwner != model.OwnerRouterGateway {
		return project, nil
	}
	router, err := Routers.Maybe(tx, p.DeviceID)
	if router == nil {
		return "", err
	}
	return router.ProjectID, nil
}

func addressesOnlyIn(port, other *Port) (only []netip.Addr) {
	if port == nil {
		return nil
	}
	for _, ip := range port.FixedIPs {
		if other == nil || !other.FixedIPs.Has(ip.Address) {
			only = append(only, ip.Address)
		}
	}
	return only
}

// guardAddresses is a hook of every port, and so sees each way of taking and releasing an address.
func guardAddresses(tx *Tx, before, after *Port) error {
	port, taken, released := cmp.Or(after, before), addressesOnlyIn(after, before), addressesOnlyIn(before, after)
	if before != nil && after == nil {
		// The floating IPs' own hook comes too late to learn the port's host.
		err := FloatingIPs.Each(tx, "port_id", port.ID, func(f *FloatingIP) error {
			return releaseFloatingAddress(tx, f, rpc.Ref{Kind: rpc.KindPort, ID: port.ID}, port.hosts()...)
		})
		if err != nil || port.DeviceOwner == model.OwnerFloatingIP {
			return err
		}
	}
	if len(taken)+len(released) == 0 {
		return nil
	}
	guard, err := guardFor(tx, port)
	if err != nil {
		return err
	}
	for _, address := range taken {
		if hosts, err := guard.awaited(address); err != nil || len(hosts) > 0 {
			return cmp.Or(err, stillDelivered("IpAddressAlreadyAllocated", "IP address "+address.String()+" was released by another project", hosts))
		}
	}
	if n := guard.network; len(released) == 0 || !n.isShared() && !n.isExternal() && !n.Type.IsPhysical() && cmp.Or(guard.projectID, n.ProjectID) == n.ProjectID {
		return nil
	}
	r := release{ProjectID: guard.projectID, Since: port.CreatedAt}
	if err := r.describePort(tx, before); err != nil {
		return err
	}
	return r.record(tx, guard.network, released...)
}

func (r *release) describePort(tx *Tx, p *Port) error {
	if p.IsRouters() {
		r.From = []rpc.Ref{{Kind: rpc.KindRouter, ID: p.DeviceID}}
		return r.addRouter(tx, p.DeviceID)
	}
	r.Via, r.Hosts, r.From = p.NetworkID, p.hosts(), []rpc.Ref{{Kind: rpc.KindPort, ID: p.ID}}
	if p.DeviceOwner == model.OwnerVIP {
		r.From = append(r.From, rpc.Ref{Kind: rpc.KindBalancer, ID: strings.TrimPrefix(p.DeviceID, vipDevicePrefix)})
	}
	return nil
}

func (r *release) addRouter(tx *Tx, id string) error {
	router, err := Routers.Maybe(tx, id)
	if r.Via = id; router != nil {
		r.Hosts = append(r.Hosts, router.GatewayHosts...)
	}
	return err
}

// guardFloatingIP records a release when a floating IP leaves its port or its router, since only there do hosts have it.
func guardFloatingIP(tx *Tx, before, after *FloatingIP) error {
	if before == nil || before.RouterID == "" || after != nil && after.PortID == before.PortID && after.RouterID == before.RouterID {
		return nil
	} else if before.isForwarded() {
		return releaseFloatingAddress(tx, before, rpc.Ref{Kind: rpc.KindRouter, ID: before.RouterID})
	}
	port, err := Ports.Maybe(tx, before.PortID)
	if port == nil {
		return err
	}
	return releaseFloatingAddress(tx, before, rpc.Ref{Kind: rpc.KindPort, ID: port.ID}, port.hosts()...)
}

func releaseFloatingAddress(tx *Tx, f *FloatingIP, from rpc.Ref, hosts ...string) error {
	network, err := Networks.Get(tx, f.NetworkID)
	if err != nil {
		return err
	}
	r := release{ProjectID: f.ProjectID, Since: f.CreatedAt, Hosts: hosts}
	r.From = []rpc.Ref{from}
	if err := r.addRouter(tx, f.RouterID); err != nil {
		return err
	}
	return r.record(tx, network, f.Address)
}

func (r *release) record(tx *Tx, network *Network, addresses ...netip.Addr) error {
	r.NetworkID, r.Segment, r.VNI = network.ID, network.segment(), network.VNI
	return r.put(tx, addresses...)
}

func (r *release) put(tx *Tx, addresses ...netip.Addr) error {
	r.Hosts = slices.DeleteFunc(sortedSet(r.Hosts), func(host string) bool { return host == "" })
	logObject(tx, rpc.AddressReleased, r.Via)
	for _, host := range r.Hosts {
		tx.Log(rpc.HostScope(host), rpc.AddressReleased, r.Via)
	}
	for _, address := range addresses {
		r.ID, r.Address = releasesBefore(tx.Sequence())+" "+engine.NewID(), address
		if err := releases.Put(tx, r); err != nil {
			return err
		}
	}
	return nil
}

// releasesBefore sorts after the ids of earlier transactions' releases, and before all others.
func releasesBefore(sequence int64) string { return fmt.Sprintf("%016x", sequence) }

// noteUse sets InUse, which is not stored.
func noteUse(tx *Tx, found []*release) (err error) {
	subnets := map[string][]*Subnet{}
	for _, r := range found {
		if _, read := subnets[r.NetworkID]; !read {
			if subnets[r.NetworkID], err = SubnetsOf(tx, r.NetworkID); err != nil {
				return err
			}
		}
		if i := slices.IndexFunc(subnets[r.NetworkID], func(s *Subnet) bool { return s.CIDR.Contains(r.Address) }); i >= 0 {
			if r.InUse, err = addressesOf(subnets[r.NetworkID][i].ID).Has(tx, store.Address(r.Address)); err != nil {
				return err
			}
		}
	}
	return nil
}
