package config

import (
	"cmp"
	"fmt"
	"path/filepath"

	"neutrino/agent/haproxy"
	"neutrino/agent/hostnet"
	"neutrino/agent/plug"
	"neutrino/agent/probe"
	"neutrino/agent/snapshot"
	"neutrino/control/rpc"
	"neutrino/loader"
)

// Options are a Config, and where the daemon finds and keeps things.
type Options struct {
	Config
	// Server and Token are used only to join.
	Server, Token            string
	StateDir, RunDir, PinDir string
	// MetricsListen is empty to serve metrics only on the local socket.
	MetricsListen string
	MapSizes      map[string]uint32
	Proxy         haproxy.Settings
}

// Validate reports the first mistake in the Config, the map sizes or the proxies' settings, with its key.
func (o *Options) Validate() error {
	if err := o.Config.Validate(); err != nil {
		return err
	}
	if err := loader.CheckMapSizes(o.MapSizes); err != nil {
		return fmt.Errorf("map_size: %w", err)
	}
	const leastMemory, mostMemory, mostThreads = 128, 1 << 20, 64
	if o.Proxy.MemoryMiB < leastMemory || o.Proxy.MemoryMiB > mostMemory {
		return fmt.Errorf("proxy_memory: %d is out of range: give %d to %d MiB", o.Proxy.MemoryMiB, leastMemory, mostMemory)
	} else if o.Proxy.Threads < 1 || o.Proxy.Threads > mostThreads {
		return fmt.Errorf("proxy_threads: %d is out of range: give 1 to %d", o.Proxy.Threads, mostThreads)
	}
	return nil
}

// stateFiles are all that the agent keeps in its state folder. The credential comes last,
// so that a cleanup that is cut short leaves a host that can start.
var stateFiles = []string{snapshot.NewFile, snapshot.File, snapshot.RestoredFile, originFile, credentialFile}

// StateFiles returns the paths in StateDir that are the agent's, half-written ones among them. Some may not exist.
func (o *Options) StateFiles() (paths []string) {
	for _, name := range stateFiles {
		unfinished, _ := filepath.Glob(filepath.Join(o.StateDir, "."+name+"-*"))
		paths = append(append(paths, unfinished...), filepath.Join(o.StateDir, name))
	}
	return paths
}

// JoinedAs returns the name in the stored credential, or nothing if there is none to read.
func (o *Options) JoinedAs() string {
	var credential rpc.Credential
	_, _ = stateDir(o.StateDir).load(credentialFile, &credential)
	return credential.Host
}

// Probes returns the keeper of the health monitors' namespaces.
func (o *Options) Probes() probe.Namespaces {
	return probe.Namespaces{
		Host: plug.Host{OVSRunDir: o.OVSRunDir, IntegrationBridge: o.IntegrationBridge}, Dir: filepath.Join(o.RunDir, "probes"),
	}
}

// Proxies returns the keeper of the load balancers' proxies.
func (o *Options) Proxies() *haproxy.Host {
	return &haproxy.Host{Settings: o.Proxy, Switch: o.Probes().Host, Dir: filepath.Join(o.RunDir, "proxies")}
}

// FindUplinks fills in the local address if it is unset, and returns the uplinks under it and those of the physical networks.
func (o *Options) FindUplinks() (underlay []hostnet.Uplink, physical map[string]hostnet.Uplink, err error) {
	if !o.LocalIP.IsValid() {
		if o.LocalIP, err = hostnet.DefaultTunnelAddress(); err != nil {
			return nil, nil, fmt.Errorf("local_ip: it is unset, and cannot be guessed: %w", err)
		}
	}
	if underlay, err = hostnet.UplinksOf(o.LocalIP); err != nil {
		return nil, nil, fmt.Errorf("local_ip: %w", err)
	}
	physical = map[string]hostnet.Uplink{}
	for network, name := range o.PhysicalInterfaces {
		uplink, err := hostnet.UplinkByName(name)
		if err != nil {
			return nil, nil, fmt.Errorf("physical_interfaces: physical network %q: %w", network, err)
		} else if uplink.VLAN != 0 {
			return nil, nil, fmt.Errorf("physical_interfaces: %s is a VLAN device: name %s, and make the network a vlan one with segment %d",
				name, uplink.Name, uplink.VLAN)
		}
		physical[network] = uplink
	}
	return underlay, physical, nil
}

// CheckHost fills in the local address, and refuses what this host cannot do, before anything is touched.
func (o *Options) CheckHost() error {
	_, _, err := o.FindUplinks()
	if !o.LocalIP.IsValid() {
		return err
	}
	return cmp.Or(o.Validate(), err, hostnet.CheckPreemption())
}
