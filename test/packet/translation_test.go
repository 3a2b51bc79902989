//go:build root

package packet

import (
	"net/netip"
	"testing"

	"neutrino/control/model"
)

// path is a way in which a client reaches a server.
type path struct {
	*cloud
	f              family
	client, server *node
	target         netip.AddrPort
}

func (w path) first(protocol uint8) packet {
	return opening(protocol, w.client.at(w.f, 4000), w.target)
}

func (w path) connect(protocol uint8) conversation {
	w.t.Helper()
	return w.client.connect(w.first(protocol))
}

func publicVIP(c *cloud, f family, h *host) path {
	member := c.port(h, c.blue, 11)
	return path{c, f, c.outside, member, c.balance(c.public, f, 30, model.SourceIPPort, member).front}
}

func tenantVIP(c *cloud, f family, network *model.Network) path {
	member := c.port(c.h2, network, 11)
	return path{c, f, c.port(c.h1, c.blue, 10), member, c.balance(c.blue, f, 100, model.RoundRobin, member).front}
}

func inToFloatingIP(c *cloud, h *host) path {
	a := c.port(h, c.blue, 11)
	return path{c, v4, c.outside, a, at(a.float(20), 80)}
}

func outBySNAT(c *cloud, h *host) path {
	return path{c, v4, c.port(h, c.blue, 10).share(4), c.outside, c.outside.at(v4, 80)}
}

func inByForwarding(c *cloud, h *host) path {
	a := c.port(h, c.blue, 11)
	return path{c, v4, c.outside, a, at(a.forward(*only(2000), *only(80)), 2000)}
}

var paths = map[string]func(*cloud) path{
	"in to a floating IP":            func(c *cloud) path { return inToFloatingIP(c, c.h2) },
	"in to a floating IP by gateway": func(c *cloud) path { return inToFloatingIP(c, c.h3) },
	"SNAT":                           func(c *cloud) path { return outBySNAT(c, c.h1) },
	"SNAT by gateway":                func(c *cloud) path { return outBySNAT(c, c.h3) },
	"SNAT with blocks": func(c *cloud) path {
		return path{c, v4, c.port(c.h3, c.blue, 10).lease(20), c.outside, c.outside.at(v4, 80)}
	},
	"SNAT by a further router": func(c *cloud) path {
		a := c.port(c.h3, c.nest(), 10)
		c.lend(c.router, c.h3, 4)
		return path{c, v4, a, c.outside, c.outside.at(v4, 80)}
	},
	"in to a further router's floating IP": func(c *cloud) path {
		a := c.port(c.h2, c.nest(), 10)
		return path{c, v4, c.outside, a, at(a.floatAt(c.router, 20), 80)}
	},
	"forwarded port":                 func(c *cloud) path { return inByForwarding(c, c.h1) },
	"forwarded port by gateway":      func(c *cloud) path { return inByForwarding(c, c.h3) },
	"public VIP":                     func(c *cloud) path { return publicVIP(c, v4, c.h2) },
	"public IPv6 VIP":                func(c *cloud) path { return publicVIP(c, v6, c.h1) },
	"public IPv6 VIP by gateway":     func(c *cloud) path { return publicVIP(c, v6, c.h3) },
	"tenant VIP":                     func(c *cloud) path { return tenantVIP(c, v4, c.blue) },
	"tenant IPv6 VIP across subnets": func(c *cloud) path { return tenantVIP(c, v6, c.green) },
	"out from a floating IP": func(c *cloud) path {
		a := c.port(c.h2, c.blue, 10)
		a.float(20)
		return path{c, v4, a, c.outside, c.outside.at(v4, 80)}
	},
	"floating IP on a VIP": func(c *cloud) path {
		member := c.port(c.h3, c.green, 11)
		return path{c, v4, c.outside, member, at(c.balance(c.blue, v4, 100, model.SourceIPPort, member).port.float(20), 80)}
	},
	"SNAT to a floating IP on a VIP": func(c *cloud) path {
		member := c.port(c.h2, c.green, 11)
		return path{c, v4, c.port(c.h3, c.blue, 10).share(4), member, at(c.balance(c.blue, v4, 100, model.RoundRobin, member).port.float(20), 80)}
	},
	"IPv6 between subnets": func(c *cloud) path {
		b := c.port(c.h2, c.green, 11)
		return path{c, v6, c.port(c.h1, c.blue, 10), b, b.at(v6, 80)}
	},
}

// onEveryPath runs a test between ports whose groups allow no more than the conversation needs.
func onEveryPath(t *testing.T, test func(path)) {
	for name, build := range paths {
		t.Run(name, func(t *testing.T) {
			onBothHooks(t, func(c *cloud) {
				w := build(c)
				w.client.in(c.egressOnly)
				w.server.in(c.group(ingress(w.f, tcp, 80), ingress(w.f, udp, 80), ingress(w.f, tcp, 8080), ingress(w.f, udp, 8080)))
				test(w)
			})
		})
	}
}

