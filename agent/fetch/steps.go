package fetch

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

// listing is a paged fetch under way. It resumes after a failure.
type listing struct {
	marker string
	seen   set[string]
}

// A step runs on a goroutine of its own, and touches nothing of the fetcher's. What it returns
// then runs on the fetcher's, for the jobs that still want the answer.
type (
	step func(context.Context) (keep, error)
	keep func([]*job) error
)

type answer struct {
	call *call
	keep keep
	err  error
}

func (f *Fetcher) prepare(c *call) step {
	switch first := c.jobs[0]; {
	case first.interest == registration:
		return f.register
	case first.interest == allHosts:
		return f.fetchHosts
	case first.Kind == kindScheduled:
		return f.fetchScheduled(resources[rpc.Kind(first.ID)])
	case resources[first.Kind] != nil:
		return f.fetchObjects(resources[first.Kind], c)
	default:
		return f.fetchPage(first, c)
	}
}

// store puts a fetched object in the cache, and reports whether that changed anything.
func (f *Fetcher) store(ref rpc.Ref, object any) bool {
	if ref.Kind != rpc.KindPort {
		changed := f.cache.put(ref, object)
		f.cache.walkDue, f.aheadOfLog = f.cache.walkDue || changed, f.aheadOfLog || changed
		return changed
	}
	for c := range f.backlog.running {
		if c.overtaken != nil {
			c.overtaken.add(ref.ID)
		}
	}
	return f.cache.put(ref, f.asBound(ref.ID, object))
}

func (f *Fetcher) fetchObjects(resource *rpc.Resource, c *call) step {
	var ids []string
	for _, j := range c.jobs {
		ids = append(ids, j.ID)
	}
	return func(ctx context.Context) (keep, error) {
		found, err := resource.Fetch(ctx, f.config.Bus, ids)
		return func(jobs []*job) error {
			for _, j := range jobs {
				f.store(j.interest, found[j.ID])
			}
			return nil
		}, err
	}
}

func (f *Fetcher) fetchPage(list *job, c *call) step {
	if c.overtaken = (set[string]{}); list.listing == nil {
		list.listing = &listing{seen: set[string]{}}
	}
	// One port may be why the page failed. By their ids, the others can be fetched without it.
	call, query := rpc.GetDevicesOnHost, rpc.PortQuery{Marker: list.listing.marker, OnlyIDs: list.failures > 0}
	switch list.Kind {
	case rpc.KindNetworkPorts:
		call, query.NetworkID = rpc.GetPortsBySubnet, list.ID
	case rpc.KindGroupMembers:
		call, query.SecurityGroupID = rpc.GetSecurityGroupMembers, list.ID
	}
	return func(ctx context.Context) (keep, error) {
		page, err := call.Do(ctx, f.config.Bus, query)
		return func([]*job) error {
			f.keepPage(list, page, c.overtaken)
			return nil
		}, err
	}
}

func (f *Fetcher) keepPage(list *job, page rpc.PortPage, overtaken set[string]) {
	askFor := func(id string) {
		j := f.mark(interest{Kind: rpc.KindPort, ID: id}, list.since)
		j.awaited = j.awaited || list.awaited
	}
	for _, id := range page.IDs {
		list.listing.seen.add(id)
		askFor(id)
	}
	for _, port := range page.Ports {
		list.listing.seen.add(port.ID)
		ref := rpc.Ref{Kind: rpc.KindPort, ID: port.ID}
		// Of two calls that overlap, either may have read the newer version.
		if j := f.backlog.jobs[ref]; !overtaken.has(port.ID) && (j == nil || j.call == nil) {
			f.store(ref, &port)
		} else if !reflect.DeepEqual(f.cache.objects[ref], &port) {
			askFor(port.ID)
		}
	}
	if list.listing.marker = page.Next; page.Next != "" {
		return
	}
	// A port that the pages missed may be gone, or newer than they are.
	for id := range f.cache.listed[list.interest] {
		if !list.listing.seen.has(id) {
			askFor(id)
		}
	}
	list.listing = nil
}

func (f *Fetcher) fetchScheduled(resource *rpc.Resource) step {
	return func(ctx context.Context) (keep, error) {
		ids, err := resource.Scheduled.Do(ctx, f.config.Bus, rpc.None{})
		return func([]*job) error {
			if !slices.Equal(ids, f.cache.scheduled[resource.Kind]) {
				f.cache.scheduled[resource.Kind], f.cache.walkDue = ids, true
			}
			return nil
		}, err
	}
}

// register gives the server this host's endpoint, and has it allot the host's MAC.
func (f *Fetcher) register(ctx context.Context) (keep, error) {
	endpoint := f.config.Endpoint()
	reply, err := rpc.TunnelSync.Do(ctx, f.config.Bus, endpoint)
	if _, refused := errors.AsType[*rpc.RefusedError](err); refused && endpoint.TunnelType != "" {
		return nil, errors.Join(f.checkTunnelType(ctx, endpoint), err)
	} else if err != nil {
		return nil, err
	}
	hasMAC := func(host model.Host) bool { return host.Name == f.config.Host && host.MAC != model.MAC{} }
	if !slices.ContainsFunc(reply.Tunnels, hasMAC) {
		_, err = rpc.GetDVRMACAddressByHost.Do(ctx, f.config.Bus, rpc.None{})
	}
	return func(jobs []*job) error {
		f.tunnelType = reply.TunnelType
		f.mark(allHosts, jobs[0].since)
		return nil
	}, err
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

func (f *Fetcher) fetchHosts(ctx context.Context) (keep, error) {
	hosts, err := rpc.GetDVRMACAddressList.Do(ctx, f.config.Bus, rpc.None{})
	return func([]*job) error { return f.keepHosts(hosts) }, err
}

func (f *Fetcher) keepHosts(hosts []model.Host) error {
	listed := set[string]{}
	for _, host := range hosts {
		listed.add(host.Name)
	}
	if !listed.has(f.config.Host) {
		f.refresh(registration)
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
