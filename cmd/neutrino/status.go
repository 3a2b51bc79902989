package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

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

func counted(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprint(count, " ", noun)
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

// printAnnounced only counts the floating IPs of the host's own ports, which may be thousands.
func printAnnounced(out columns, announced []inspect.Announced) {
	const mostListed = 10
	own, held := 0, 0
	for _, address := range announced {
		if address.Role == inspect.RoleFloating && address.Host == address.Announcer {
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
