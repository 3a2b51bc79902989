//go:build root

package e2e

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"neutrino/test/lab"
	"neutrino/test/vm"
)

func TestGuestsConfigureThemselves(t *testing.T) {
	t.Parallel()
	s := newL2Lab(t, lab.Options{Hosts: 2})
	s.run("a DHCPv4 lease and its renewal", leaseAndRenewal)
	s.run("SLAAC and DHCPv6", ipv6Modes)
	s.run("a virtual machine fetches a page", virtualMachine)
}

// dhcpClient is a real client whose script writes a line for each event.
type dhcpClient struct {
	t      *testing.T
	events string
	*os.Process
}

// startDHCPClient runs a command that ends in the flag for its script. line is what the script writes.
func startDHCPClient(t *testing.T, w *lab.Workload, line string, argv ...string) dhcpClient {
	t.Helper()
	script, events := filepath.Join(t.TempDir(), "script"), w.Path("events")
	lab.Must(t, os.WriteFile(script, fmt.Appendf(nil, "#!/bin/sh\necho \"%s\" >>%s\n", line, events), 0o700))
	command := w.Command(t.Context(), append(argv, script)...)
	lab.Must(t, command.Start())
	t.Cleanup(func() { _ = command.Cmd.Wait() }) // The context has killed it.
	return dhcpClient{t, events, command.Cmd.Process}
}

func (c dhcpClient) await(line string) {
	c.t.Helper()
	lab.Eventually(c.t, fmt.Sprintf("the event %q", line), func() error {
		if events, _ := os.ReadFile(c.events); !strings.Contains(string(events), line+"\n") {
			return fmt.Errorf("the events are %q", events)
		}
		return nil
	})
}

func leaseAndRenewal(t *testing.T, c *l2Case) {
	network := c.Network("net")
	subnet := c.Subnet(network, "10.0.0.0/24", lab.Fields{
		"dns_nameservers": []string{"10.0.0.53"}, "host_routes": []lab.Fields{{"destination": "10.9.0.0/16", "nexthop": "10.0.0.9"}},
	})
	c.RouterWith(lab.Fields{}, network)
	// Its groups allow nothing, so only the fixed rules let it ask.
	w := c.server("w", "h1", network, lab.At("10.0.0.5"), lab.Groups(),
		lab.Fields{"extra_dhcp_opts": []lab.Fields{{"opt_name": "domain-name", "opt_value": "example.test"}}})
	neighbour := c.server("neighbour", "h1", network, withoutPortSecurity)
	c.settle()
	link, overheard := w.Capture(t, "eth0"), neighbour.Capture(t, "eth0")
	iproute(t, w.Node, "-4 address flush dev eth0")

	client := startDHCPClient(t, w, "$1 $ip/$mask $router $mtu $dns $domain $staticroutes", "busybox", "udhcpc", "-f", "-T", "1", "-i", "eth0", "-s")
	client.await("bound 10.0.0.5/24 10.0.0.1 1450 10.0.0.53 example.test 10.9.0.0/16 10.0.0.9 0.0.0.0/0 10.0.0.1")
	iproute(t, w.Node, "address add 10.0.0.5/24 dev eth0")
	c.Update("subnets/"+subnet, lab.Fields{"dns_nameservers": []string{"10.0.0.54"}})
	c.settle()
	// BusyBox may be between sockets when the answer comes. It then draws an ICMP error, and asks again.
	c.lab.ExpectDrops(t, "no_flow")
	lab.Must(t, client.Signal(unix.SIGUSR1))
	isDHCP := func(frame lab.Frame) bool { return lab.Layer[*layers.DHCPv4](frame) != nil }
	link.Await("a renewal that is sent to the gateway", func(frame lab.Frame) bool {
		return isDHCP(frame) && lab.Layer[*layers.IPv4](frame).DstIP.String() == "10.0.0.1"
	})
	client.await("renew 10.0.0.5/24 10.0.0.1 1450 10.0.0.54 example.test 10.9.0.0/16 10.0.0.9 0.0.0.0/0 10.0.0.1")
	heardNone(t, "a neighbour", overheard, isDHCP)
}

func ipv6Modes(t *testing.T, c *l2Case) {
	inMode := func(mode, cidr string) *lab.Network {
		network := c.Network(mode)
		c.Subnet(network, cidr, lab.Fields{"ipv6_address_mode": mode, "ipv6_ra_mode": mode, "dns_nameservers": []string{"fd00::53"}})
		return network
	}
	slaac, stateless, stateful := inMode("slaac", "fd00:1::/64"), inMode("dhcpv6-stateless", "fd00:2::/64"), inMode("dhcpv6-stateful", "fd00:3::/64")
	c.RouterWith(lab.Fields{}, slaac, stateless, stateful)
	a, b, leased := c.server("slaac", "h1", slaac), c.server("stateless", "h2", stateless), c.server("stateful", "h2", stateful)
	c.settle()
	for w, autonomous := range map[*lab.Workload]bool{a: true, b: true, leased: false} {
		// A link that goes down loses all that plug gave it.
		iproute(t, w.Node, "link set eth0 down")
		iproute(t, w.Node, "link set eth0 up")
		lab.Eventually(t, w.Name+" to take an advertisement", func() error {
			routes, addresses := iproute(t, w.Node, "-6 route show default proto ra"), iproute(t, w.Node, "-6 address show dev eth0 scope global")
			if routes == "" || strings.Contains(addresses, w.V6().String()+"/64") != autonomous {
				return fmt.Errorf("it has %q and %q", routes, addresses)
			}
			return nil
		})
	}
	dhclient := func(w *lab.Workload, mode string) dhcpClient {
		return startDHCPClient(t, w, "$new_ip6_address $new_dhcp6_name_servers",
			"dhclient", "-6", mode, "-d", "--no-pid", "-cf", os.DevNull, "-lf", w.Path("leases"), "eth0", "-sf")
	}
	informed, bound := dhclient(b, "-S"), dhclient(leased, "-N")
	informed.await(" fd00::53")
	bound.await(leased.V6().String() + " fd00::53")
	iproute(t, leased.Node, "address add "+leased.V6().String()+"/128 dev eth0 nodad")
	a.MustEcho(t, lab.TCP(b.V6(), echoPort), 1000)
	a.MustEcho(t, lab.TCP(leased.V6(), echoPort), 1000)
}

func virtualMachine(t *testing.T, c *l2Case) {
	network := c.Network("net", "10.0.0.0/24")
	web := c.server("web", "h2", network)
	page := strings.Repeat(rand.Text(), 4000)
	stop := serveWeb(t, listenIn(t, web.Node, 80), func(w http.ResponseWriter, request *http.Request) {
		if request.Method == http.MethodGet {
			fmt.Fprint(w, page)
		} else if body, _ := io.ReadAll(request.Body); string(body) == page {
			fmt.Fprintln(w, "the page came back whole")
		}
	})
	defer stop()

	// The guest is powered off and unplugged before the server has finished with the connection.
	c.expectPortsInTransit()
	port := c.Port(network)
	// Sending it back puts the guest's unsegmented packets, with unfinished checksums, into the tunnel.
	console := vm.Guest(t, c.lab.Node("h1"), port, fmt.Sprintf(`wget -q -O - --post-data "$(wget -q -O - http://%s/)" http://%[1]s/`, web.V4()))
	wantWords(t, console, fmt.Sprintf("lease ip=%s/24 router=10.0.0.1 mtu=1450", port.V4()), "the page came back whole")
}
