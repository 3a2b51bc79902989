package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"neutrino/agent/hostnet"
	"neutrino/agent/inspect"
	"neutrino/agent/local"
	"neutrino/agent/query"
	"neutrino/control/rpc"
	"neutrino/loader"
)

func newStatusCommand() *cobra.Command {
	var flags inspection
	command := &cobra.Command{
		Use:   "status",
		Short: "Show how a host is doing",
		Long:  "Show how this host is doing, or others. The exit status is 1 if anything is wrong.\n\nOn a host whose agent is down, this shows what its pins tell.",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			reports, err := collectReports(command, &flags)
			if err != nil {
				return err
			}
			var value any = reports
			if !flags.several() {
				value = reports[0]
			}
			err = flags.show(command.OutOrStdout(), value, func(out columns) {
				for i, report := range reports {
					if i > 0 {
						out.row()
					}
					printStatus(out, report)
				}
			})
			ill := slices.DeleteFunc(reports, func(report inspect.Report) bool { return len(report.Problems) == 0 })
			switch {
			case err != nil || len(ill) == 0:
				return err
			case flags.api == nil:
				return fmt.Errorf("this host has %s", counted(len(ill[0].Problems), "problem"))
			case len(ill) == 1:
				return fmt.Errorf("host %s has %s", ill[0].Host, counted(len(ill[0].Problems), "problem"))
			}
			return fmt.Errorf("%d hosts have problems", len(ill))
		},
	}
	flags.addFlags(command)
	return command
}

// collectReports has one for each host, also if it does not answer.
func collectReports(command *cobra.Command, flags *inspection) (reports []inspect.Report, err error) {
	all, _, err := collect(command, flags, query.Status, rpc.None{})
	for _, answer := range all {
		answer.item.Host = cmp.Or(answer.host, answer.item.Host)
		reports = append(reports, answer.item)
	}
	if some, partly := errors.AsType[*hostErrors](err); partly {
		for _, part := range some.failed {
			reports = append(reports, inspect.ReportOf(local.Status{Host: part.Host}, errors.New(part.Error)))
		}
		err = nil
	}
	slices.SortFunc(reports, func(a, b inspect.Report) int { return strings.Compare(a.Host, b.Host) })
	return reports, err
}

func printStatus(out columns, report inspect.Report) {
	orElse := func(problem, well, ill string) string {
		if problem != "" {
			return ill
		}
		return well
	}
	if !report.AgentAnswers && !report.LocalIP.IsValid() && report.Host != "" {
		out.row("Host", report.Host)
		out.row("Problem", strings.Join(report.Problems, "; "))
		return
	}
	out.row("Host", fmt.Sprintf("%s, %s from %s", cmp.Or(report.Host, "unnamed"), cmp.Or(string(report.TunnelType), "tunnels"), report.LocalIP))
	if out.field("Version", report.Version); report.AgentAnswers {
		out.row("Server", orElse(report.Server.Problem, "connected", "not connected"))
		if report.Ready {
			out.row("Full sync", fmt.Sprint(time.Duration(report.SyncAgeSeconds)*time.Second, " ago"))
		} else {
			out.row("Full sync", "none yet")
		}
		out.row("Open vSwitch", fmt.Sprintf("%s (datapath %s)", orElse(report.Switch.Problem, "healthy", "failing"), cmp.Or(report.Switch.Datapath, "unknown")))
	} else {
		out.row("Agent", "does not answer; traffic keeps its last configuration")
	}
	for _, uplink := range report.Uplinks {
		state := cmp.Or(string(uplink.Hook), "no programs") + orElse(uplink.Problem, "", ", not working")
		if uplink.WhyNotXDP != "" {
			state += " (no XDP: " + uplink.WhyNotXDP + ")"
		}
		if uplink.XDPLimit != "" {
			state += " (" + uplink.XDPLimit + ")"
		}
		out.row("Uplink "+uplink.Name, state)
		if p := uplink.Packets; p != nil {
			out.row("", fmt.Sprintf("packets: XDP steered %d, stripped %d, dropped %d; TC handled %d", p.XDPSteered, p.XDPStripped, p.XDPDropped, p.TC))
		}
	}
	out.field("TCP merged by", report.MergedBy)
	out.row("Ports", fmt.Sprintf("%d plugged, %d admitted", report.Ports, report.AdmittedPorts))
	printRouting(out, report)
	printAnnounced(out, report.Announced)
	for _, host := range report.Gateways.Standings {
		if host.AgentStopped {
			host.Standing += ", with its agent stopped"
		}
		if host.Standing != loader.StateFit.String() {
			out.row("Standing", fmt.Sprintf("%s on %s is %s", host.Host, host.PhysicalNetwork, host.Standing))
		}
	}
	out.field("Fullest maps", fullest(report.Maps))
	for _, disabled := range report.Disabled {
		out.row("Disabled", string(disabled))
	}
	for _, problem := range report.Problems {
		out.row("Problem", problem)
	}
}

