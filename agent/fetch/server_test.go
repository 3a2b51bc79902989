package fetch

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"neutrino/agent/worker"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

const (
	logInterval = 2 * time.Second
	pageSize    = 3
	callTimeout = 20 * time.Second
)

// server is a Bus that answers from a map, so that a test decides which casts arrive, and when.
// test/sim runs the fetcher against the real server.
type server struct {
	mu              sync.Mutex
	objects         map[rpc.Ref]any
	log             []rpc.Change
	sequence, floor int64
	listeners       map[rpc.Scope]func(rpc.Change)
	calls           map[string]int
	losing          bool
	faults          map[string]fault
	// away fails every call.
	away error
}

// fault is what an object does to each reply that holds it.
type fault struct {
	delay  time.Duration
	refuse bool
}

var noFault fault

func (s *server) spoil(with fault, ids ...string) {
	s.edit(func() {
		for _, id := range ids {
			s.faults[id] = with
		}
	})
}

// host is a Fetcher for h1, with all that it has delivered.
type host struct {
	*Fetcher
	t  *testing.T
	mu sync.Mutex
	delivered
}

type delivered struct {
	held  Objects
	last  Update
	syncs int
}

// run has a clock that moves only while everything waits.
func run(t *testing.T, test func(*server, *host)) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{objects: map[rpc.Ref]any{}, listeners: map[rpc.Scope]func(rpc.Change){}, calls: map[string]int{}, faults: map[string]fault{}}
		h := &host{t: t}
		h.Fetcher = New(Config{
			Host: "h1", Bus: s, Endpoint: func() rpc.Endpoint { return rpc.Endpoint{} }, LogInterval: logInterval, SyncInterval: time.Hour,
			Deliver: h.deliver, AgentUpdated: func() {}, Log: slog.New(slog.DiscardHandler),
			Recall: func() (Objects, error) { return Objects{}, nil },
		})
		test(s, h)
	})
}

func (h *host) start() {
	go func() {
		if err := h.Run(h.t.Context()); err != nil {
			h.t.Error(err)
		}
	}()
	synctest.Wait()
}

func (h *host) deliver(update Update) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.held.Apply(update.Objects)
	if h.last = update; update.Sync != nil && !update.Sync.Partial {
		h.syncs++
	}
}

// seen waits until the fetcher has no more to do.
func (h *host) seen() delivered {
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	seen := h.delivered
	seen.held.ByRef = maps.Clone(seen.held.ByRef)
	return seen
}

func (h *host) object(kind rpc.Kind, id string) any {
	return h.seen().held.ByRef[rpc.Ref{Kind: kind, ID: id}]
}

func (h *host) holds(want ...string) {
	h.t.Helper()
	var got []string
	for ref := range h.seen().held.ByRef {
		got = append(got, ref.ID)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		h.t.Errorf("it holds %v, not %v", got, want)
	}
}

func port(id, network, host string, groups ...string) *model.Port {
	return &model.Port{ID: id, NetworkID: network, Host: host, SecurityGroupIDs: groups}
}

func groupNaming(id, remote string) *model.SecurityGroup {
	return &model.SecurityGroup{ID: id, Rules: []model.SecurityGroupRule{{RemoteGroupID: remote}}}
}

func refOf(object any) rpc.Ref {
	value := reflect.ValueOf(object).Elem()
	i := slices.IndexFunc(rpc.Resources, func(r *rpc.Resource) bool { return r.Type == value.Type() })
	return rpc.Ref{Kind: rpc.Resources[i].Kind, ID: value.FieldByName("ID").String()}
}

func (s *server) edit(work func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	work()
}

func (s *server) loseCasts(lose bool) { s.edit(func() { s.losing = lose }) }

func (s *server) subscribed() (scopes []rpc.Scope) {
	s.edit(func() { scopes = slices.Sorted(maps.Keys(s.listeners)) })
	return scopes
}

// put stores objects, and tells nobody.
func (s *server) put(objects ...any) {
	s.edit(func() {
		for _, object := range objects {
			s.objects[refOf(object)] = object
		}
	})
}

func (s *server) change(object any, verb rpc.Cast, scope rpc.Scope) {
	s.put(object)
	change := rpc.Change{Scope: scope, Verb: verb, ID: refOf(object).ID}
	s.edit(func() {
		s.sequence++
		change.Sequence = s.sequence
		s.log = append(s.log, change)
	})
	s.cast(change)
}

// commitVerdicts is one transaction. It returns the casts, unsent.
func (s *server) commitVerdicts(id string, members []model.Member, verdicts []rpc.Verdict) (casts []rpc.Change) {
	s.edit(func() {
		s.sequence++
		for _, verdict := range verdicts {
			members[slices.IndexFunc(members, func(m model.Member) bool { return m.ID == verdict.MemberID })].Health = verdict.Health
			change := rpc.Change{Sequence: s.sequence, Scope: rpc.ObjectScope(id), Verb: rpc.UpdateMember, ID: id}
			s.log = append(s.log, change)
			change.Verdict = verdict
			casts = append(casts, change)
		}
	})
	return casts
}

func (s *server) cast(change rpc.Change) {
	s.edit(func() {
		if hear := s.listeners[change.Scope]; hear != nil && !s.losing {
			hear(change)
		}
	})
	synctest.Wait()
}

