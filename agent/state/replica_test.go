package state

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

func TestAViewRemembersWhatWasMissing(t *testing.T) {
	replica, view := NewReplica("h1"), &View{}
	replica.Ports.Get(view, "p")
	replica.Ports.Set("p", &model.Port{ID: "p"})
	if reads, changes := view.Reads(), replica.TakeChanges(); len(reads) != 1 || !slices.Equal(reads, changes) {
		t.Errorf("the view read %v, and %v changed", reads, changes)
	}
	replica.Ports.Set("p", &model.Port{ID: "p"})
	if changes := replica.TakeChanges(); len(changes) > 0 {
		t.Errorf("an equal port changed %v", changes)
	}
}

func TestAGroupsNumberDoesNotDependOnItsRules(t *testing.T) {
	replica, view := NewReplica("h1"), &View{}
	if number := replica.GroupNumber(view, "g"); number != 0 {
		t.Errorf("a missing group has number %d", number)
	}
	disturbs := func(group *model.SecurityGroup) bool {
		replica.Groups.Set("g", group)
		return slices.ContainsFunc(replica.TakeChanges(), func(change Ref) bool { return slices.Contains(view.Reads(), change) })
	}
	arrival := disturbs(&model.SecurityGroup{ID: "g", Number: 7})
	rule := disturbs(&model.SecurityGroup{ID: "g", Number: 7, Rules: []model.SecurityGroupRule{{}}})
	if number := replica.GroupNumber(nil, "g"); !arrival || rule || number != 7 {
		t.Errorf("its arrival disturbs: %t, a rule disturbs: %t, and its number is %d", arrival, rule, number)
	}
}

func TestAnIndexChangesExactlyWhenItsSetDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		replica, ports := NewReplica("h1"), map[string]*model.Port{}
		networks := []string{"n1", "n2"}
		hostsOf := func(network string) []string {
			hosts := map[string]bool{}
			for _, port := range ports {
				if port != nil && port.NetworkID == network && port.Host != "" {
					hosts[port.Host] = true
				}
			}
			return slices.Sorted(maps.Keys(hosts))
		}
		t.Repeat(map[string]func(*rapid.T){"set": func(t *rapid.T) {
			before := [][]string{hostsOf(networks[0]), hostsOf(networks[1])}
			id := rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(t, "port")
			if ports[id] = nil; rapid.Bool().Draw(t, "exists") {
				ports[id] = &model.Port{
					ID: id, NetworkID: rapid.SampledFrom(networks).Draw(t, "network"), Host: rapid.SampledFrom([]string{"", "h1", "h2"}).Draw(t, "host"),
				}
			}
			replica.Ports.Set(id, ports[id])
			changes := replica.TakeChanges()
			for i, network := range networks {
				view := &View{}
				got, want := replica.NetworkHosts.Get(view, network), hostsOf(network)
				key := view.Reads()[0]
				if !slices.Equal(got, want) || slices.Contains(changes, key) == slices.Equal(before[i], want) || replica.IsObject(key) {
					t.Fatalf("%s went from %v to %v, not %v, with changes %v", network, before[i], got, want, changes)
				}
			}
			if ref := (Ref{Kind: rpc.KindPort, ID: id}); replica.Has(ref) != (ports[id] != nil) || slices.Contains(replica.Objects(), ref) != replica.Has(ref) {
				t.Fatalf("the replica holds %v", replica.Objects())
			}
		}})
	})
}

func TestPlace(t *testing.T) {
	replica := NewReplica("h1")
	replica.Hosts.Set("h2", &model.Host{Name: "h2", Number: 2})
	replica.Networks.Replace(map[string]model.Network{"up": {VNI: 5, AdminStateUp: true}, "down": {VNI: 6}})
	replica.Devices.Set("plugged", &Device{Ifindex: 9})
	for name, test := range map[string]struct {
		port    model.Port
		ifindex uint32
		host    uint16
	}{
		"here":             {port: model.Port{ID: "plugged", Host: "h1", NetworkID: "up", AdminStateUp: true}, ifindex: 9},
		"bound elsewhere":  {port: model.Port{ID: "plugged", Host: "h2", NetworkID: "up", AdminStateUp: true}, host: 2},
		"not plugged":      {port: model.Port{Host: "h1", NetworkID: "up", AdminStateUp: true}},
		"unbound":          {port: model.Port{ID: "plugged", NetworkID: "up", AdminStateUp: true}},
		"unknown host":     {port: model.Port{Host: "h3", NetworkID: "up", AdminStateUp: true}},
		"disabled":         {port: model.Port{Host: "h2", NetworkID: "up"}},
		"disabled network": {port: model.Port{Host: "h2", NetworkID: "down", AdminStateUp: true}},
	} {
		place, ok := replica.Place(nil, &test.port)
		if place.Ifindex != test.ifindex || place.Host != test.host || ok != (test.ifindex != 0 || test.host != 0) {
			t.Errorf("%s: the place is %+v, %t", name, place, ok)
		}
	}
}
