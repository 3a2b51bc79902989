package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/safchain/ethtool"

	"neutrino/agent/config"
	"neutrino/agent/hostnet"
)

func (e *exam) uplinkNames() (names []string) {
	for _, uplink := range slices.AppendSeq(slices.Concat(e.underlay, e.routed), maps.Values(e.physical)) {
		names = append(names, uplink.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (e *exam) checkUplinks(context.Context) {
	var err error
	if e.underlay, e.physical, err = e.FindUplinks(); err != nil {
		remedy := "set local_ip and physical_interfaces to what `ip address` lists"
		if len(e.RoutedNetworks) > 0 {
			remedy = "set local_ip to an address that `ip address` lists, and see that the routing daemon has learnt the fabric's routes"
		}
		e.fail(remedy, "%v", err)
		return
	}
	if len(e.RoutedNetworks) > 0 {
		routing, _ := hostnet.ReadRouting() // checkRouting says why
		if e.routed, err = hostnet.UplinksAt(routing.Devices); err != nil {
			e.fail("route only through NICs, bonds, or one VLAN on either", "%v", err)
		}
	}
	for _, name := range e.uplinkNames() {
		link, err := hostnet.LinkByName(name)
		switch {
		case err != nil || !link.Up:
			e.fail(fmt.Sprintf("run `ip link set %s up`, and check its cable and switch port", name), "%s is down, or has no carrier", name)
		case slices.ContainsFunc(e.underlay, func(uplink hostnet.Uplink) bool { return uplink.Name == name }):
			e.pass("%s is up, and carries the tunnels of %s", name, e.LocalIP)
		default:
			e.pass("%s is up", name)
		}
	}
}

func (e *exam) checkSettings(context.Context) {
	if !e.LocalIP.IsValid() {
		e.skip("there is no local address")
	} else if err := e.Validate(); err != nil {
		e.fail("correct that setting; `neutrino agent --help` describes each", "%v", err)
	} else {
		e.pass("valid, for host %s", e.Host)
	}
}

func (e *exam) checkOffloads(context.Context) {
	if e.underlay == nil {
		e.skip("there are no uplinks")
		return
	}
	tool, err := ethtool.NewEthtool()
	if err != nil {
		e.fail("let this process open an AF_INET socket", "cannot read the offloads: %v", err)
		return
	}
	defer tool.Close()
	for _, name := range e.uplinkNames() {
		nics, err := hostnet.NICsOf(name)
		if err != nil {
			e.warn("check them with `ethtool -k "+name+"`", "%v", err)
		}
		for _, nic := range nics {
			if states, err := tool.FeaturesWithState(nic.Name); err != nil {
				e.warn("check them with `ethtool -k "+nic.Name+"`", "cannot read the offloads of %s: %v", nic.Name, err)
			} else {
				e.checkFeatures(nic.Name, states)
			}
		}
	}
	if e.noFindings() {
		e.pass("none is in the way, or will be once the agent has set them")
	}
}

func (e *exam) checkFeatures(device string, states map[string]ethtool.FeatureState) {
	turnOff := func(feature string) string { return fmt.Sprintf("run `ethtool -K %s %s off`", device, feature) }
	if states["rx-lro"].Active {
		e.warn(turnOff("lro"), "%s merges packets in hardware, which rules out XDP and spoils forwarded ones", device)
	}
	for _, feature := range hostnet.UnwantedOffloads {
		switch state := states[feature]; {
		case !state.Active:
		case !state.Available && slices.Contains(hostnet.StripTags, feature):
			e.warn("use another NIC or driver if you need XDP's packet rate", "%s always strips VLAN tags, so it will run at TC", device)
		case e.running != nil && e.running.Ready:
			e.fail(turnOff(feature)+", and stop what sets it", "%s has %s on, although the agent turned it off", device, feature)
		}
	}
}

func (e *exam) checkXDP(context.Context) {
	if e.underlay == nil {
		e.skip("there are no uplinks")
		return
	}
	for _, name := range e.uplinkNames() {
		nics, _ := hostnet.NICsOf(name) // checkOffloads has said why
		e.checkFlaps(nics)
	}
	if e.noFindings() {
		e.pass("no uplink's driver is known to restart its link when the agent starts")
	}
}

func (e *exam) checkFlaps(nics []hostnet.NIC) {
	for _, nic := range nics {
		if e.Hook == config.HookXDP && nic.FlapsForXDP() {
			e.warn(`start the agent when the host can lose this link for some seconds, and not through it; or set hook = "tc"`,
				"the %s driver restarts %s when XDP is first attached, and when `neutrino cleanup` removes it", nic.Driver, nic.Name)
		}
	}
}

func (e *exam) checkMTU(context.Context) {
	if e.deployment == nil || e.underlay == nil {
		e.skip("it needs the uplinks and the deployment's settings, which a host learns once it has joined")
		return
	}
	tunnel := e.deployment.TunnelType
	needed := e.deployment.UnderlayMTU - tunnel.Overhead(e.deployment.IPv6Underlay) + tunnel.Overhead(e.LocalIP.Is6())
	for _, uplink := range e.underlay {
		if uplink.MTU < needed {
			e.fail(fmt.Sprintf("give it the MTU %d, or correct the server's underlay_mtu and ipv6_underlay", needed),
				"the underlay on %s has the MTU %d, and networks' %s packets need %d", uplink.Name, uplink.MTU, tunnel, needed)
		}
	}
	for _, network := range slices.Sorted(maps.Keys(e.physical)) {
		if uplink, wanted := e.physical[network], e.deployment.PhysicalMTU; uplink.MTU < wanted {
			e.warn(fmt.Sprintf("run `ip link set %s mtu %d`, or lower the server's physical_mtu", uplink.Name, wanted),
				"%s has the MTU %d, and networks on %q may have %d", uplink.Name, uplink.MTU, network, wanted)
		}
	}
	for _, uplink := range e.routed {
		if wanted := e.deployment.PhysicalMTU; uplink.MTU < wanted {
			e.warn(fmt.Sprintf("give it the MTU %d, or lower the server's physical_mtu", wanted),
				"%s has the MTU %d, and routed networks may have %d", uplink.Name, uplink.MTU, wanted)
		}
	}
	if e.noFindings() {
		e.pass("the uplinks carry the %d bytes that %s needs", needed, tunnel)
	}
}
