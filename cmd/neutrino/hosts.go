package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"neutrino/agent/inspect"
	"neutrino/agent/query"
	"neutrino/control/identity"
	"neutrino/control/rpc"
	"neutrino/control/server"
)

// overview is a host's line in neutrino hosts.
type overview struct {
	identity.JoinedHost
	// State is ok, drained, problems, silent or, without the server, unknown.
	State          string   `json:"state"`
	Version        string   `json:"version,omitempty"`
	SyncAgeSeconds float64  `json:"sync_age_seconds,omitempty"`
	Hooks          []string `json:"hooks"`
	Ports          int      `json:"ports"`
	// Gateways counts the addresses of routers and load balancers that it announces.
	Gateways int      `json:"gateways"`
	Problems []string `json:"problems"`
}

func newOverview(state string) *overview {
	return &overview{State: state, Hooks: []string{}, Problems: []string{}}
}

func (o *overview) take(report inspect.Report) {
	o.Version, o.SyncAgeSeconds, o.Ports, o.Problems = report.Version, report.SyncAgeSeconds, report.Ports, report.Problems
	if len(report.Problems) > 0 {
		o.State = "problems"
	} else if len(report.Disabled) > 0 {
		o.State = "drained"
	}
	for _, uplink := range report.Uplinks {
		if uplink.Hook != "" && !slices.Contains(o.Hooks, string(uplink.Hook)) {
			o.Hooks = append(o.Hooks, string(uplink.Hook))
		}
	}
	for _, announced := range report.Announced {
		if announced.Role != inspect.RoleFloating || announced.Host == "" {
			o.Gateways++
		}
	}
}

func newHostsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "hosts",
		Short: "Show how each host that has joined is doing",
		Long: "Show how each host that has joined is doing. On the server it needs no login, and elsewhere an admin's OS_* variables.\n" +
			"While the server is stopped, it only lists the hosts.",
		Args: cobra.NoArgs,
	}
	var format output
	format.addFlag(command)
	return withServerSettings(command, func(config server.Config, _ []string) error {
		hosts, err := askOverviews(command.Context(), config)
		if err != nil {
			var listErr error
			if hosts, listErr = listJoined(command.Context(), config); listErr != nil {
				return errors.Join(err, listErr)
			}
			command.PrintErrln("neutrino: the hosts cannot be asked:", err)
		}
		return format.show(command.OutOrStdout(), hosts, func(out columns) { printOverviews(out, hosts) })
	})
}

func askOverviews(ctx context.Context, config server.Config) ([]*overview, error) {
	login, cloudsFile := logInBy, config.CloudsPath()
	if _, err := os.Stat(cloudsFile); err != nil {
		login, cloudsFile = logIn, ""
	}
	api, err := login(ctx, cloudsFile)
	if err != nil && cloudsFile != "" && hasLoginVariables() { // The admin's password may have changed.
		api, err = logIn(ctx, "")
	}
	if err != nil {
		return nil, err
	}
	byName := map[string]*overview{}
	err = askFleet(ctx, api, nil, query.Status.Verb, rpc.None{}, func(part rpc.Part) error {
		host := cmp.Or(byName[part.Host], newOverview("ok"))
		byName[part.Host] = host
		for _, item := range part.Items {
			var report inspect.Report
			if err := json.Unmarshal(item, &report); err != nil {
				part.Error = "its answer is malformed: " + err.Error()
			}
			host.take(report)
		}
		if part.Error != "" {
			host.State, host.Problems = map[bool]string{true: "silent", false: "problems"}[part.Silent], append(host.Problems, part.Error)
		}
		if part.Last {
			return json.Unmarshal(part.Joined, &host.JoinedHost)
		}
		return nil
	})
	hosts := []*overview{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		hosts = append(hosts, byName[name])
	}
	return hosts, err
}

func listJoined(ctx context.Context, config server.Config) ([]*overview, error) {
	hosts := []*overview{}
	err := onIdentity(ctx, config, func(service *identity.Service) error {
		all, err := service.JoinedHosts(ctx)
		for _, joined := range all {
			host := newOverview("unknown")
			host.JoinedHost, hosts = joined, append(hosts, host)
		}
		return err
	})
	return hosts, err
}

func printOverviews(out columns, hosts []*overview) {
	out.row("HOST", "STATE", "VERSION", "SYNCED", "HOOK", "PORTS", "GATEWAYS", "JOINED", "FROM")
	for _, host := range hosts {
		cells := slices.Repeat([]string{"-"}, 5)
		if host.Version != "" || host.SyncAgeSeconds > 0 {
			cells = []string{cmp.Or(host.Version, "-"), "never", cmp.Or(strings.Join(host.Hooks, ","), "-"), fmt.Sprint(host.Ports), fmt.Sprint(host.Gateways)}
		}
		if host.SyncAgeSeconds > 0 {
			cells[1] = fmt.Sprint(time.Duration(host.SyncAgeSeconds)*time.Second, " ago")
		}
		out.row(slices.Concat([]string{host.Name, host.State}, cells, []string{host.JoinedAt.Format(time.RFC3339), host.From})...)
	}
	for _, host := range hosts {
		for _, problem := range host.Problems {
			out.row(host.Name + ": " + problem)
		}
	}
}
