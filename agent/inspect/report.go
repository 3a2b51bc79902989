package inspect

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"neutrino/agent/hostnet"
	"neutrino/agent/local"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

// Report is what `neutrino status` shows: the agent's Status, with what the kernel says beside it.
// While the agent does not answer, Status has only what the pins tell.
type Report struct {
	local.Status
	AgentAnswers bool `json:"agent_answers"`
	// Announced are the public addresses that this host holds now.
	Announced []Announced      `json:"announced"`
	Maps      []loader.MapFill `json:"maps"`
	// ScopedPrefixes are those among Routes. They and DefaultRoutes are set on a host with routed networks.
	ScopedPrefixes []Owner                `json:"scoped_prefixes,omitempty"`
	DefaultRoutes  *hostnet.DefaultRoutes `json:"default_routes,omitempty"`
	// Problems lists all that is wrong, and is empty for a healthy host.
	Problems []string `json:"problems"`
}

// crowdedPercent is the fill at which a map that does not evict is a problem.
const crowdedPercent = 90

// ReportOf makes one from the agent's answer alone, or from the lack of it.
func ReportOf(status local.Status, err error) Report {
	r := Report{Status: status, AgentAnswers: err == nil, Announced: []Announced{}, Maps: []loader.MapFill{}, Problems: []string{}}
	if err != nil {
		r.Status, r.Problems = emptyStatus(status.Host), append(r.Problems, err.Error())
		return r
	}
	for _, problem := range status.Troubles() {
		r.Problems = append(r.Problems, problem.Text)
	}
	return r
}

// Report reads the agent and the pins. It fails only if it can read neither.
func (d Dirs) Report(ctx context.Context) (Report, error) {
	patient, cancel := context.WithTimeout(ctx, answerPatience)
	defer cancel()
	status, agentErr := local.Get[local.Status](patient, d.Run, local.StatusPath)
	r := ReportOf(status, agentErr)
	if !r.AgentAnswers {
		// Do not wait for it a second time.
		ctx = patient
	}
	host, err := d.Inspect(ctx, func(string) {})
	if err == nil {
		defer host.Close()
		err = r.readKernel(host)
	}
	if err != nil && !r.AgentAnswers {
		return r, fmt.Errorf("%w; and %w", agentErr, err)
	} else if err != nil {
		r.Problems = append(r.Problems, err.Error())
	}
	return r, nil
}

func (r *Report) readKernel(host *Host) (err error) {
	if !r.AgentAnswers {
		if r.Status, err = pinnedStatus(host); err != nil {
			return err
		}
		if err := r.checkHooks(host); err != nil {
			return err
		}
	}
	r.checkCarriers(host)
	if err := r.countPackets(host); err != nil {
		return err
	}
	if r.Announced, err = host.Announced(); err != nil {
		return err
	}
	if err := r.readRouting(host); err != nil {
		return err
	}
	if r.Maps, err = host.Pins.Fill(); err != nil {
		return err
	}
	for _, fill := range r.Maps {
		if !fill.Evicts && 100*fill.Entries >= crowdedPercent*fill.Capacity {
			r.Problems = append(r.Problems, fmt.Sprintf("map %s: it has %d of %d entries: raise it with the agent's --map-size", fill.Name, fill.Entries, fill.Capacity))
		}
	}
	return nil
}

func (r *Report) readRouting(host *Host) error {
	if len(r.RoutedNetworks) == 0 && len(r.Routes) == 0 {
		return nil
	}
	r.ScopedPrefixes = host.scopedPrefixes(func(_ *model.Router, prefix netip.Prefix) bool { return host.written[prefix] != "" })
	missing := slices.IndexFunc(r.Announced, func(a Announced) bool { return a.Routed && a.RankAt(host.Self) == "" })
	if missing >= 0 && !r.AgentAnswers {
		r.Problems = append(r.Problems, fmt.Sprintf("routes: some are gone, such as that to %s: start the agent, which writes them again", r.Announced[missing].Address))
	}
	if err := r.checkIdleUplinks(host); err != nil {
		return err
	}
	defaults, err := hostnet.ReadDefaultRoutes()
	// A link's problem says so already, if other hosts have one.
	told := slices.ContainsFunc(r.RoutedNetworks, func(name string) bool { return r.LinkProblems[name] != "" })
	if r.DefaultRoutes = &defaults; err == nil && !told && len(defaults.IPv4)+len(defaults.IPv6) == 0 {
		r.Problems = append(r.Problems, "routes: this host has no default route: check its routing daemon and that daemon's sessions")
	}
	return err
}

