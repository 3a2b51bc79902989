package ovs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"neutrino/agent/hostnet"
	"neutrino/control/model"
)

// ErrTaken marks a bridge or a tunnel that another controller uses. The agent then changes nothing of it.
var ErrTaken = errors.New("another controller is in the way")

const secondBridge = `to run beside it, set integration_bridge = "br-neutrino"`

// checkControllers refuses the bridges whose records say that something else drives them.
func checkControllers(config Config, now view) error {
	name := config.IntegrationBridge
	for _, key := range slices.Sorted(maps.Keys(now.root.ExternalIDs)) {
		// OVN's keys may end in the name of one of several chassis.
		chassis, remote := strings.CutPrefix(key, "ovn-remote")
		ids := now.root.ExternalIDs
		if remote && !strings.HasPrefix(chassis, "-probe-interval") && cmp.Or(ids["ovn-bridge"+chassis], ids["ovn-bridge"], DefaultIntegrationBridge) == name {
			return fmt.Errorf("%w: OVN is set up to drive bridge %s: %s; if OVN is gone for good, run `ovs-vsctl remove Open_vSwitch . external_ids %s`",
				ErrTaken, name, secondBridge, key)
		}
	}
	if bridge := now.bridges[name]; bridge != nil && len(bridge.Controllers) > 0 {
		return fmt.Errorf("%w: bridge %s has an OpenFlow controller, such as Neutron's agent: %s; if that is gone for good, run `ovs-vsctl del-controller %[2]s`",
			ErrTaken, name, secondBridge)
	}
	for _, network := range slices.Sorted(maps.Keys(config.BridgeMappings)) {
		if bridge := now.bridges[config.BridgeMappings[network]]; bridge != nil && len(bridge.Controllers) > 0 {
			return fmt.Errorf("%w: bridge %s has an OpenFlow controller, such as Neutron's agent: give physical network %q another bridge and NIC; "+
				"if that controller is gone for good, run `ovs-vsctl del-controller %[2]s`", ErrTaken, bridge.Name, network)
		}
	}
	return nil
}

// A controller labels its flows, and spreads them over tables. People do neither.
var pipelineFlow = regexp.MustCompile(`^cookie=(0x[0-9a-f]+),.* table=[1-9]`)

// foreignFlows returns those of an integration bridge that the agent has yet to take over. It refuses the pipeline of a
// controller that has left no record, as one on the bridge's own socket need not.
func foreignFlows(ctx context.Context, tool ofctl, bridge *bridgeView) (flows []string, err error) {
	const anyProtocol = "--protocols=OpenFlow10,OpenFlow11,OpenFlow12,OpenFlow13,OpenFlow14,OpenFlow15"
	dump, err := tool.run(ctx, "", "dump-flows", bridge.Name, "--no-stats", anyProtocol)
	if err != nil {
		return nil, fmt.Errorf("read the flows of %s before replacing them: %w", bridge.Name, err)
	}
	for line := range strings.Lines(dump) {
		flow := strings.TrimSpace(line)
		if match := pipelineFlow.FindStringSubmatch(flow); match != nil && match[1] != fmt.Sprintf("%#x", uint64(flowCookie)) {
			return nil, fmt.Errorf("%w: bridge %s holds a controller's flows: %s; if that is gone for good, run `ovs-ofctl del-flows %[2]s`",
				ErrTaken, bridge.Name, secondBridge)
		}
		flows = append(flows, flow)
	}
	return flows, nil
}

// Tunnel is one that another has made in Open vSwitch, on its type's usual port.
type Tunnel struct {
	Name string
	Type model.TunnelType
	// Local is where its packets arrive, and Remote its other end. Either may be unknown.
	Local, Remote netip.Addr
}

var usualPorts = map[model.TunnelType]string{model.TunnelVXLAN: "4789", model.TunnelGeneve: "6081", model.TunnelGRE: ""}

func (v view) tunnels() (tunnels []Tunnel) {
	for _, bridge := range v.bridges {
		for name, member := range bridge.members {
			tunnel, options := Tunnel{Name: name, Type: model.TunnelType(member.iface.Type)}, member.iface.Options
			if port, isTunnel := usualPorts[tunnel.Type]; isTunnel && cmp.Or(options["dst_port"], port) == port {
				tunnel.Local, _ = netip.ParseAddr(cmp.Or(options["local_ip"], v.root.ExternalIDs["ovn-encap-ip"]))
				tunnel.Remote, _ = netip.ParseAddr(options["remote_ip"])
				tunnels = append(tunnels, tunnel)
			}
		}
	}
	slices.SortFunc(tunnels, func(a, b Tunnel) int { return strings.Compare(a.Name, b.Name) })
	return tunnels
}

// CheckTunnels refuses to end ours where another's of the same type end, since the programs would take their packets.
func (f Facts) CheckTunnels(kind model.TunnelType, local netip.Addr) error {
	for _, tunnel := range f.Tunnels {
		if tunnel.Type != kind {
			continue
		}
		if !tunnel.Local.IsValid() && tunnel.Remote.IsValid() {
			tunnel.Local = hostnet.SourceFor(tunnel.Remote)
		}
		if !tunnel.Local.IsValid() || tunnel.Local == local {
			return fmt.Errorf("%w: Open vSwitch's %s port %s ends at %s too: give the host a second address on the underlay, and set local_ip to it; "+
				"if the port is no longer used, run `ovs-vsctl del-port %[3]s`", ErrTaken, kind, tunnel.Name, local)
		}
	}
	return nil
}
