package core

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net/http"
	"net/netip"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/store"
)

// maxFixedIPs is how many addresses a port can have, whether or not it asked for them.
const maxFixedIPs = 64

func addressesOf(subnetID string) store.Pool { return store.Pool("address/" + subnetID) }

func macsOf(networkID string) store.Pool { return store.Pool("mac/" + networkID) }

func macValue(mac model.MAC) (v store.Value) {
	copy(v[len(v)-len(mac):], mac[:])
	return v
}

// claimMAC reserves a port's MAC on its network, drawing one if it has none. They are
// random so that two deployments can share a physical network.
func claimMAC(tx *Tx, p *Port) error {
	attempts := 1
	draw := p.MAC == model.MAC{}
	if draw {
		attempts = 64
	} else if err := checkMAC(p.MAC); err != nil {
		return err
	}
	for range attempts {
		if draw {
			p.MAC = model.MAC{0xfa, 0x16, 0x3e}
			_, _ = rand.Read(p.MAC[3:]) // it never fails
		}
		if err := macsOf(p.NetworkID).Claim(tx, macValue(p.MAC), p.ID); !errors.Is(err, store.ErrClaimed) {
			return err
		}
	}
	return engine.Conflict("MacAddressInUse", "The mac address %s is in use on network %s: choose another.", p.MAC, p.NetworkID)
}

func checkMAC(mac model.MAC) error {
	ofHost := [3]byte(mac[:3]) == [3]byte{0xfa, 0x16, 0x3f}
	if multicast := mac[0]&1 != 0; multicast || ofHost || mac.IsReserved() {
		return engine.BadRequest("The MAC address %s is multicast or reserved for hosts: choose another.", mac)
	}
	return nil
}

