package main

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"neutrino/control/rpc"
	"neutrino/test/lab"
	"neutrino/test/sim"
)

// Each network has half its ports on each of two neighbouring hosts, and a group of its own.
const fleetHosts, portsPerHost = 500, 100

func init() {
	register(controlSection, row{
		name: "fleet-resync", measure: measureFleetResync,
		work: "500 simulated agents with 50,000 ports all sync in full after the server and its NATS are killed and started",
	}, row{
		name: "all-hosts", measure: measureAllHosts,
		work: "`neutrino status --all-hosts` over those 500 agents, and again while one more host hangs",
	})
}

func measureAllHosts(t lab.T, rounds int) result {
	ctx, cancel := context.WithTimeout(t.Context(), 30*lab.Patience())
	defer cancel()
	l, _ := startFleet(ctx, t)
	times := func(answering int) (seconds []float64) {
		for range rounds {
			began := time.Now()
			text, _ := l.Server().Command(ctx, "neutrino", "status", "--all-hosts", "--json").Output() // A host that hangs is a problem.
			seconds = append(seconds, time.Since(began).Seconds())
			if answered := strings.Count(text, `"agent_answers": true`); answered != answering {
				t.Fatalf("%d hosts answered, of %d", answered, answering)
			}
		}
		return seconds
	}
	all := times(fleetHosts + 1)
	lab.Must(t, l.Signal("h1/agent", unix.SIGSTOP))
	defer func() { lab.Must(t, l.Signal("h1/agent", unix.SIGCONT)) }()
	return result{Rounds: rounds, Figures: []figure{newFigure("time", "s", all...).atMost(5), newFigure("with a host that hangs", "s", times(fleetHosts)...).atMost(5)}}
}

func startFleet(ctx context.Context, t lab.T) (*lab.Lab, *sim.Fleet) {
	// Each of the connections would say that it was lost.
	level := slog.SetLogLoggerLevel(slog.LevelError)
	t.Cleanup(func() { slog.SetLogLoggerLevel(level) })
	l := lab.New(t, lab.Options{Hosts: 1})
	cloud := l.Admin(t) // Only the admin binds a port to a host.
	fleet := sim.NewFleet(slog.Default())
	t.Cleanup(func() { lab.Must(t, fleet.Close()) })
	joinFleet(ctx, t, l, fleet)
	populateFleet(cloud, fleet)
	lab.Must(t, fleet.Start())
	awaitAtRest(ctx, t, fleet)
	return l, fleet
}

func measureFleetResync(t lab.T, _ int) result {
	ctx, cancel := context.WithTimeout(t.Context(), 30*lab.Patience())
	defer cancel()
	l, fleet := startFleet(ctx, t)
	writes, peak := fleet.Writes(), peakMiB(t, l, "server")

	lab.Must(t, l.Kill("server"))
	began := time.Now()
	lab.Must(t, l.Start(ctx, "server"))
	// The change log would let them carry on with no sync at all. This is the worst case.
	lab.Must(t, fleet.Resync(ctx))
	took := time.Since(began)

	// An agent that was dead for a moment is logged when it is next heard.
	log, err := l.Log("server")
	lab.Must(t, err)
	agents := l.Server().Metrics(t).By("neutrino_server_agents", "state")
	if want := 3 * (fleetHosts + len(l.Hosts())); int(agents["alive"]+agents["dead"]) != want {
		t.Fatalf("the server counts the agents as %v, and there are %d", agents, want)
	}
	dead := agents["dead"] + float64(strings.Count(log, "agent revived"))
	return result{Figures: []figure{
		newFigure("time", "s", took.Seconds()),
		newFigure("declared dead", "agents", dead).atMost(0),
		newFigure("map writes", "entries", float64(fleet.Writes()-writes)).atMost(0),
		newFigure("server's peak resident", "MiB", max(peak, peakMiB(t, l, "server"))).atMost(1024),
	}}
}

// joinFleet registers every endpoint before any agent runs, since each agent would otherwise
// fetch all the hosts again as each one came.
func joinFleet(ctx context.Context, t lab.T, l *lab.Lab, fleet *sim.Fleet) {
	for i := range fleetHosts {
		credential, err := l.Join(ctx, fmt.Sprint("sim", i+1))
		lab.Must(t, err)
		member, err := fleet.Add(credential, l.Server().NATSOption())
		lab.Must(t, err)
		lab.Eventually(t, credential.Host+" to register", func() error {
			_, err := rpc.TunnelSync.Do(ctx, member, rpc.Endpoint{TunnelIP: member.Config.LocalIP, UnderlayMTU: 1500})
			return err
		})
	}
}

func populateFleet(cloud *lab.Cloud, fleet *sim.Fleet) {
	networks := cloud.CreateAll("networks", slices.Repeat([]lab.Fields{{}}, fleetHosts))
	groups := cloud.CreateAll("security-groups", slices.Repeat([]lab.Fields{{"name": "tenant"}}, fleetHosts))
	var subnets, rules, ports []lab.Fields
	var homes []*sim.Member
	for i, network := range networks {
		subnets = append(subnets, lab.Fields{"network_id": network.ID(), "ip_version": 4, "cidr": "10.0.0.0/24", "enable_dhcp": false})
		rules = append(rules, lab.Fields{"security_group_id": groups[i].ID(), "direction": "ingress", "remote_ip_prefix": "10.0.0.0/24"})
		for n := range portsPerHost {
			home := fleet.Members[(i+n%2)%fleetHosts]
			homes = append(homes, home)
			ports = append(ports, lab.Fields{"network_id": network.ID(), "security_groups": []string{groups[i].ID()}, "binding:host_id": home.Config.Host})
		}
	}
	cloud.CreateAll("subnets", subnets)
	cloud.CreateAll("security-group-rules", rules)
	for i, port := range cloud.CreateAll("ports", ports) {
		homes[i].Plug(port.ID())
	}
}

// awaitAtRest returns once every host carries all its ports, and has told the server so.
func awaitAtRest(ctx context.Context, t lab.T, fleet *sim.Fleet) {
	for _, member := range fleet.Members {
		for {
			status, err := member.Agent.Status(ctx)
			if err != nil || ctx.Err() != nil {
				t.Fatalf("%s did not come to rest: %+v, %v", member.Config.Host, status, context.Cause(ctx))
			} else if status.Ready && status.AdmittedPorts == portsPerHost && status.Server.WaitingReports == 0 {
				break
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
}
