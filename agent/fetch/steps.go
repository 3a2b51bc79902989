package fetch

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

// listing is a paged fetch under way. It resumes after a failure.
type listing struct {
	marker string
	seen   set[string]
}

// step makes one fetch from a backlog that is not empty.
func (f *Fetcher) step(ctx context.Context, from backlog) error {
	kind, ids := from.next()
	held, bus := &f.held, f.config.Bus
	var err error
	switch kind {
	case kindRegistration:
		err = f.register(ctx)
	case kindHosts:
		err = f.fetchHosts(ctx)
	case kindScheduledRouters:
		err = f.fetchScheduled(ctx, rpc.GetRouterIDs, &held.scheduledRouters)
	case kindScheduledBalancers:
		err = f.fetchScheduled(ctx, rpc.GetReadyDevices, &held.scheduledBalancers)
	case kindPort:
		err = fetchByID(ctx, bus, rpc.GetDevicesDetailsList, ids, func(p *model.Port) string { return p.ID }, held.putPort)
	case kindRouter:
		err = fetchByID(ctx, bus, rpc.SyncRouters, ids, func(r *model.Router) string { return r.ID }, shelve(f, &held.routers))
	case kindBalancer:
		err = fetchByID(ctx, bus, rpc.GetLogicalDevice, ids, func(b *model.LoadBalancer) string { return b.ID }, shelve(f, &held.balancers))
	case kindNetwork:
		err = fetchByID(ctx, bus, rpc.GetNetworksDetailsList, ids, func(n *model.Network) string { return n.ID }, shelve(f, &held.networks))
	case kindGroup:
		err = fetchByID(ctx, bus, rpc.SecurityGroupRulesForDevices, ids,
			func(g *model.SecurityGroup) string { return g.ID }, shelve(f, &held.groups))
	default:
		return f.fetchPage(ctx, interest{kind, ids[0]})
	}
	if err != nil {
		return err
	}
	for _, id := range ids {
		f.done(interest{kind, id})
	}
	return nil
}

func (f *Fetcher) done(fetched interest) {
	f.due.remove(fetched)
	f.stale.remove(fetched)
}

// shelve returns a function that stores an object which may lead to others.
func shelve[V any](f *Fetcher, on *shelf[V]) func(string, *V) {
	return func(id string, object *V) {
		if on.put(id, object) {
			f.held.retraceOwed, f.aheadOfLog = true, true
		}
	}
}

// fetchByID puts each of the objects, or nil for one that does not exist.
func fetchByID[V any](ctx context.Context, bus Bus, call rpc.Call[rpc.IDs, []V], ids []string, idOf func(*V) string, put func(string, *V)) error {
	objects, err := call.Do(ctx, bus, rpc.IDs{IDs: ids})
	if err != nil {
		return err
	}
	found := make(map[string]*V, len(objects))
	for _, object := range objects {
		found[idOf(&object)] = &object
	}
	for _, id := range ids {
		put(id, found[id])
	}
	return nil
}

func (f *Fetcher) fetchPage(ctx context.Context, of interest) error {
	progress := f.listings[of]
	if progress == nil {
		progress = &listing{seen: set[string]{}}
		f.listings[of] = progress
	}
	call, query := rpc.GetDevicesOnHost, rpc.PortQuery{Marker: progress.marker}
	switch of.kind {
	case kindNetworkPorts:
		call, query.NetworkID = rpc.GetPortsBySubnet, of.id
	case kindGroupMembers:
		call, query.SecurityGroupID = rpc.GetSecurityGroupMembers, of.id
	}
	page, err := call.Do(ctx, f.config.Bus, query)
	if err != nil {
		return err
	}
	for _, port := range page.Ports {
		progress.seen.add(port.ID)
		f.held.putPort(port.ID, &port)
	}
	if progress.marker = page.Next; page.Next != "" {
		return nil
	}
	// A port that the pages missed may be gone, or newer than they are.
	for id := range f.held.listed[of] {
		if !progress.seen.has(id) {
			f.due.add(interest{kindPort, id})
		}
	}
	delete(f.listings, of)
	f.done(of)
	return nil
}

func (f *Fetcher) fetchScheduled(ctx context.Context, call rpc.Call[rpc.None, []string], into *[]string) error {
	ids, err := call.Do(ctx, f.config.Bus, rpc.None{})
	if err == nil && !slices.Equal(ids, *into) {
		*into, f.held.retraceOwed = ids, true
	}
	return err
}

// register gives the server this host's endpoint, and has it allot the host's MAC.
func (f *Fetcher) register(ctx context.Context) error {
	endpoint := f.config.Endpoint()
	reply, err := rpc.TunnelSync.Do(ctx, f.config.Bus, endpoint)
	if _, refused := errors.AsType[*rpc.RefusedError](err); refused && endpoint.TunnelType != "" {
		return errors.Join(f.checkTunnelType(ctx, endpoint), err)
	} else if err != nil {
		return err
	}
	f.tunnelType = reply.TunnelType
	hasMAC := func(host model.Host) bool { return host.Name == f.config.Host && host.MAC != model.MAC{} }
	if !slices.ContainsFunc(reply.Tunnels, hasMAC) {
		if _, err := rpc.GetDVRMACAddressByHost.Do(ctx, f.config.Bus, rpc.None{}); err != nil {
			return err
		}
	}
	f.due.add(interest{kind: kindHosts})
	return nil
}

// checkTunnelType tells a refusal that only the operator can mend from a passing one.
func (f *Fetcher) checkTunnelType(ctx context.Context, endpoint rpc.Endpoint) error {
	configured := endpoint.TunnelType
	endpoint.TunnelType = ""
	if reply, err := rpc.TunnelSync.Do(ctx, f.config.Bus, endpoint); err == nil && reply.TunnelType != configured {
		return fmt.Errorf("%w: tunnel_type is %s, but the deployment sends %s: leave it unset", ErrTunnelType, configured, reply.TunnelType)
	}
	return nil
}

func (f *Fetcher) fetchHosts(ctx context.Context) error {
	hosts, err := rpc.GetDVRMACAddressList.Do(ctx, f.config.Bus, rpc.None{})
	if err != nil {
		return err
	}
	listed := set[string]{}
	for _, host := range hosts {
		listed.add(host.Name)
	}
	if !listed.has(f.config.Host) {
		f.due.add(interest{kind: kindRegistration})
		return fmt.Errorf("the server has forgotten host %s, which will register again", f.config.Host)
	}
	for _, host := range hosts {
		f.held.hosts.put(host.Name, &host)
	}
	for name := range f.held.hosts.items {
		if !listed.has(name) {
			f.held.hosts.put(name, nil)
		}
	}
	return nil
}
