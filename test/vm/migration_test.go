//go:build root && long

package vm

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"neutrino/test/lab"
)

const guestPort = 7000

// emulation is one QEMU of a guest that migrates.
type emulation struct {
	command *lab.Command
	monitor net.Conn
	answers *bufio.Reader
}

func startEmulation(t *testing.T, host *lab.Node, argv []string, more ...string) *emulation {
	t.Helper()
	socket := host.Path("monitor")
	e := &emulation{command: host.Command(t.Context(), append(append(argv[:len(argv):len(argv)], more...), "-monitor", "unix:"+socket+",server=on,wait=off")...)}
	e.command.Cmd.Stderr = os.Stderr
	lab.Must(t, e.command.Start())
	t.Cleanup(e.end)
	lab.Eventually(t, "QEMU's monitor", func() (err error) {
		e.monitor, err = net.Dial("unix", socket)
		return err
	})
	e.answers = bufio.NewReader(e.monitor)
	e.ask(t, "")
	return e
}

func (e *emulation) end() { _, _ = e.command.Cmd.Process.Kill(), e.command.Cmd.Wait() }

// ask returns what the monitor prints until its next prompt.
func (e *emulation) ask(t *testing.T, command string) (answer string) {
	t.Helper()
	if command != "" {
		_, err := fmt.Fprintln(e.monitor, command)
		lab.Must(t, err)
	}
	for !strings.HasSuffix(answer, "(qemu)") {
		part, err := e.answers.ReadString(')')
		lab.Must(t, err)
		answer += part
	}
	return answer
}

func (e *emulation) awaitMigration(t *testing.T, status string) {
	t.Helper()
	lab.Eventually(t, "the migration to be "+status, func() error {
		if info := e.ask(t, "info migrate"); !strings.Contains(info, "status: "+status) {
			return errors.New(info)
		}
		return nil
	})
}

// The guest echoes on the connections that it accepts and on those that it opens, and speaks unasked on one more of each of those.
// It calls out only once it listens, since the test takes those calls for the sign that it is ready.
const migrantScript = `ip address add 10.0.0.11/24 dev eth0
ip route add %[1]s via 10.0.0.1 src 10.0.0.11
nc -ll -p %[3]d -e cat &
until netstat -ltn | grep -q :%[3]d; do sleep 0.1; done
for server in %[1]s %[2]s; do
	for i in 1 2 3 4 5; do nc $server %[3]d -e cat & done
	while sleep 0.2; do echo tick; done | nc $server %[4]d &
done
wait
`

