package gateway

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"neutrino/loader"
)

// Status is what a host believes about gateways.
type Status struct {
	// Standings has this host first, and then the peers that it probes.
	Standings []HostStanding `json:"standings"`
	// Addresses are those that this host announces, stands by for or sends through.
	Addresses []AddressStatus `json:"addresses"`
}

// HostStanding is a host's fitness to announce on a physical network.
type HostStanding struct {
	Host            string `json:"host"`
	PhysicalNetwork string `json:"physical_network"`
	// Standing is fit, alone, waiting, impaired, listening, unlinked or silent.
	Standing     string `json:"standing"`
	AgentStopped bool   `json:"agent_stopped,omitempty"`
}

// AddressStatus says which host announces an address.
type AddressStatus struct {
	Address netip.Addr `json:"address"`
	VNI     uint32     `json:"vni"`
	// Kind is router, floating_ip or vip.
	Kind   string `json:"kind"`
	Holder string `json:"holder"`
	// Announced means by this host.
	Announced bool `json:"announced"`
	// Hosts are the candidates, in order of preference.
	Hosts []string `json:"hosts"`
}

var kindNames = map[loader.AddressKind]string{loader.AddressRouter: "router", loader.AddressFloating: "floating_ip", loader.AddressVIP: "vip"}

// Status may be called from any goroutine. It is empty until the first Configure.
func (w *Watcher) Status() Status {
	status := Status{Standings: w.standings(), Addresses: []AddressStatus{}}
	fabric := w.latest.Load()
	if fabric == nil {
		return status
	}
	defer w.election.lock()()
	for _, t := range w.election.terms {
		var hosts []string
		for _, host := range append([]uint16{t.Home}, t.Hosts...) {
			if name := fabric.Hosts[host].Name; name != "" && !slices.Contains(hosts, name) {
				hosts = append(hosts, name)
			}
		}
		for _, address := range t.Addresses {
			status.Addresses = append(status.Addresses, AddressStatus{address.Ip.Addr(), address.Vni, kindNames[t.Kind], fabric.Hosts[t.Holder].Name, t.Announce, hosts})
		}
	}
	slices.SortFunc(status.Addresses, func(a, b AddressStatus) int { return cmp.Or(cmp.Compare(a.VNI, b.VNI), a.Address.Compare(b.Address)) })
	return status
}

func (w *Watcher) standings() []HostStanding {
	own, peers := []HostStanding{}, []HostStanding{}
	fabric, shown := w.latest.Load(), w.shown.Load()
	if shown == nil {
		return own
	}
	for name := range fabric.Uplinks {
		own = append(own, HostStanding{fabric.Self.Name, name, shown.standing(LinkOf(name)).String(), false})
	}
	for who, believed := range shown.peers {
		if name := fabric.physicalNetwork(who); name != "" {
			peers = append(peers, HostStanding{fabric.Hosts[who.host].Name, name, believed.standing.String(), !believed.stopped.IsZero()})
		}
	}
	byName := func(a, b HostStanding) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.PhysicalNetwork, b.PhysicalNetwork))
	}
	slices.SortFunc(own, byName)
	slices.SortFunc(peers, byName)
	return append(own, peers...)
}

// physicalNetwork is empty for a witness.
func (f *Fabric) physicalNetwork(who peer) string {
	for _, name := range f.Hosts[who.host].PhysicalNetworks {
		if LinkOf(name) == who.link {
			return name
		}
	}
	return ""
}

// publish logs what has changed, and leaves it for Status and in peer_standings.
func (w *Watcher) publish(before, next outlook) (err error) {
	w.shown.Store(&next)
	for link, own := range w.links {
		if was, known := before.own[link]; was != own.standing && (known || own.standing != loader.StandingFit) {
			w.Log.Info("this host's standing as a gateway has changed", "physical_network", own.name, "standing", own.standing)
		}
	}
	for who, believed := range next.peers {
		was, known := before.peers[who]
		if known && was == believed {
			continue
		}
		if name := w.fabric.physicalNetwork(who); name != "" && (known || believed != belief{standing: loader.StandingFit}) {
			w.Log.Info("a peer's standing as a gateway has changed", "peer", w.fabric.Hosts[who.host].Name, "physical_network", name,
				"standing", believed.standing, "agent_stopped", !believed.stopped.IsZero())
		}
		entry := loader.PeerStanding{Standing: believed.standing, AgentStopped: !believed.stopped.IsZero()}
		err = errors.Join(err, w.liveness.Peers.Put(loader.PeerKey{Link: who.link, Host: who.host}, entry))
	}
	for who := range before.peers {
		if _, watched := next.peers[who]; !watched {
			err = errors.Join(err, w.liveness.Peers.Delete(loader.PeerKey{Link: who.link, Host: who.host}))
		}
	}
	return err
}

var (
	announcedMetric = prometheus.NewDesc("neutrino_gateway_announced_addresses", "Addresses that this host announces on physical networks.", nil, nil)
	takeoversMetric = prometheus.NewDesc("neutrino_gateway_takeovers_total", "Router ports, VIPs and floating IPs that this host has taken from another.", nil, nil)
	unfitMetric     = prometheus.NewDesc("neutrino_gateway_unfit_links", "Physical networks on which this host is not fit to be a gateway.", nil, nil)
	peersMetric     = prometheus.NewDesc("neutrino_gateway_peers", "Probed peers, once for each physical network, by their standing.", []string{"standing"}, nil)
	copiedMetric    = prometheus.NewDesc("neutrino_gateway_copied_choices_total", "Changes to member choices that were copied from other hosts.", nil, nil)
	failuresMetric  = prometheus.NewDesc("neutrino_gateway_copy_failures_total", "Failed attempts to copy member choices from another host.", nil, nil)
)

// Describe implements prometheus.Collector.
func (w *Watcher) Describe(descriptions chan<- *prometheus.Desc) {
	prometheus.DescribeByCollect(w, descriptions)
}

// Collect implements prometheus.Collector.
func (w *Watcher) Collect(metrics chan<- prometheus.Metric) {
	var announced, unfit float64
	peers := map[string]float64{}
	if fabric := w.latest.Load(); fabric != nil {
		for _, host := range w.standings() {
			if host.Host != fabric.Self.Name {
				peers[host.Standing]++
			} else if host.Standing != loader.StandingFit.String() {
				unfit++
			}
		}
		unlock := w.election.lock()
		for _, t := range w.election.terms {
			if t.Announce {
				announced += float64(len(t.Addresses))
			}
		}
		unlock()
	}
	metrics <- prometheus.MustNewConstMetric(announcedMetric, prometheus.GaugeValue, announced)
	metrics <- prometheus.MustNewConstMetric(unfitMetric, prometheus.GaugeValue, unfit)
	metrics <- prometheus.MustNewConstMetric(takeoversMetric, prometheus.CounterValue, float64(w.takeovers.Load()))
	metrics <- prometheus.MustNewConstMetric(copiedMetric, prometheus.CounterValue, float64(w.copier.copied.Load()))
	metrics <- prometheus.MustNewConstMetric(failuresMetric, prometheus.CounterValue, float64(w.copier.failures.Load()))
	for standing := range loader.StandingFit + 1 {
		metrics <- prometheus.MustNewConstMetric(peersMetric, prometheus.GaugeValue, peers[standing.String()], standing.String())
	}
}
