package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"

	"neutrino/control/rpc"
)

// CatchUp returns when the hosts, by default all, have applied all that the API has accepted, and
// all that follows from their own reports. They hear of it as in production, with no full sync.
func (l *Lab) CatchUp(t T, hosts ...*Node) {
	t.Helper()
	if len(hosts) == 0 {
		hosts = l.Hosts()
	}
	if l.Options.CatchUpInFull {
		for _, host := range slices.Repeat(hosts, 3) {
			_, err := host.Agent(context.Background(), http.MethodPost, "/v1/resync")
			Must(t, err)
		}
		return
	}
	// A report, such as a port's status, is a further change that the other hosts must hear of.
	calls := settledCalls(t, hosts)
	Eventually(t, "the hosts to catch up", func() error {
		for _, host := range hosts {
			_, err := host.Agent(context.Background(), http.MethodPost, "/v1/catch-up")
			Must(t, err)
		}
		before := calls
		if calls = settledCalls(t, hosts); !maps.Equal(before, calls) {
			return fmt.Errorf("their calls to the server went from %v to %v", before, calls)
		}
		return nil
	})
	if l.Options.BGP && len(hosts) == l.Options.Hosts {
		Eventually(t, "the router to have the hosts' routes", func() error { return l.routerAgrees(t) })
	}
}

// periodicVerbs are the calls that an agent makes while nothing changes.
var periodicVerbs = []string{rpc.GetChanges.Verb, rpc.ReportState.Verb, rpc.UpdatePoolStats.Verb, rpc.GetReleases.Verb}

// settledCalls waits until the server has taken the hosts' reports, and counts their other calls by verb.
func settledCalls(t T, hosts []*Node) map[string]float64 {
	t.Helper()
	calls := map[string]float64{}
	for _, host := range hosts {
		Eventually(t, "the server to take the reports of "+host.Name, func() error {
			if waiting := host.status(t).Server.WaitingReports; waiting > 0 {
				return fmt.Errorf("%d are waiting", waiting)
			}
			return nil
		})
		for verb, count := range host.Metrics(t).By("neutrino_agent_calls_total", "verb") {
			if !slices.Contains(periodicVerbs, verb) {
				calls[verb] += count
			}
		}
	}
	return calls
}

// agentStatus is the part of an agent's status that the toolkit reads.
type agentStatus struct {
	Routes []struct {
		Prefix netip.Prefix
		Metric uint32
	}
	Server struct {
		WaitingReports int `json:"waiting_reports"`
	}
	Gateways json.RawMessage
}

func (n *Node) status(t T) (status agentStatus) {
	t.Helper()
	body, err := n.Agent(context.Background(), http.MethodGet, "/v1/status")
	Must(t, err)
	Must(t, json.Unmarshal(body, &status))
	return status
}

// Resync has a host's agent run a full sync, and returns when it is done. A full sync
// hides a missed update, so wait with CatchUp unless the full sync is what you test.
func (n *Node) Resync(t T) {
	t.Helper()
	_, err := n.Agent(context.Background(), http.MethodPost, "/v1/resync")
	Must(t, err)
}

// checkFullSync fails the test if a full sync changes a map, since the incremental updates have
// then missed something. It leaves out hosts whose agent is stopped, and needs a server.
func (l *Lab) checkFullSync(t T) {
	t.Helper()
	hosts := slices.DeleteFunc(l.Hosts(), func(host *Node) bool { return !l.agentDaemon(host).running() })
	if len(hosts) == 0 || !slices.ContainsFunc(l.Servers(), func(server *Node) bool { return l.serverDaemon(server).running() }) {
		return
	}
	Eventually(t, "a full sync that nothing else disturbs", func() error {
		earlier := unbidden(t, hosts)
		l.CatchUp(t, hosts...)
		changed := map[string]float64{}
		for _, host := range hosts {
			before := host.MapChanges(t)
			host.Resync(t)
			if changes := host.MapChanges(t) - before; changes > 0 {
				changed[host.Name] = changes
			}
		}
		if len(changed) == 0 {
			return nil
		} else if !slices.Equal(earlier, unbidden(t, hosts)) {
			return errors.New("gateways, members, shares or probe ports keep changing state")
		}
		t.Errorf("the incremental updates missed something: a full sync changed this many map entries: %v", changed)
		return nil
	})
}

// MapChanges counts the entries that a host's agent has written and deleted.
func (n *Node) MapChanges(t T) float64 {
	t.Helper()
	metrics := n.Metrics(t)
	return metrics.Sum("neutrino_map_writes_total") + metrics.Sum("neutrino_map_deletes_total")
}

// unbidden describes what changes maps with no API call: the state of gateways, the health of members,
// the SNAT shares, and the probe ports, which go a while after their last use.
func unbidden(t T, hosts []*Node) (results []string) {
	t.Helper()
	for _, host := range hosts {
		metrics := host.Metrics(t)
		released := metrics.By("neutrino_agent_calls_total", "verb")[rpc.UnplugVIPPort.Verb]
		results = append(results, string(host.status(t).Gateways), fmt.Sprint(metrics.By("neutrino_lb_member_healthy", "member"), released),
			host.Run(t, "ip", "-brief", "link"))
		for _, name := range []string{"snat_shares", "snat_hosts"} {
			// The first release has neither.
			dump, _ := host.Command(context.Background(), "bpftool", "--json", "map", "dump", "pinned", host.MapPath(name)).Output()
			results = append(results, dump)
		}
	}
	return results
}
