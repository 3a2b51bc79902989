package apply

import (
	"slices"

	"neutrino/loader"
)

// Estate tells the entries that an earlier agent wrote for an object, when the object has no plan to list them.
type Estate struct {
	// Numbers are of the object and its parts, and RuleOwners of its groups of rules.
	Numbers, RuleOwners []uint32
	// VNI is set for a network, and Host for the host's own settings.
	VNI  uint32
	Host bool
	// Devices are the ifindexes whose legs it owns.
	Devices     []uint32
	Endpoints   []loader.EndpointKey
	Addresses   []loader.AddressKey
	Memberships []loader.PrefixKey
	// Lessee is the number of the port whose SNAT blocks it owns, and LesseeAt its MAC.
	Lessee   uint32
	LesseeAt loader.EndpointKey
}

// Inherit gives each named object the entries of its estate that no object wants, as if it had
// Set them. Call it between Reload and Flush, which would otherwise delete them.
func (a *Applier) Inherit(estates map[string]*Estate) {
	heirs := map[*owner]*Estate{}
	for name, estate := range estates {
		if a.owners[name] == nil {
			a.owners[name] = &owner{name: name}
		}
		heirs[a.owners[name]] = estate
	}
	// Backwards, so that an entry is met before those that it points at.
	for _, table := range slices.Backward(a.tables) {
		table.bequeath(heirs)
	}
}

func (t *tracked[K, V]) bequeath(heirs map[*owner]*Estate) {
	for key, value := range t.actual {
		if len(t.claims[key]) > 0 {
			continue
		}
		for heir, estate := range heirs {
			if estate.holds(t.table.Name(), key, value) {
				estate.follow(key, value)
				t.claims[key] = append(t.claims[key], claim[V]{owner: heir, value: value})
				t.keys[heir] = append(t.keys[heir], key)
			}
		}
	}
}

func (e *Estate) holds(table string, key, value any) bool {
	numbered := func(number uint32) bool { return slices.Contains(e.Numbers, number) }
	switch value := value.(type) {
	case loader.Settings:
		return e.Host
	case loader.Segment:
		return value.Vni == e.VNI && (e.VNI != 0 || e.Host)
	case loader.Network:
		return numbered(value.Number)
	case loader.FloodList:
		return key == e.VNI
	case loader.Port:
		return numbered(value.Number)
	case loader.Endpoint:
		return slices.Contains(e.Endpoints, key.(loader.EndpointKey)) || value.Kind == loader.EndpointRouter && numbered(value.Router)
	case loader.Address:
		return numbered(value.Number) || value.Kind == loader.AddressRouter && numbered(value.Router) ||
			value.Kind == loader.AddressShared && slices.Contains(e.Addresses, key.(loader.AddressKey))
	case loader.FloatingIP:
		return numbered(value.Number)
	case loader.Place:
		return e.Lessee != 0 && e.LesseeAt == loader.EndpointKey{Vni: value.Vni, Mac: value.Mac}
	case loader.Service:
		return numbered(value.Listener)
	case loader.Member:
		return numbered(value.Pool)
	}
	switch key := key.(type) {
	case loader.CounterKey:
		return numbered(key.Object)
	case loader.PrefixKey:
		return numbered(key.Table) || slices.Contains(e.Memberships, key)
	case loader.SourceKey:
		return numbered(key.Port)
	case loader.RuleSetKey:
		return slices.Contains(e.RuleOwners, key.Owner)
	case loader.RuleKey:
		return slices.Contains(e.RuleOwners, key.Owner)
	case loader.MatchKey:
		return slices.Contains(e.RuleOwners, key.Owner)
	case loader.SNATLeaseKey:
		return key.Port == e.Lessee
	case loader.PortMembersKey:
		return numbered(key.Pool)
	case loader.ScheduleKey:
		return numbered(key.Pool)
	case uint32:
		return table == "tallies" && numbered(key) || table == "local_vlans" && value == e.VNI ||
			table == "legs" && slices.Contains(e.Devices, value.(uint32))
	}
	return false
}

// follow adds the parts that an entry points at, which the object itself may no longer name.
func (e *Estate) follow(key, value any) {
	add := func(list *[]uint32, number uint32) {
		if number != 0 && !slices.Contains(*list, number) {
			*list = append(*list, number)
		}
	}
	switch value := value.(type) {
	case loader.Service:
		add(&e.Numbers, value.Pool)
	case loader.Member:
		add(&e.Numbers, key.(uint32))
	case loader.Route:
		add(&e.RuleOwners, value.Firewall)
	case loader.Port:
		for _, group := range value.Groups {
			add(&e.RuleOwners, group)
		}
	}
}
