//go:build root && long

package chaos

import (
	"errors"
	"fmt"
	"slices"

	"neutrino/test/lab"
)

// fault is something that goes wrong for a while.
type fault struct {
	name       string
	start, end func() error
	stopsAPI   bool
	// hindersTakeover means that another fault's gateways may find no host to move to.
	hindersTakeover bool
	// needsWitness means that hosts can tell whose fault it is only if it is the only one.
	needsWitness bool
	// severs says what the fault may do to a stream. With none, no stream may lose a packet.
	severs func(route) harm
}

// deck returns every kind of fault in a random order. Each chooses its victim when it is drawn.
func (r *run) deck(killing bool) []func() fault {
	deck := []func() fault{r.killSwitch, r.cutHost, r.partHosts, r.partFromServer, r.silenceLink, r.loseOneWay, r.loseTunnelPort}
	if killing {
		deck = append(deck, r.killAgent, r.resizeMaps, r.killServer, r.vanishServer)
	}
	r.dice.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck
}

func (r *run) anyHost(except *lab.Node) *lab.Node {
	return pick(r.dice, slices.DeleteFunc(r.lab.Hosts(), func(host *lab.Node) bool { return except != nil && host.Name == except.Name })...)
}

// kill does not wait for the unit to be ready again, since another fault may be in its way.
func (r *run) kill(unit string) fault {
	return fault{
		name:  "kill " + unit,
		start: func() error { return r.lab.Kill(unit) },
		end:   func() error { return r.lab.Launch(r.t.Context(), unit) },
	}
}

func (r *run) killAgent() fault {
	f := r.kill(r.anyHost(r.survivor).Name + "/agent")
	f.hindersTakeover = true
	return f
}

// resizeMaps has an agent come back with other sizes, so that it migrates its flows and swaps its programs.
func (r *run) resizeMaps() fault {
	host, size := r.anyHost(r.survivor).Name, 4096+1024*r.dice.IntN(16)
	f := r.kill(host + "/agent")
	f.name, f.hindersTakeover = "resize the maps of "+host, true
	f.start = func() error {
		r.lab.Options.HostFlags[host] = []string{"--map-size", fmt.Sprint("flows=", size), "--map-size", fmt.Sprint("recent_flows=", size)}
		return r.lab.Stop(host + "/agent")
	}
	return f
}

func (r *run) killSwitch() fault { return r.kill(r.anyHost(nil).Name + "/ovs") }

func (r *run) killServer() fault {
	f := r.kill("server")
	f.stopsAPI, f.end = true, func() error { return r.lab.Start(r.t.Context(), "server") }
	return f
}

func (r *run) cutHost() fault {
	host := r.anyHost(nil).Name
	return fault{
		name:  "cut " + host,
		start: func() error { return r.lab.Cut(host) },
		end:   func() error { return r.lab.Mend(host) },
		severs: func(way route) harm {
			switch {
			case slices.Contains(way.hosts, host):
				return stalled
			case way.byGateway:
				return interrupted
			}
			return unharmed
		},
	}
}

func (r *run) part(a, b *lab.Node) fault {
	return fault{
		name:  fmt.Sprintf("part %s from %s", a.Name, b.Name),
		start: func() error { return r.lab.Partition(a, b) },
		end:   func() error { return r.lab.Rejoin(a, b) },
	}
}

func (r *run) partFromServer() fault { return r.part(r.anyHost(nil), r.lab.Server()) }

func (r *run) partHosts() fault {
	a := r.anyHost(nil)
	b := r.anyHost(a)
	f := r.part(a, b)
	f.hindersTakeover = true
	f.severs = func(way route) harm {
		if way.byGateway || slices.Contains(way.hosts, a.Name) && slices.Contains(way.hosts, b.Name) {
			return stalled
		}
		return unharmed
	}
	return f
}

func (r *run) lose(name string, matches ...string) fault {
	var mend func() error
	return fault{name: name, end: func() error { return mend() }, start: func() (err error) {
		mend, err = r.lab.Lose(r.t.Context(), matches...)
		return err
	}}
}

// vanishServer has it die with no word, so that its connections stay open.
func (r *run) vanishServer() fault {
	server := r.lab.Server()
	silence, death := r.lose("", server.From("eth0"), server.To("eth0")), r.killServer()
	return fault{
		name: "the server vanishes", stopsAPI: true,
		start: func() error { return errors.Join(silence.start(), death.start()) },
		end:   func() error { return errors.Join(silence.end(), death.end()) },
	}
}

// loseOn is a fault of one of the host's links.
func (r *run) loseOn(host *lab.Node, link, what string, matches ...string) fault {
	f := r.lose(fmt.Sprintf("%s of %s %s", link, host.Name, what), matches...)
	f.needsWitness = true
	f.severs = func(way route) harm {
		switch {
		case link == host.UnderlayLink() && slices.Contains(way.hosts, host.Name):
			return stalled
		case way.byGateway || link == host.ExternalLink() && len(way.hosts) == 1:
			return interrupted
		}
		return unharmed
	}
	return f
}

func (r *run) anyLink() (*lab.Node, string) {
	host := r.anyHost(nil)
	return host, pick(r.dice, host.UnderlayLink(), host.ExternalLink())
}

func (r *run) silenceLink() fault {
	host, link := r.anyLink()
	return r.loseOn(host, link, "is silent", host.From(link), host.To(link))
}

func (r *run) loseOneWay() fault {
	host, link := r.anyLink()
	if pick(r.dice, true, false) {
		return r.loseOn(host, link, "is deaf", host.To(link))
	}
	return r.loseOn(host, link, "is mute", host.From(link))
}

func (r *run) loseTunnelPort() fault {
	host := r.anyHost(nil)
	return r.loseOn(host, host.UnderlayLink(), "loses the tunnel's port", host.Tunnels()...)
}
