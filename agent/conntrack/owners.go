package conntrack

import (
	"maps"

	"neutrino/agent/tables"
	"neutrino/loader"
)

// owners remembers what the maps say of the ports and listeners that have flows.
type owners struct {
	tables    loader.Tables
	timeouts  loader.Timeouts
	floodLink int
	// generation is that of the last reading.
	generation uint32
	// absent has the ports that this sweep has looked for in vain.
	absent map[uint32]bool
	ports  map[uint32]device
	// replugged has, for a port with another device than before, the last generation that certainly had the old one.
	replugged map[uint32]uint32
	services  map[serviceKey]served
	// moved says when a member's place changed, until no report can be as old.
	moved map[uint32]doubt
}

// served is a listener, and where one of its members is.
type served struct {
	loader.Service
	place loader.Place
	// relayed means that other hosts than that one may have its connections.
	relayed bool
}

type device struct {
	ifindex int
	mac     loader.MAC
}

// serviceKey is a listener as its clients call it, with one member.
type serviceKey struct {
	frontend loader.AddressKey
	port     uint16
	protocol uint8
	member   uint32
}

func newOwners(tables loader.Tables) owners {
	return owners{tables: tables, absent: map[uint32]bool{}, replugged: map[uint32]uint32{}, services: map[serviceKey]served{}, moved: map[uint32]doubt{}}
}

// refresh reports whether something has changed that can end flows.
func (o *owners) refresh(generation uint32) (changed bool, err error) {
	var settings loader.Settings
	if o.tables.Lookup(tables.Settings.Name, uint32(0), &settings); settings.Timeouts == (loader.Timeouts{}) {
		settings.Timeouts = loader.DefaultTimeouts
	}
	changed, o.timeouts, o.floodLink = settings.Timeouts != o.timeouts, settings.Timeouts, int(settings.TrunkIfindex)
	if generation == o.generation && o.ports != nil {
		return changed, nil
	}
	before := o.ports
	err = o.readPorts()
	for number, old := range before {
		if o.ports[number].ifindex != old.ifindex {
			o.replugged[number], changed = o.generation, true
		}
	}
	for key, old := range o.services {
		now := o.readService(key)
		changed = changed || now.Listener != old.Listener || now.IdleSeconds != old.IdleSeconds || now.OpeningSeconds != old.OpeningSeconds
		if now.place.Host != old.place.Host || now.place.Ifindex != old.place.Ifindex {
			o.moved[key.member], changed = newDoubt(), true
		}
		o.services[key] = now
	}
	if changed {
		clear(o.services) // The sweep of the whole table reads those that are still in use.
	}
	o.generation = generation
	return changed, err
}

func (o *owners) readPorts() error {
	ports, err := tables.Ports.In(o.tables).All()
	if err != nil {
		return err
	}
	o.ports = map[uint32]device{}
	for ifindex, port := range ports {
		o.ports[port.Number] = device{int(ifindex), port.Mac}
	}
	return nil
}

func (o *owners) swept() {
	clear(o.absent)
	clear(o.replugged)
	maps.DeleteFunc(o.moved, func(_ uint32, at doubt) bool { return loader.Now()-at.second > leaseSeconds })
}

// readService returns zero unless the member still serves the listener.
func (o *owners) readService(key serviceKey) (service served) {
	var frontend loader.Address
	var member loader.Member
	if o.tables.Lookup(tables.Addresses.Name, &key.frontend, &frontend) && o.tables.Lookup(tables.Members.Name, &key.member, &member) {
		o.tables.Lookup(tables.Services.Name, &loader.ServiceKey{Vni: frontend.Inside.Vni, Address: frontend.Inside.Ip, Port: key.port, Protocol: key.protocol}, &service.Service)
	}
	if service.Pool != member.Pool {
		return served{}
	}
	service.place, service.relayed = member.Place, member.Relayed
	return service
}

// of returns the flow's listener, if it has one, and whether its port and listener are still there.
func (o *owners) of(flow *loader.Flow) (service served, owned bool) {
	if flow.IsBalanced() || flow.Translation == loader.TranslationChoice {
		key := serviceKey{loader.AddressKey{Vni: flow.Vni, Ip: flow.Wire.Local}, flow.Wire.LocalPort, flow.Protocol, flow.Member}
		// Adding a listener or a port raises no generation.
		if service = o.services[key]; service.Listener == 0 {
			service = o.readService(key)
		}
		if service.Listener == 0 {
			return service, false
		}
		if o.services[key] = service; flow.Translation == loader.TranslationChoice {
			return service, service.Listener == flow.Owner
		}
	}
	if last, replugged := o.replugged[flow.Owner]; replugged && int32(flow.Generation-last) <= 0 {
		return service, false
	}
	if o.ports[flow.Owner] == (device{}) && !o.absent[flow.Owner] && o.readPorts() == nil {
		o.absent[flow.Owner] = o.ports[flow.Owner] == device{}
	}
	return service, !o.absent[flow.Owner]
}

// Moving says that a port is about to leave or arrive. For a moment its flows do not end for lack of it, and no host is told of those that go.
func (s *Sweeper) Moving(port uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.movedAt[port] = loader.Now()
}

func (s *Sweeper) isMoving(port uint32) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, moving := s.movedAt[port]
	return moving
}