// direction is one half of a conversation: a packet as it is sent, and as it arrives.
type direction struct {
	from, to   *node
	sent, seen packet
}

func (v conversation) directions() []direction {
	return []direction{
		{v.client, v.server, v.request, v.seen},
		{v.server, v.client, v.response, v.server.send(v.response).at(v.client)},
	}
}

// carries checks that a packet with the change is translated like one without.
func (l direction) carries(change func(packet) packet) {
	l.from.c.t.Helper()
	l.from.send(change(l.sent)).reaches(l.to, change(l.seen))
}

func TestCoreOptionsAndExtensionHeadersAreTranslated(t *testing.T) {
	onEveryPath(t, func(w path) {
		for _, protocol := range []uint8{tcp, udp} {
			for _, l := range w.connect(protocol).directions() {
				l.carries(func(p packet) packet { p.options = true; return p.sized(333) })
				l.carries(func(p packet) packet { return p.sized(w.blue.MTU) })
			}
		}
	})
}

func TestUDPChecksumsOfZero(t *testing.T) {
	onEveryPath(t, func(w path) {
		for _, l := range w.connect(udp).directions() {
			l.carries(func(p packet) packet { p.noChecksum = true; return p })

			// These payloads bring the sum to zero after the translation, and before it.
			for _, zeroed := range []packet{l.seen, l.sent} {
				zeroed.payload = words(0)
				zeroed.payload = zeroed.transport()[6:8]
				equal(w.t, "the checksum", zeroed.transport()[6:8], words(0xffff))
				l.carries(func(p packet) packet { p.payload = zeroed.payload; return p })
			}
		}
	})
}

// sendsError has the recipient send an error that quotes so many bytes, or all if that is 0.
func (l direction) sendsError(m message, mtu uint32, quoted int) {
	l.from.c.t.Helper()
	// The outside also stands for the routers on the way.
	speaker, heard := l.seen.to.Addr(), l.sent.to.Addr()
	if l.to == l.to.c.outside && m != portUnreachable {
		speaker = l.to.onLink(l.seen.family())
		heard = speaker
	}
	sent, want := l.seen.icmpError(m, speaker, mtu), l.sent.withTTL(l.seen.ttl).icmpError(m, heard, mtu)
	if quoted > 0 {
		headers := len(l.seen.ip()) - len(l.seen.transport())
		sent.payload, want.payload = sent.payload[:headers+quoted], want.payload[:headers+quoted]
	}
	l.to.send(sent).reaches(l.from, want.withTTL(anyTTL))
}

func TestCoreErrorsAreTranslatedInsideAndOut(t *testing.T) {
	onEveryPath(t, func(w path) {
		for _, protocol := range []uint8{tcp, udp} {
			v := w.connect(protocol)
			for _, l := range v.directions() {
				l.sendsError(portUnreachable, 0, 0)
				l.sendsError(tooBig, 1280, 8)
				l.sendsError(timeExceeded, 0, 16)
				l.sendsError(timeExceeded, 0, 18)
				l.sent.options, l.seen.options = true, true
				l.sent.noChecksum, l.seen.noChecksum = protocol == udp, protocol == udp
				l.sendsError(tooBig, 1280, 0)
			}
			v.works()
		}
	})
}

func TestErrorsAboutAPingCrossSNAT(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		w := outBySNAT(c, c.h3)
		w.connect(icmp4).directions()[0].sendsError(timeExceeded, 0, 0)
	})
}

func TestAnErrorAboutNoFlowIsNotTranslated(t *testing.T) {
	onBothHooks(t, func(c *cloud) {
		a := c.port(c.h2, c.blue, 10)
		for _, target := range []netip.AddrPort{at(a.float(20), 80), c.balance(c.public, v4, 30, model.SourceIPPort, a).front} {
			c.outside.send(opening(tcp, target, c.outside.at(v4, 4000)).icmpError(tooBig, c.outside.onLink(v4), 1280)).dropped("no_flow")
		}
	})
}

func TestAnErrorFindsTheMemberThroughEitherGateway(t *testing.T) {
	inBothFamilies(t, func(c *cloud, f family) {
		w := publicVIP(c, f, c.h3)
		download := w.connect(tcp).directions()[1]
		for _, gateway := range c.hosts[:2] {
			c.switchTable[gateway.MAC] = gateway
			c.outside.neighbors[w.target.Addr()] = gateway.MAC
			download.sendsError(tooBig, 1280, 8)
		}
	})
}