func TestAGuestMigratesThereAndBack(t *testing.T) {
	t.Setenv(lab.SlowdownVariable, "5")
	l := lab.New(t, lab.Options{})
	l.ExpectDrops(t, lab.MovingDrops...)
	cloud, outside := l.Cloud(t), l.Outside()
	network := cloud.Network("net", "10.0.0.0/24")
	cloud.Router("net", network)
	own, second := netip.MustParseAddr("10.0.0.10"), netip.MustParseAddr("10.0.0.11")
	port := cloud.Port(network, lab.At(own.String(), second.String()), lab.Groups(cloud.Group("guest", lab.Allow("tcp", guestPort, "0.0.0.0/0"))))
	peer := cloud.Workload("peer", "h3", network, lab.Groups(cloud.OpenGroup()))
	for _, host := range []string{"h1", "h2"} {
		l.Node(host).Run(t, "neutrino", "plug", port.ID, "--tap", "guest")
	}
	floating, balancer := cloud.FloatingIP(port.ID, lab.Fields{"fixed_ip_address": own}).Addr, cloud.LoadBalancer("net", network.Subnets[0])
	balancer.Listen("TCP", guestPort, "ROUND_ROBIN").Add(&lab.Workload{Node: peer.Node, Port: port}, guestPort)
	forwarded := cloud.Create("floatingips", lab.Fields{"floating_network_id": cloud.Public().ID})
	cloud.Create("floatingips/"+forwarded.ID()+"/port_forwardings", lab.Fields{
		"protocol": "tcp", "external_port": guestPort, "internal_port_id": port.ID, "internal_ip_address": second, "internal_port": guestPort,
	})
	frontends := []netip.Addr{floating, cloud.FloatingIP(balancer.PortID).Addr, netip.MustParseAddr(forwarded["floating_ip_address"].(string))}
	accept := func(node *lab.Node, port, count int) func() []net.Conn {
		listener, err := lab.Inside(node, func() (*net.TCPListener, error) { return net.ListenTCP("tcp4", &net.TCPAddr{Port: port}) })
		lab.Must(t, errors.Join(err, listener.SetDeadline(time.Now().Add(guestTimeout))))
		return func() (conns []net.Conn) {
			defer listener.Close()
			for range count {
				conn, err := listener.Accept()
				lab.Must(t, err)
				conns = append(conns, conn)
			}
			return conns
		}
	}
	fromGuest := []func() []net.Conn{accept(outside, guestPort, 5), accept(peer.Node, guestPort, 5), accept(outside, guestPort+1, 1), accept(peer.Node, guestPort+1, 1)}
	l.CatchUp(t)

	script := dhcpScript + fmt.Sprintf(migrantScript, lab.RemoteAddr, peer.V4(), guestPort, guestPort+1)
	argv := append(bootArguments(t, t.TempDir(), []string{"virtio_pci", "virtio_net"}, map[string]string{"main": script, "lease": leaseScript}), "-m", "192",
		"-netdev", "tap,id=port,script=no,downscript=no,ifname=guest", "-device", "virtio-net-pci,netdev=port,romfile=,mac="+port.MAC.String())
	running := startEmulation(t, l.Node("h1"), argv)
	echoes, tickers := append(fromGuest[0](), fromGuest[1]()...), append(fromGuest[2](), fromGuest[3]()...)
	if from := echoes[0].RemoteAddr().(*net.TCPAddr).AddrPort().Addr(); from == floating {
		t.Fatalf("the guest's call to the outside came from %v, and not by SNAT", from)
	}
	for client, addresses := range map[*lab.Node][]netip.Addr{outside: frontends, peer.Node: {own, balancer.VIP}} {
		for i := range 5 * len(addresses) {
			conn, err := client.Dial(t.Context(), "tcp", netip.AddrPortFrom(addresses[i%len(addresses)], guestPort).String())
			lab.Must(t, err)
			echoes = append(echoes, conn)
		}
	}
	check := func() {
		t.Helper()
		word := make([]byte, 1<<16)
		for _, conn := range tickers {
			// The first read takes what has piled up.
			for range 2 {
				deadlineErr := conn.SetDeadline(time.Now().Add(lab.Patience()))
				_, err := conn.Read(word)
				lab.Must(t, errors.Join(deadlineErr, err))
			}
		}
		for _, conn := range echoes {
			deadlineErr := conn.SetDeadline(time.Now().Add(lab.Patience()))
			_, writeErr := conn.Write([]byte("word"))
			_, err := io.ReadFull(conn, word[:4])
			lab.Must(t, errors.Join(deadlineErr, writeErr, err))
		}
	}
	check()

	channel, admin := "unix:"+l.Path("migration"), cloud.AsAdmin()
	failed := startEmulation(t, l.Node("h2"), argv, "-incoming", channel)
	running.ask(t, "migrate_set_parameter max-bandwidth 1")
	running.ask(t, "migrate -d "+channel)
	running.awaitMigration(t, "active")
	failed.end()
	running.ask(t, "migrate_set_parameter max-bandwidth 10G")
	running.awaitMigration(t, "failed")
	check()
	admin.Await("ports/"+port.ID, "binding:host_id", "h1")

	for _, host := range []string{"h2", "h1"} {
		next := startEmulation(t, l.Node(host), argv, "-incoming", channel)
		running.ask(t, "migrate -d "+channel)
		running.awaitMigration(t, "completed")
		// The old QEMU stays, paused, so only its silence tells.
		check()
		admin.Await("ports/"+port.ID, "binding:host_id", host)
		running.end()
		running = next
		check()
		l.CatchUp(t)
	}
}
