package core

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

var hosts = store.Table[model.Host]{Kind: "host", ID: func(h *model.Host) string { return h.Name }}

// hostBridge is the integration bridge of a host that has named another than the usual one. Other hosts need not know it.
type hostBridge struct {
	Host   string `json:"host"`
	Bridge string `json:"bridge"`
}

const usualBridge = "br-int"

var hostBridges = store.Table[hostBridge]{Kind: "host_bridge", ID: func(b *hostBridge) string { return b.Host }}

func bridgeOf(tx *Tx, host string) (string, error) {
	noted, err := hostBridges.PeekAll(tx, store.Key{}, func(a, b *hostBridge) int { return cmp.Compare(a.Host, b.Host) })
	if i, found := slices.BinarySearchFunc(noted, host, func(b *hostBridge, host string) int { return cmp.Compare(b.Host, host) }); found {
		return noted[i].Bridge, err
	}
	return usualBridge, err
}

func noteBridge(tx *Tx, host, bridge string) error {
	known, err := hostBridges.Maybe(tx, host)
	wanted := hostBridge{host, cmp.Or(bridge, usualBridge)}
	if err != nil || *cmp.Or(known, &hostBridge{host, usualBridge}) == wanted {
		return err
	} else if err := tx.NeedWrite(); err != nil {
		return err
	}
	return hostBridges.Put(tx, &wanted)
}

// fabric is what the hosts have been told to send.
type fabric struct {
	TunnelType model.TunnelType `json:"tunnel_type"`
}

var fabrics = store.Table[fabric]{Kind: "fabric", ID: func(*fabric) string { return "fabric" }}

// SettleTunnelType records a starting server's tunnel type. It refuses a change while
// there are hosts, which would lose each other as they heard of it one by one.
func SettleTunnelType(tx *Tx) error {
	wanted := &fabric{ConfigOf(tx).TunnelType}
	stored, err := fabrics.Maybe(tx, fabrics.ID(wanted))
	if err != nil || stored != nil && *stored == *wanted {
		return err
	}
	count, err := hosts.Count(tx, store.Key{})
	if err != nil {
		return err
	} else if stored != nil && count > 0 {
		return fmt.Errorf("the hosts send %s, not %s: give --tunnel-type %[1]s, or to change it first stop and delete every agent",
			stored.TunnelType, wanted.TunnelType)
	}
	return fabrics.Put(tx, wanted)
}

// Tunnels returns the hosts that have said how they are reached.
func Tunnels(tx *Tx) ([]model.Host, error) {
	all, err := hosts.All(tx)
	endpoints := []model.Host{}
	for _, host := range all {
		if host.TunnelIP.IsValid() {
			endpoints = append(endpoints, *host)
		}
	}
	return endpoints, err
}

// isRouted reports whether any host reaches the network by routing.
func (n *Network) isRouted(tx *Tx) (bool, error) {
	if !n.Type.IsPhysical() {
		return false, nil
	}
	all, err := engine.Once(tx, "hosts", func() ([]model.Host, error) { return Tunnels(tx) })
	return slices.ContainsFunc(all, func(h model.Host) bool { return slices.Contains(h.RoutedNetworks, n.PhysicalNetwork) }), err
}

// HostByName gives a host its number and MAC on first use.
func HostByName(tx *Tx, name string) (*model.Host, error) {
	if host, err := hosts.Maybe(tx, name); host != nil || err != nil {
		return host, err
	}
	if err := tx.NeedWrite(); err != nil {
		return nil, err
	}
	others, err := hosts.All(tx)
	if err != nil {
		return nil, err
	}
	numbers, macs := map[uint16]bool{}, map[model.MAC]bool{{}: true}
	for _, other := range others {
		numbers[other.Number], macs[other.MAC] = true, true
	}
	const secretSize = 16
	host := &model.Host{Name: name, Number: 1, Secret: make([]byte, secretSize)}
	_, _ = rand.Read(host.Secret) // never fails
	for numbers[host.Number] {
		host.Number++
	}
	if host.Number > model.MaxHostNumber {
		return nil, fmt.Errorf("all %d host numbers are taken: delete the agents of hosts that are gone", model.MaxHostNumber)
	}
	// Random, since another deployment may share a physical network.
	for macs[host.MAC] {
		host.MAC = model.MAC{0xfa, 0x16, 0x3f}
		_, _ = rand.Read(host.MAC[3:]) // never fails
	}
	tx.Log(rpc.ScopeAll, rpc.DVRMACAddressUpdate, name)
	return host, hosts.Put(tx, host)
}

// SyncTunnel registers how a host is reached.
func SyncTunnel(tx *Tx, name string, endpoint rpc.Endpoint) error {
	address := endpoint.TunnelIP.Unmap()
	if endpoint.TunnelType != "" && endpoint.TunnelType != ConfigOf(tx).TunnelType {
		return fmt.Errorf("the host is set to %q tunnels and the deployment uses %s: remove the agent's tunnel type",
			endpoint.TunnelType, ConfigOf(tx).TunnelType)
	}
	if !address.IsValid() || address.IsUnspecified() || address.IsMulticast() || address.Zone() != "" {
		return fmt.Errorf("%q cannot be a tunnel endpoint: give the agent the host's address on the underlay", address)
	}
	networks, routed := sortedSet(endpoint.PhysicalNetworks), sortedSet(endpoint.RoutedNetworks)
	for _, network := range routed {
		if _, listed := slices.BinarySearch(networks, network); !listed {
			return fmt.Errorf("the host routes %.64q, which is not among its physical networks: list it there too", network)
		}
	}
	host, err := HostByName(tx, name)
	if err != nil {
		return err
	}
	if err := noteBridge(tx, name, endpoint.IntegrationBridge); err != nil {
		return err
	}
	if host.TunnelIP == address && host.ECN == endpoint.ECN && host.KeepsRelaying == endpoint.KeepsRelaying &&
		slices.Equal(host.PhysicalNetworks, networks) && slices.Equal(host.RoutedNetworks, routed) {
		return nil
	}
	if err := tx.NeedWrite(); err != nil {
		return err
	}
	others, err := Tunnels(tx)
	if err != nil {
		return err
	}
	for _, other := range others {
		if other.Name != name && other.TunnelIP == address {
			return fmt.Errorf("the tunnel address %s belongs to host %q: if that host is gone, delete its agents", address, other.Name)
		}
	}
	host.TunnelIP, host.PhysicalNetworks, host.RoutedNetworks = address, networks, routed
	host.ECN, host.KeepsRelaying = endpoint.ECN, endpoint.KeepsRelaying
	tx.Log(rpc.ScopeAll, rpc.TunnelUpdate, name)
	return hosts.Put(tx, host)
}

// forgetHost frees a host's number, MAC, SNAT shares and the ports of its probes and proxies, and the ports that it took by
// plugging them. Ports that an admin bound to it stay bound, and go down.
func forgetHost(tx *Tx, name string) error {
	tx.Log(rpc.ScopeAll, rpc.TunnelUpdate, name)
	tx.Log(rpc.ScopeAll, rpc.DVRMACAddressUpdate, name)
	ids, err := Ports.FindIDs(tx, keyPortHost, name)
	if err != nil {
		return err
	}
	for _, id := range ids {
		if err := UnplugPort(tx, name, id); err != nil {
			return err
		}
	}
	return errors.Join(DevicesDown(tx, name, rpc.DevicesDown{IDs: ids, Unplugged: true}), forgetMoves(tx, name), forgetShares(tx, name),
		confirmations.Delete(tx, name), hostBridges.Delete(tx, name), hosts.Delete(tx, name))
}