// checkIdleUplinks finds one that is dead although it has a carrier. While another works, nothing else shows that.
func (r *Report) checkIdleUplinks(host *Host) error {
	exits, exitsErr := tables.Exits.In(host.Pins.Tables).All()
	routing, err := hostnet.ReadRouting()
	if err = cmp.Or(exitsErr, err); err != nil || len(routing.Devices) == 0 {
		return err
	}
	// The device with the tunnel address need lead to no router. The agent reports an address that none has.
	underlay, _ := hostnet.UplinksOf(r.LocalIP)
	for _, device := range slices.Sorted(maps.Keys(exits)) {
		link := host.Links[int(device)]
		hasTunnelAddress := slices.ContainsFunc(underlay, func(uplink hostnet.Uplink) bool { return uplink.Device == link.Ifindex && !uplink.ForLoopback })
		if link.Up && !hasTunnelAddress && !slices.Contains(routing.Devices, link.Ifindex) {
			r.Problems = append(r.Problems,
				fmt.Sprintf("uplink %s: it has a carrier, but neither a route nor a BGP session: check its router, and the routing daemon's session there", link.Name))
		}
	}
	return nil
}

// checkHooks finds what a running agent would repair, or report itself.
func (r *Report) checkHooks(host *Host) error {
	displaced, err := host.Pins.Displaced()
	var problems []string
	for attachment, cause := range displaced {
		if link, present := host.Links[attachment.Ifindex]; present {
			problems = append(problems, fmt.Sprintf("device %s: %v: start the agent, which puts it first again", link.Name, cause))
		} else if _, programmed := tables.Ports.Find(host.Pins, uint32(attachment.Ifindex)); programmed {
			problems = append(problems, fmt.Sprintf("device %d: it is gone, and one that was made in its place is closed: start the agent", attachment.Ifindex))
		}
	}
	slices.Sort(problems)
	r.Problems = append(r.Problems, slices.Compact(problems)...)
	return err
}

func (r *Report) countPackets(host *Host) error {
	all, err := host.Pins.UplinkCounts()
	for ifindex, counts := range all {
		for i := range r.Uplinks {
			if r.Uplinks[i].Name == host.Links[ifindex].Name {
				r.Uplinks[i].Packets = &counts
			}
		}
	}
	return err
}

func (r *Report) checkCarriers(host *Host) {
	var problems []string
	for i := range r.Uplinks {
		uplink := &r.Uplinks[i]
		for _, link := range host.Links {
			switch {
			case link.Up:
			case link.Name == uplink.Name && uplink.Problem == "":
				uplink.Problem = "it is down or has no carrier"
				problems = append(problems, fmt.Sprintf("uplink %s: %s", uplink.Name, uplink.Problem))
			case host.Links[link.Master].Name == uplink.Name:
				problems = append(problems, fmt.Sprintf("uplink %s: its member %s is down or has no carrier", uplink.Name, link.Name))
			}
		}
	}
	slices.Sort(problems)
	r.Problems = append(r.Problems, problems...)
}

// emptyStatus has lists, not nulls, in its JSON.
func emptyStatus(host string) local.Status {
	return local.Status{
		Host: host, Uplinks: []local.UplinkStatus{}, Disabled: []model.AgentType{}, Failing: []local.Failure{},
		Gateways: local.Gateways{Standings: []local.HostStanding{}, Addresses: []local.AddressStatus{}},
	}
}

// pinnedStatus is as much of a Status as outlives the agent.
func pinnedStatus(host *Host) (local.Status, error) {
	settings, _ := tables.Settings.Find(host.Pins, 0)
	status := emptyStatus(host.Self)
	status.LocalIP, status.TunnelType = settings.TunnelIp.Addr(), map[loader.TunnelType]model.TunnelType{
		loader.TunnelVXLAN: model.TunnelVXLAN, loader.TunnelGeneve: model.TunnelGeneve, loader.TunnelGRE: model.TunnelGRE,
	}[settings.TunnelType]
	if self := host.Hosts.Get(nil, host.Self); self != nil {
		status.RoutedNetworks = self.RoutedNetworks
	}
	if status.Routes = host.routes; len(host.routes) > 0 {
		status.RouteTable = host.routes[0].Table
	}
	attached, err := host.Pins.Attachments()
	for attachment := range attached {
		_, present := host.Links[attachment.Ifindex]
		switch {
		case present && attachment.Role == loader.RolePort:
			status.Ports++
			if _, programmed := tables.Ports.Find(host.Pins, uint32(attachment.Ifindex)); programmed {
				status.AdmittedPorts++
			}
		case present && attachment.Role == loader.RoleUplink:
			uplink := local.UplinkStatus{Name: host.Device(attachment.Ifindex), Hook: host.Pins.TCHook(attachment)}
			if attached[loader.Attachment{Role: loader.RoleXDP, Ifindex: attachment.Ifindex}] {
				uplink.Hook = loader.HookXDP
			}
			status.Uplinks = append(status.Uplinks, uplink)
		}
	}
	slices.SortFunc(status.Uplinks, func(a, b local.UplinkStatus) int { return cmp.Compare(a.Name, b.Name) })
	return status, err
}
