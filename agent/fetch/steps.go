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
	first := interest{Kind: kind, ID: ids[0]}
	var err error
	switch {
	case first == registration:
		err = f.register(ctx)
	case first == allHosts:
		err = f.fetchHosts(ctx)
	case kind == kindScheduled:
		ids, err = ids[:1], f.fetchScheduled(ctx, resources[rpc.Kind(first.ID)])
	case resources[kind] != nil:
		err = f.fetchObjects(ctx, resources[kind], ids)
	default:
		return f.fetchPage(ctx, first)
	}
	if err != nil {
		return err
	}
	for _, id := range ids {
		f.done(interest{Kind: kind, ID: id})
	}
	return nil
}

func (f *Fetcher) done(fetched interest) {
	f.due.remove(fetched)
	f.stale.remove(fetched)
}

func (f *Fetcher) fetchObjects(ctx context.Context, resource *rpc.Resource, ids []string) error {
	found, err := resource.Fetch(ctx, f.config.Bus, ids)
	if err != nil {
		return err
	}
	for _, id := range ids {
		if f.cache.put(rpc.Ref{Kind: resource.Kind, ID: id}, found[id]) && resource.Kind != rpc.KindPort {
			f.cache.walkDue, f.aheadOfLog = true, true
		}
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
	switch of.Kind {
	case rpc.KindNetworkPorts:
		call, query.NetworkID = rpc.GetPortsBySubnet, of.ID
	case rpc.KindGroupMembers:
		call, query.SecurityGroupID = rpc.GetSecurityGroupMembers, of.ID
	}
	page, err := call.Do(ctx, f.config.Bus, query)
	if err != nil {
		return err
	}
	for _, port := range page.Ports {
		progress.seen.add(port.ID)
		f.cache.put(rpc.Ref{Kind: rpc.KindPort, ID: port.ID}, &port)
	}
	if progress.marker = page.Next; page.Next != "" {
		return nil
	}
	// A port that the pages missed may be gone, or newer than they are.
	for id := range f.cache.listed[of] {
		if !progress.seen.has(id) {
			f.due.add(interest{Kind: rpc.KindPort, ID: id})
		}
	}
	delete(f.listings, of)
	f.done(of)
	return nil
}

func (f *Fetcher) fetchScheduled(ctx context.Context, resource *rpc.Resource) error {
	ids, err := resource.Scheduled.Do(ctx, f.config.Bus, rpc.None{})
	if err == nil && !slices.Equal(ids, f.cache.scheduled[resource.Kind]) {
		f.cache.scheduled[resource.Kind], f.cache.walkDue = ids, true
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
	f.due.add(allHosts)
	return nil
}

// checkTunnelType tells a refusal that only the operator can fix from a passing one.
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
		f.due.add(registration)
		return fmt.Errorf("the server has forgotten host %s, which will register again", f.config.Host)
	}
	for _, host := range hosts {
		f.cache.put(rpc.Ref{Kind: rpc.KindHost, ID: host.Name}, &host)
	}
	for name := range f.hosts {
		if !listed.has(name) {
			f.cache.put(rpc.Ref{Kind: rpc.KindHost, ID: name}, nil)
		}
	}
	f.hosts = listed
	return nil
}