// mostListed bounds the lines about addresses.
const mostListed = 10

func printRouting(out columns, report inspect.Report) {
	if report.DefaultRoutes == nil {
		return
	}
	out.field("Routed networks", strings.Join(report.RoutedNetworks, ", "))
	via := func(hops hostnet.Hops) string {
		if len(hops) == 0 {
			return "none"
		}
		return "via " + hops.Join("and")
	}
	out.row("IPv4 default", via(report.DefaultRoutes.IPv4))
	out.row("IPv6 default", via(report.DefaultRoutes.IPv6))
	written := fmt.Sprintf("%d best and %d backup", report.CountRoutes(local.RankBest), report.CountRoutes(local.RankBackup))
	if report.RouteTable != 0 {
		written += fmt.Sprint(", in table ", report.RouteTable)
	}
	out.row("Routes", written)
	printRoutes(out, report)
}

// printRoutes puts floating IPs last, since they may be thousands.
func printRoutes(out columns, report inspect.Report) {
	owners := map[netip.Prefix]inspect.Owner{}
	for _, announced := range report.Announced {
		owners[netip.PrefixFrom(announced.Address, announced.Address.BitLen())] = announced.Owner
	}
	for _, owner := range report.ScopedPrefixes {
		owners[owner.Prefix] = owner
	}
	var first, last []string
	for _, route := range report.Routes {
		owner, line := owners[route.Prefix], fmt.Sprintf("%s, %s", route.Prefix, local.RankOf(route))
		if owner.Role != "" {
			line += fmt.Sprintf(", for %s", *cmp.Or(owner.For, &owner.Object))
		}
		// Without the agent, other hosts' routes are only a guess.
		if len(owner.Routes) > 0 && !owner.AnnouncerAssumed {
			line += fmt.Sprintf(": from %s", owner.Routes)
		}
		if owner.For != nil && owner.For.Kind == inspect.KindPort {
			last = append(last, line)
		} else {
			first = append(first, line)
		}
	}
	for _, line := range append(first, last...)[:min(len(report.Routes), mostListed)] {
		out.row("Route", line)
	}
	if more := len(report.Routes) - mostListed; more > 0 {
		out.row("Route", fmt.Sprintf("%d more, which --json lists", more))
	}
}

// printAnnounced only counts the floating IPs of the host's own ports, which may be thousands.
func printAnnounced(out columns, announced []inspect.Announced) {
	own, held := 0, 0
	for _, address := range announced {
		if address.Routed {
			continue
		} else if address.Role == inspect.RoleFloating && address.Host == address.Announcer {
			own++
		} else if held++; held > mostListed {
			continue
		} else if address.Role == "" {
			out.row("Gateway for", address.Address.String())
		} else {
			out.row("Gateway for", fmt.Sprintf("%s of %s", address.Address, *cmp.Or(address.For, &address.Object)))
		}
	}
	if held > mostListed {
		out.row("Gateway for", fmt.Sprintf("%d more, which --json lists", held-mostListed))
	}
	if own > 0 {
		out.row("Announces", counted(own, "floating IP")+" of its own ports")
	}
}

func fullest(fills []loader.MapFill) string {
	fills = slices.Clone(fills)
	slices.SortStableFunc(fills, func(a, b loader.MapFill) int { return cmp.Compare(b.Entries*a.Capacity, a.Entries*b.Capacity) })
	var words []string
	for _, fill := range fills[:min(len(fills), 3)] {
		words = append(words, fmt.Sprintf("%s %d/%d", fill.Name, fill.Entries, fill.Capacity))
	}
	return strings.Join(words, ", ")
}