// count returns how many calls of a verb, or of any if it is empty, the work leads to.
func (s *server) count(verb string, work func()) (calls int) {
	s.edit(func() { s.calls[verb] = 0 })
	work()
	synctest.Wait()
	s.edit(func() { calls = s.calls[verb] })
	return calls
}

func (s *server) Subscribe(scope rpc.Scope, heard func(rpc.Change)) (cancel func(), err error) {
	s.edit(func() { s.listeners[scope] = heard })
	return func() { s.edit(func() { delete(s.listeners, scope) }) }, nil
}

// request has the fields of every call's.
type request struct {
	rpc.IDs
	rpc.PortQuery
	rpc.ChangesRequest
	TunnelType model.TunnelType `json:"tunnel_type"`
	Versions   []string         `json:"resource_versions"`
}

func (s *server) Request(ctx context.Context, _ rpc.Topic, verb string, body []byte) ([]byte, rpc.Origin, error) {
	reply, origin, err := s.serve(verb, body)
	var delay time.Duration
	s.edit(func() {
		for id, fault := range s.faults {
			if bytes.Contains(reply, []byte(`{"id":"`+id+`"`)) || bytes.Contains(reply, []byte(`{"port_id":"`+id+`"`)) {
				if delay += fault.delay; fault.refuse || delay > callTimeout {
					err = errors.New("it is too large")
				}
			}
		}
	})
	if delay > 0 {
		worker.Sleep(ctx, min(delay, callTimeout), nil)
	}
	return reply, origin, err
}

func (s *server) serve(verb string, body []byte) (encoded []byte, _ rpc.Origin, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls[""]++; s.away != nil {
		return nil, rpc.Origin{}, s.away
	}
	var asked request
	if err := json.Unmarshal(body, &asked); err != nil {
		return nil, rpc.Origin{}, err
	}
	if s.calls[verb]++; asked.TunnelType != "" && asked.TunnelType != model.TunnelVXLAN {
		return nil, rpc.Origin{}, &rpc.RefusedError{}
	}
	reply := s.answer(verb, asked)
	if asked.Versions != nil {
		reply = map[string]any{"resource_version": asked.Versions[len(asked.Versions)-1], "reply": reply}
	}
	encoded, err = json.Marshal(reply)
	return encoded, rpc.Origin{}, err
}

func (s *server) answer(verb string, asked request) any {
	hosts := []model.Host{{Name: "h1", MAC: model.MAC{2}}}
	switch verb {
	case rpc.GetChanges.Verb:
		reply := rpc.ChangesReply{Cursor: s.sequence, Lost: asked.After >= 0 && asked.After < s.floor}
		for _, change := range s.log {
			if asked.After >= 0 && change.Sequence > asked.After && slices.Contains(asked.Scopes, change.Scope) {
				reply.Changes = append(reply.Changes, change)
			}
		}
		return reply
	case rpc.TunnelSync.Verb:
		return rpc.TunnelsReply{TunnelType: model.TunnelVXLAN, Tunnels: hosts}
	case rpc.GetDVRMACAddressList.Verb:
		return hosts
	case rpc.GetRouterIDs.Verb:
		return idsWhere(s, func(r *model.Router) bool { return slices.Contains(r.GatewayHosts, "h1") })
	case rpc.GetReadyDevices.Verb:
		return idsWhere(s, func(b *model.LoadBalancer) bool { return slices.Contains(b.Hosts, "h1") })
	case rpc.GetDevicesOnHost.Verb:
		return s.page(asked.PortQuery, func(p *model.Port) bool { return p.Host == "h1" })
	case rpc.GetPortsBySubnet.Verb:
		return s.page(asked.PortQuery, func(p *model.Port) bool { return p.NetworkID == asked.NetworkID })
	case rpc.GetSecurityGroupMembers.Verb:
		return s.page(asked.PortQuery, func(p *model.Port) bool { return slices.Contains(p.SecurityGroupIDs, asked.SecurityGroupID) })
	}
	if len(asked.IDs.IDs) == 0 {
		panic(fmt.Sprintf("the call %s is unknown", verb))
	}
	var found []any
	for ref, object := range s.objects {
		if slices.Contains(asked.IDs.IDs, ref.ID) {
			found = append(found, object)
		}
	}
	return found
}

func idsWhere[T any](s *server, matches func(*T) bool) (ids []string) {
	for ref, object := range s.objects {
		if typed, ok := object.(*T); ok && matches(typed) {
			ids = append(ids, ref.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

func (s *server) page(query rpc.PortQuery, matches func(*model.Port) bool) (page rpc.PortPage) {
	for _, id := range idsWhere(s, matches) {
		if id > query.Marker && len(page.Ports) < pageSize {
			if page.Ports = append(page.Ports, *s.objects[rpc.Ref{Kind: rpc.KindPort, ID: id}].(*model.Port)); len(page.Ports) == pageSize {
				page.Next = id
			}
		}
	}
	if query.OnlyIDs {
		for _, port := range page.Ports {
			page.IDs = append(page.IDs, port.ID)
		}
		page.Ports = nil
	}
	return page
}
