package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"neutrino/test/lab"
)

// junkRig sends a host tunnel packets from an address that is no peer's.
func junkRig(t lab.T, l *lab.Lab) *rig {
	host := l.Node("h1")
	in := underlayOf(host)
	return newRig(t, l, in, udp4, destination{netip.AddrPortFrom(host.TunnelAddr(), vxlanPort), in.mac(t)})
}

// dropping is a load whose turn counts only if the host's own counter shows every packet. With no
// sink to pace the sender, a veth's ring can overflow, and the turn is then taken again.
func dropping(t lab.T, r *rig, dropped func() (int, error)) load {
	const attempts, sent = 3, (1 + timedPasses) * flowCount
	r.uncounted = true
	now, err := dropped()
	lab.Must(t, err)
	return func() (float64, error) {
		var before int
		for range attempts {
			before = now
			cost, err := r.turn()
			for start := time.Now(); err == nil && now-before != sent && time.Since(start) < lossTimeout; {
				now, err = dropped()
			}
			if err != nil || now-before == sent {
				return cost, err
			}
		}
		return 0, fmt.Errorf("%d of %d packets were counted as dropped", now-before, sent)
	}
}

func junkAlone(t lab.T) load {
	r := junkRig(t, lab.New(t, lab.Options{Hosts: 1, Bare: true}))
	r.queues[0].attach(t, r.objects.Discard)
	return r.turn
}

func neutrinoJunk(t lab.T) load {
	const reason = "unknown_peer"
	e := usualEdge(t)
	e.ExpectDrops(t, reason)
	return dropping(t, junkRig(t, e.Lab), func() (int, error) {
		// Drops would end this goroutine on an error, which only the script's own may do.
		text, err := e.host.Agent(t.Context(), http.MethodGet, "/metrics")
		if err != nil {
			return 0, err
		}
		parser := expfmt.NewTextParser(model.UTF8Validation)
		metrics, err := parser.TextToMetricFamilies(bytes.NewReader(text))
		return int(lab.Metrics(metrics).By("neutrino_drops_total", "reason")[reason]), err
	})
}

// linuxJunk drops at the earliest hook that nftables has.
func linuxJunk(t lab.T) load {
	b := newBaseline(t, lab.Options{})
	b.h1.Run(t, "nft", fmt.Sprintf(`table netdev guard {
		counter junk {}
		set peers { type ipv4_addr; elements = { %s }; }
		chain ingress {
			type filter hook ingress device %s priority filter
			udp dport %d ip saddr != @peers counter name junk drop
		}
	}`, b.h2.TunnelAddr(), b.h1.UnderlayLink(), vxlanPort))
	return dropping(t, junkRig(t, b.Lab), func() (packets int, err error) {
		text, err := b.h1.Command(t.Context(), "nft", "--json", "list counter netdev guard junk").Output()
		if err != nil {
			return 0, err
		}
		var listing struct {
			Nftables []struct{ Counter struct{ Packets int } }
		}
		err = json.Unmarshal([]byte(text), &listing)
		for _, object := range listing.Nftables {
			packets += object.Counter.Packets
		}
		return packets, err
	})
}