func eui64Address(prefix netip.Prefix, mac model.MAC) netip.Addr {
	a := prefix.Addr().As16()
	copy(a[8:], []byte{mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
	return netip.AddrFrom16(a)
}

// takesEUI64Addresses reports whether a port has an address on every such subnet of its
// network, asked for or not, as a guest will take one.
func (p *Port) takesEUI64Addresses() bool {
	return !p.IsService() || p.DeviceOwner == model.OwnerRouterGateway
}

func (p *Port) isOn(subnetID string) bool {
	return slices.ContainsFunc(p.FixedIPs, func(ip FixedIP) bool { return ip.SubnetID == subnetID })
}

// portsAt reads none of the ports that have the same address on other networks.
func portsAt(tx *Tx, networkID string, address netip.Addr) ([]*Port, error) {
	return Ports.FindBoth(tx, store.By("ip_address", address.String()), store.By("network_id", networkID))
}

func (p *Port) hasIPVersion(version int) bool {
	return p.FixedIPs.First(version == 6).IsValid()
}

// assignAddresses replaces the request in p.FixedIPs with claimed addresses. A nil
// request asks for one of each IP version. held is what the port had before: a request
// that names only a subnet keeps its address there, and the rest are released.
func assignAddresses(tx *Tx, p *Port, held []FixedIP) error {
	subnets, err := SubnetsOf(tx, p.NetworkID)
	if err != nil {
		return err
	}
	for _, ip := range held {
		if err := addressesOf(ip.SubnetID).Release(tx, store.Address(ip.Address)); err != nil {
			return err
		}
	}
	wanted := p.FixedIPs
	if wanted == nil {
		err = assignAnyAddresses(tx, p, subnets, 4, 6)
	} else {
		err = assignWantedAddresses(tx, p, subnets, held)
	}
	if err != nil || !p.takesEUI64Addresses() || wanted != nil && len(wanted) == 0 {
		return err
	}
	for _, subnet := range subnets {
		if subnet.usesEUI64() && !p.isOn(subnet.ID) {
			if err := addAddress(tx, p, subnet); err != nil {
				return err
			}
		}
	}
	return p.checkAddressCount(len(held))
}

// checkAddressCount lets a port that is over the limit from an earlier release keep as many as it had.
func (p *Port) checkAddressCount(had int) error {
	if len(p.FixedIPs) <= max(maxFixedIPs, had) {
		return nil
	}
	return engine.BadRequest("With one from each SLAAC or stateless subnet of network %s, port %s would have more than the limit of %d addresses: "+
		"give it fewer fixed IPs, or use a further network.", p.NetworkID, p.ID, maxFixedIPs)
}

// assignAnyAddresses adds, for each IP version, an address from the first of subnetsFor with one to spare.
func assignAnyAddresses(tx *Tx, p *Port, all []*Subnet, versions ...int) error {
	subnets := subnetsFor(p.DeviceOwner, all)
	if len(subnets) == 0 && len(all) > 0 {
		return noSubnetServes(p.NetworkID, p.DeviceOwner)
	}
	for _, version := range versions {
		var err, held error
		for _, subnet := range subnets {
			if subnet.IPVersion != version || subnet.usesEUI64() {
				continue
			}
			if err = addSpareAddress(tx, p, subnet); !engine.HasStatus(err, http.StatusConflict) {
				held = nil
				break
			} else if errors.Is(err, errHeld) {
				held = err // it names the hosts to wait for
			}
		}
		if err != nil {
			return cmp.Or(held, err)
		}
	}
	return nil
}

func assignWantedAddresses(tx *Tx, p *Port, subnets []*Subnet, held []FixedIP) error {
	wanted, from := slices.Clone(p.FixedIPs), make([]*Subnet, len(p.FixedIPs))
	for i, ip := range wanted {
		var err error
		if from[i], err = subnetFor(tx, p, subnets, ip); err != nil {
			return err
		}
		wanted[i].SubnetID = from[i].ID
	}
	// Every definite address is claimed before any is drawn, so that the draw cannot take one.
	for i := range wanted {
		kept := slices.IndexFunc(held, func(ip FixedIP) bool { return ip.SubnetID == from[i].ID && !slices.Contains(wanted, ip) })
		if !wanted[i].Address.IsValid() && kept >= 0 {
			wanted[i] = held[kept]
		}
		if !wanted[i].Address.IsValid() {
			continue
		}
		if err := claimAddress(tx, p, from[i], wanted[i].Address); err != nil {
			return err
		}
	}
	for i := range wanted {
		if wanted[i].Address.IsValid() {
			continue
		}
		var err error
		if wanted[i].Address, err = drawAddress(tx, p, from[i]); err != nil {
			return err
		}
	}
	p.FixedIPs = wanted
	return nil
}

// subnetFor finds which of the network's subnets a request means.
func subnetFor(tx *Tx, p *Port, subnets []*Subnet, ip FixedIP) (*Subnet, error) {
	for _, subnet := range subnets {
		if subnet.ID == ip.SubnetID || ip.SubnetID == "" && subnet.CIDR.Contains(ip.Address) {
			return subnet, nil
		}
	}
	if ip == (FixedIP{}) {
		return nil, engine.Invalid("each fixed IP needs a subnet_id or an ip_address.")
	}
	if ip.SubnetID == "" {
		return nil, engine.BadRequestAs("InvalidIpForNetwork",
			"IP address %s is not a valid IP for any of the subnets on network %s.", ip.Address, p.NetworkID)
	}
	if _, err := Subnets.Lookup(tx, ip.SubnetID); err != nil {
		return nil, err
	}
	return nil, engine.Invalid("subnet %s is not on network %s.", ip.SubnetID, p.NetworkID)
}

func claimAddress(tx *Tx, p *Port, s *Subnet, address netip.Addr) error {
	if !s.hosts().contains(address) && (address != s.GatewayIP || !s.CIDR.Contains(address)) {
		return engine.BadRequestAs("InvalidIpForSubnet", "IP address %s is not a valid IP for subnet %s (%s).", address, s.ID, s.CIDR)
	}
	if s.usesEUI64() && !p.IsService() && address != eui64Address(s.CIDR, p.MAC) {
		return engine.Invalid("IPv6 address %s cannot be chosen: subnet %s derives addresses from MACs.", address, s.ID)
	}
	err := addressesOf(s.ID).Claim(tx, store.Address(address), p.ID)
	if errors.Is(err, store.ErrClaimed) {
		return engine.Conflict("IpAddressAlreadyAllocated", "IP address %s already allocated in subnet %s: choose another.", address, s.ID)
	}
	return err
}

func drawAddress(tx *Tx, p *Port, s *Subnet) (netip.Addr, error) {
	if s.usesEUI64() {
		address := eui64Address(s.CIDR, p.MAC)
		return address, claimAddress(tx, p, s, address)
	}
	ranges := make([]store.Range, len(s.AllocationPools))
	for i, pool := range s.AllocationPools {
		ranges[i] = store.Range{First: store.Address(pool.Start), Last: store.Address(pool.End)}
	}
	value, err := claimUnheld(tx, p, s, ranges)
	if err == nil && p.isAgents() {
		value, err = passOverMembers(tx, s, value, func() (store.Value, error) { return claimUnheld(tx, p, s, ranges) })
	}
	if errors.Is(err, store.ErrExhausted) {
		err = engine.Conflict("IpAddressGenerationFailure", "No more IP addresses available on network %s: free one, or add a subnet.", s.NetworkID)
	}
	return value.Address(), err
}

func addAddress(tx *Tx, p *Port, s *Subnet) error {
	address, err := drawAddress(tx, p, s)
	if err == nil {
		p.FixedIPs = append(p.FixedIPs, FixedIP{SubnetID: s.ID, Address: address})
	}
	return err
}

// addSpareAddress remembers a full subnet, which each port of a bulk would otherwise try again.
func addSpareAddress(tx *Tx, p *Port, s *Subnet) error {
	type asked struct{ subnetID, projectID string }
	refusals, _ := engine.Once(tx, "full subnets", func() (map[asked]error, error) { return map[asked]error{}, nil })
	if err := refusals[asked{s.ID, p.ProjectID}]; err != nil {
		return err
	}
	err := addAddress(tx, p, s)
	refusals[asked{s.ID, p.ProjectID}] = err
	return err
}

// addressExistingPorts gives a new subnet's addresses to the guests that will take one
// anyway, and to the router gateways that have none of its IP version. It waits for the
// request's other subnets, so that each port is written once.
func addressExistingPorts(tx *Tx, first *Subnet, _ Input) error {
	tx.Later("address the ports of "+first.NetworkID, func() error {
		subnets, err := SubnetsOf(tx, first.NetworkID)
		if err != nil {
			return err
		}
		added := slices.DeleteFunc(subnets, func(s *Subnet) bool { return s.Number < first.Number })
		key := store.By("service", first.NetworkID+"/"+model.OwnerRouterGateway)
		if slices.ContainsFunc(added, (*Subnet).usesEUI64) {
			key = store.By("network_id", first.NetworkID)
		}
		return Ports.Each(tx, key.Name, key.Value, func(p *Port) error { return addressExistingPort(tx, p, added) })
	})
	return nil
}

func addressExistingPort(tx *Tx, p *Port, added []*Subnet) error {
	had := len(p.FixedIPs)
	for _, s := range subnetsFor(p.DeviceOwner, added) {
		takes := s.usesEUI64() && p.takesEUI64Addresses() || p.DeviceOwner == model.OwnerRouterGateway && !p.hasIPVersion(s.IPVersion)
		if !takes || p.isOn(s.ID) {
			continue
		}
		// A conflict means that the subnet is too small for them all.
		if err := addAddress(tx, p, s); err != nil && !engine.HasStatus(err, http.StatusConflict) {
			return err
		}
	}
	if err := p.checkAddressCount(had); err != nil || len(p.FixedIPs) == had {
		return err
	}
	return Ports.Save(tx, p)
}
