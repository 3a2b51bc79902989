package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"neutrino/agent/local"
	"neutrino/agent/worker"
	"neutrino/control/rpc"
)

const surveyInterval = time.Second

// traffic is what this host may send through tunnels: packets of up to a size, to some hosts.
type traffic struct {
	size  int
	hosts map[string]bool
}

func (a *Agent) tunnelTraffic() traffic {
	const leastMTU = 1280
	r, found := a.replica, traffic{leastMTU, map[string]bool{}}
	overhead := r.Wiring.Get(nil, r.Self).TunnelType.Overhead(a.config.LocalIP.Is6())
	add := func(hosts []string) {
		for _, host := range hosts {
			found.hosts[host] = true
		}
	}
	for _, id := range r.Networks.IDs() {
		if network := r.Networks.Get(nil, id); !network.Type.IsPhysical() {
			found.size = max(found.size, network.MTU+overhead)
			add(r.NetworkHosts.Get(nil, id))
		}
	}
	for _, id := range r.Routers.IDs() {
		add(r.Routers.Get(nil, id).GatewayHosts)
	}
	for _, id := range r.Balancers.IDs() {
		add(r.Balancers.Get(nil, id).Hosts)
	}
	return found
}

// survey keeps trying the tunnels that tenants' traffic may take.
func (a *Agent) survey(ctx context.Context) {
	// Walking the replica costs more than a round does.
	const roundsPerWalk = 3
	failures := a.trouble("survey", "cannot try the tunnels")
	var wanted traffic
	for round := 0; a.gateways != nil && ctx.Err() == nil; round++ {
		worker.Sleep(ctx, surveyInterval, nil)
		if round%roundsPerWalk == 0 {
			wanted, _ = ask(ctx, a, a.tunnelTraffic) // it fails only once ctx has ended
		}
		broken, err := a.gateways.Surveyor.Survey(ctx, wanted.size, wanted.hosts)
		if ctx.Err() == nil {
			failures.Note(err)
			a.post(func() { a.takeBrokenPaths(broken) })
		}
	}
}

func (a *Agent) takeBrokenPaths(broken []local.Path) {
	lost := map[string]bool{}
	for _, path := range broken {
		if path.Largest == 0 {
			lost[path.Host] = true
		}
		if !slices.ContainsFunc(a.brokenPaths, func(old local.Path) bool { return old.Host == path.Host }) {
			a.log.Warn("traffic to a host is being lost", "peer", path.Host, "problem", path.Problem())
		}
	}
	a.brokenPaths = broken
	a.replica.LostHosts.Replace(lost)
}

// Check tries the tunnels to the hosts, or to all. Size 0 stands for the largest packet that the deployment can make.
func (a *Agent) Check(ctx context.Context, size int, hosts ...string) ([]local.Path, error) {
	if a.gateways == nil {
		return nil, errors.New("this host cannot send probes")
	}
	if size == 0 {
		own, err := ask(ctx, a, a.tunnelTraffic)
		if err != nil {
			return nil, err
		}
		brief, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		deployment, _ := rpc.GetDeployment.Do(brief, a.link, rpc.None{}) // Without the server, the host's own networks tell.
		size = max(own.size, deployment.UnderlayMTU)
	}
	paths, err := a.gateways.Surveyor.Check(ctx, size, hosts...)
	for _, host := range hosts {
		if err == nil && host != a.config.Host && !slices.ContainsFunc(paths, func(path local.Path) bool { return path.Host == host }) {
			err = fmt.Errorf("%w named %q: see `neutrino hosts`", local.ErrNoSuchHost, host)
		}
	}
	slices.SortFunc(paths, func(a, b local.Path) int { return strings.Compare(a.Host, b.Host) })
	return append([]local.Path{}, paths...), err
}
