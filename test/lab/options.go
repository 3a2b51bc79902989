package lab

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
)

const maxHosts = 64

// Options shape a lab. The zero value is three hosts with XDP, VXLAN and an IPv4 underlay.
type Options struct {
	// Hosts is how many there are; they are named h1, h2 and so on.
	Hosts int
	// Servers is how many there are. One uses SQLite and its embedded bus. Several share
	// PostgreSQL and a cluster of three NATS nodes.
	Servers int
	// Hook is "xdp" or "tc".
	Hook string
	// TunnelType is "vxlan", "geneve" or "gre".
	TunnelType string
	// UnderlayMTU is 1500 unless set.
	UnderlayMTU int
	// IPv6Underlay ends the tunnels on IPv6 addresses. The server is still reached by IPv4.
	IPv6Underlay bool
	// Routed names the hosts that are on a second underlay subnet, behind the node "router".
	Routed []string
	// NoExternal names the hosts that have no link to the public network.
	NoExternal []string
	// BGP gives each host two routed uplinks to "outside", BIRD, and its tunnel address on loopback. The public network is routed.
	BGP bool
	// FRR names the hosts that then run FRR in place of BIRD.
	FRR []string
	// Bond gives each host one bond, which carries the underlay and the public network as
	// VLANs. It needs the kernel's bonding and 8021q modules.
	Bond bool
	// LACP makes those bonds 802.3ad ones, not active-backup.
	LACP bool
	// Offloads lets segmented packets and unfinished checksums cross the fabric. It suits
	// only bulk transfer on the TC hook, and hides checksum bugs.
	Offloads bool
	// SmallMaps gives the largest maps 16,384 entries each, so that an agent starts sooner.
	SmallMaps bool
	// Bare wires the nodes but starts no daemon, so that the hosts are plain Linux.
	Bare bool
	// ServerFlags and AgentFlags follow the lab's own, and so override them.
	ServerFlags, AgentFlags []string
	// HostFlags are further agent flags, by host name.
	HostFlags map[string][]string
	// Binary is the path of neutrino. The default is NEUTRINO_LAB_BINARY, or else the one
	// beside this program.
	Binary string
	// CatchUpInFull has CatchUp use full syncs, for a Binary of the first release.
	CatchUpInFull bool
	// NATSBinary is the path of nats-server. The default is the one beside this program.
	NATSBinary string
	// SkipSyncCheck leaves out the full sync that ends a test. It is for one that leaves maps
	// damaged, or a host cut off with its agent running.
	SkipSyncCheck bool
	// Progress, if set, gets a line as each step of Up begins.
	Progress io.Writer `json:"-"`
	// noPeriodicSync keeps a full sync from hiding a missed update from a test.
	noPeriodicSync bool
	patientBFD     bool
}

func (o *Options) setDefaults() {
	o.Hosts = cmp.Or(o.Hosts, 3)
	o.Servers = cmp.Or(o.Servers, 1)
	o.Hook = cmp.Or(o.Hook, "xdp")
	o.TunnelType = cmp.Or(o.TunnelType, "vxlan")
	o.UnderlayMTU = cmp.Or(o.UnderlayMTU, 1500)
	self, _ := os.Executable() // checkMachine reports a binary that is not found.
	o.Binary = cmp.Or(o.Binary, os.Getenv(BinaryVariable), filepath.Join(filepath.Dir(self), "neutrino"))
	o.NATSBinary = cmp.Or(o.NATSBinary, filepath.Join(filepath.Dir(self), "nats-server"))
	if absolute, err := filepath.Abs(o.Binary); err == nil {
		o.Binary = absolute
	}
}

func (o *Options) check() error {
	switch {
	case o.Hosts < 1 || o.Hosts > maxHosts:
		return fmt.Errorf("a lab has 1 to %d hosts, not %d", maxHosts, o.Hosts)
	case o.Servers < 1 || o.Servers > maxServers:
		return fmt.Errorf("a lab has 1 to %d servers, not %d", maxServers, o.Servers)
	case o.Hook != "xdp" && o.Hook != "tc":
		return fmt.Errorf("the hook is xdp or tc, not %q", o.Hook)
	case !slices.Contains([]string{"vxlan", "geneve", "gre"}, o.TunnelType):
		return fmt.Errorf("the tunnel type is vxlan, geneve or gre, not %q", o.TunnelType)
	case o.UnderlayMTU < 1280 || o.UnderlayMTU > 9216:
		return fmt.Errorf("the underlay MTU is 1280 to 9216, not %d", o.UnderlayMTU)
	case o.Bond && len(o.Routed) > 0:
		return errors.New("bonded hosts share one trunk, so none can be behind the underlay router")
	case o.BGP && (o.Bond || len(o.Routed) > 0):
		return errors.New("with BGP each host has routed uplinks of its own, so none can have a bond or be behind the underlay router")
	case len(o.FRR) > 0 && !o.BGP:
		return errors.New("FRR speaks BGP: ask for that too")
	case o.LACP && !o.Bond:
		return errors.New("LACP is a mode of bonds: ask for those too")
	case o.Offloads && o.Hook != "tc":
		return errors.New("a fabric with offloads loses the frames that XDP sends: use the tc hook")
	}
	named := slices.Concat(o.Routed, o.NoExternal, o.FRR)
	for host := range o.HostFlags {
		named = append(named, host)
	}
	for _, host := range named {
		if o.hostNumber(host) == 0 {
			return fmt.Errorf("there is no host %q: they are h1 to h%d", host, o.Hosts)
		}
	}
	return nil
}

// hostNumber returns 2 for "h2", and 0 for what is not one of the lab's hosts.
func (o *Options) hostNumber(name string) int {
	for number := 1; number <= o.Hosts; number++ {
		if name == hostName(number) {
			return number
		}
	}
	return 0
}

func hostName(number int) string { return fmt.Sprintf("h%d", number) }
