//go:build root && long

package install

import (
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"neutrino/test/lab"
	"neutrino/test/released"
)

const (
	mainPIDs = "systemctl show --value -p MainPID neutrino-server neutrino-agent"
	// guestAddress is the floating IP of the libvirt guest.
	guestAddress = "203.0.113.20"
	pingGuest    = "ping -c 1 -W 2 " + guestAddress
	healthy      = "neutrino status"
)

func (s *site) checkServed(t *testing.T) {
	t.Helper()
	s.outside.expect(t, "for i in 1 2 3 4; do curl -sS --max-time 20 203.0.113.10; done", "from h1", "from h2")
}

// withoutLoss calls the load balancer all through work, and no call may fail.
func (s *site) withoutLoss(t *testing.T, work func()) {
	t.Helper()
	s.outside.run(t, `rm -f stop; (until [ -e stop ]; do curl -sS --max-time 20 203.0.113.10; sleep 0.5; done) >calls 2>&1 & caller=$!`)
	work()
	if calls := s.outside.run(t, "touch stop; wait $caller || true; cat calls"); strings.Contains(calls, "curl:") || !strings.Contains(calls, "from h2") {
		t.Errorf("the calls got:\n%s", calls)
	}
}

func TestTwoHostsFollowTheManual(t *testing.T) {
	deb, version := builtPackage(t)
	s := newSite(t, deb)
	s.follow(t, "getting-started.md", "")
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"units", func(t *testing.T) { s.h1.checkInstalled(t, "/usr", version); s.checkUnits(t) }},
		{"proxy", s.runProxy}, {"libvirt", s.startGuest}, {"migration", s.migrateGuest}, {"restarts", s.restart}, {"backup", s.restore},
		{"reboot", s.rebootWithoutServer}, {"removal", s.remove}, {"no server to join", s.bootUnjoined},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (s *site) checkUnits(t *testing.T) {
	s.h1.expect(t, "grep CapEff /proc/$(systemctl show --value -p MainPID neutrino-agent)/status", "00000000002430e3")
	s.h1.expect(t, "ps -o user= -p $(systemctl show --value -p MainPID neutrino-server)", "neutrino")
	// The monitor's namespace needs the most of the agent's capabilities.
	s.h1.await(t, `[ "$(openstack loadbalancer member list web -f value -c operating_status | uniq)" = ONLINE ]`)
	s.h2.expect(t, "neutrino status; neutrino doctor", "datapath system", "Uplink eth0   xdp", "running and in sync")
	s.h1.expect(t, "neutrino trace --host h2 --from outside --source 198.51.100.7 --to 203.0.113.10:80", "203.0.113.10")
}

// runProxy shows that the unit lets the agent start and signal proxies, and that they outlive it.
func (s *site) runProxy(t *testing.T) {
	const fetch, pids = "ip netns exec client curl -sSi --max-time 20 10.0.0.101", "pgrep -f '^haproxy -m'"
	s.h1.run(t, `openstack loadbalancer create --name shop --provider haproxy --vip-subnet-id web --vip-address 10.0.0.101
		openstack loadbalancer listener create shop --name shop --protocol HTTP --protocol-port 80
		openstack loadbalancer pool create --name shop --listener shop --protocol HTTP --lb-algorithm ROUND_ROBIN --session-persistence type=HTTP_COOKIE
		openstack loadbalancer member create shop --address 10.0.0.12 --protocol-port 80`)
	s.h1.await(t, fetch+" | grep 'from h2'")
	s.h1.await(t, `[ "$(`+pids+` | wc -l)" = 1 ]`)
	before := s.h1.run(t, pids)
	s.h1.expect(t, "systemctl stop neutrino-agent; "+fetch+"; systemctl start neutrino-agent", "set-cookie: SRV=")
	s.h1.await(t, healthy)
	s.h1.expect(t, pids, before)
	s.h1.run(t, "openstack loadbalancer delete --cascade shop")
	s.h1.await(t, "! "+pids)
}

// The guest is iPXE, which is small enough to boot within an emulated host. It loads the file that DHCP names, and then answers pings.
const domain = `cat >guest.xml <<'END'
<domain type='qemu'><name>guest</name><memory unit='MiB'>48</memory>
<os><type arch='x86_64' machine='pc'>hvm</type><kernel>/boot/ipxe.lkrn</kernel>
<cmdline>dhcp || dhcp || dhcp || dhcp || dhcp || dhcp ; imgfetch ${filename} ; sleep 3000</cmdline></os>
<devices>%s<controller type='usb' model='none'/><memballoon model='none'/></devices></domain>
END
virsh define guest.xml; virsh autostart guest; virsh start guest`

func (s *site) startGuest(t *testing.T) {
	listener, err := lab.Inside(s.Outside(), func() (net.Listener, error) { return net.Listen("tcp4", ":80") })
	lab.Must(t, err)
	var fetched atomic.Value
	go http.Serve(listener, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { fetched.Store(r.RemoteAddr + r.URL.Path) })) //nolint:errcheck // The guest asks again after a reboot.

	port := strings.Fields(s.h1.run(t, `openstack security group rule create default --protocol icmp >/dev/null
		openstack port create guest --network web -f value -c id -c mac_address --extra-dhcp-option 'name=tag:!ipxe,bootfile-name,value=undionly.kpxe' \
			--extra-dhcp-option 'name=tag:ipxe,bootfile-name,value=http://203.0.113.1/for-ipxe'`))
	s.h1.run(t, "openstack floating ip create public --port guest --floating-ip-address "+guestAddress)
	device := strings.NewReplacer("PORT_ID", port[0], "PORT_MAC", port[1]).Replace(s.blocks(t, "plugging.md", "libvirt")[0][2])
	s.h2.run(t, fmt.Sprintf(domain, device))
	s.outside.await(t, pingGuest)
	t.Setenv(lab.SlowdownVariable, "5")
	lab.Eventually(t, "the guest to load its file", func() error {
		if got, _ := fetched.Load().(string); !strings.HasPrefix(got, guestAddress+":") || !strings.HasSuffix(got, "/for-ipxe") {
			return fmt.Errorf("the last request is %q", got)
		}
		return nil
	})

	s.h2.run(t, "virsh domiftune guest "+port[1]+" --live --outbound 1,1,1")
	s.outside.run(t, "ping -c 60 -i 0.2 -s 1200 -W 1 "+guestAddress+" || true")
	s.h2.expect(t, "neutrino drops; virsh domiftune guest "+port[1]+" --live --outbound 0", "bandwidth_limit")
	s.outside.await(t, pingGuest)
}

// migrateGuest takes it to h1, which has no external link, and back.
func (s *site) migrateGuest(t *testing.T) {
	const listen = `echo 'auth_tcp = "none"' >>/etc/libvirt/libvirtd.conf; systemctl stop libvirtd.service; systemctl start libvirtd-tcp.socket`
	wait := s.h1.start(t, listen)
	s.h2.run(t, listen)
	wait()
	for _, move := range []struct {
		from, to *machine
		address  string
	}{{s.h2, s.h1, "10.99.0.11"}, {s.h1, s.h2, "10.99.0.12"}} {
		s.outside.run(t, "ping -i 0.1 "+guestAddress+" >pings & pinger=$!")
		move.from.run(t, fmt.Sprintf("virsh migrate --live guest qemu+tcp://%[1]s/system tcp://%[1]s", move.address))
		s.outside.await(t, pingGuest)
		t.Log(s.outside.run(t, "kill $pinger; grep -c 'bytes from' pings; tail -1 pings"))
		s.outside.run(t, "! grep DUP pings")
		move.to.expect(t, "journalctl -u neutrino-agent", "taking a port over")
		s.h1.await(t, `[ "$(openstack port show guest -f value -c binding_host_id -c status | xargs)" = "`+move.to.name+` ACTIVE" ]`)
		move.from.await(t, healthy)
		move.to.await(t, healthy)
	}
}

func (s *site) restart(t *testing.T) {
	// By now each daemon has outlasted its watchdog's time.
	s.h1.expect(t, "systemctl show -p NRestarts neutrino-server neutrino-agent | sort -u | tr -d '\n'; echo .", "NRestarts=0.")
	s.withoutLoss(t, func() {
		s.h1.run(t, "systemctl stop neutrino-agent neutrino-server")
		s.h2.run(t, "systemctl stop neutrino-agent")
		s.outside.await(t, pingGuest)
		// As where Open vSwitch runs as its own user.
		wait := s.h2.start(t, "chown -R nobody /run/openvswitch; chmod 700 /run/openvswitch; systemctl start neutrino-agent")
		s.h1.run(t, "systemctl start neutrino-server neutrino-agent")
		wait()
		s.h2.await(t, healthy)
		s.h2.run(t, "chown -R root /run/openvswitch; systemctl kill --signal KILL neutrino-agent; systemctl restart openvswitch-switch libvirtd")
		s.h2.await(t, healthy)
	})
	s.h2.expect(t, "systemctl show -p NRestarts neutrino-agent", "NRestarts=1")
	s.outside.await(t, pingGuest)
}

func (s *site) restore(t *testing.T) {
	s.withoutLoss(t, func() {
		s.follow(t, "operating.md", "Backup and restore")
		s.h1.await(t, healthy)
		s.h2.await(t, healthy)
	})
}

func (s *site) rebootWithoutServer(t *testing.T) {
	s.h1.run(t, "systemctl stop neutrino-server")
	// The guest cannot be asked to shut down, which libvirt would wait for.
	s.h2.run(t, "virsh destroy guest")
	s.h2.reboot(t)
	s.h2.await(t, "virsh domstate guest | grep running")
	s.outside.await(t, pingGuest)
	s.h1.run(t, "systemctl start neutrino-server")
	s.h2.await(t, healthy)
	// The namespace web2 has not outlived the reboot.
	s.h2.await(t, "! ovs-vsctl show | grep 'could not open'")
	s.outside.await(t, "curl -sS --max-time 5 203.0.113.10 | grep 'from h1'")
}

func (s *site) remove(t *testing.T) {
	s.h2.run(t, "virsh destroy guest; virsh undefine guest")
	// No other host could take the router over.
	s.h1.run(t, "openstack floating ip delete 203.0.113.10 "+guestAddress+"; openstack router unset --external-gateway web")
	mustContain(t, s.follow(t, "operating.md", "Removing"), "delete bridge br-public")
	left := s.h2.run(t, `ovs-vsctl list-br; ls /sys/class/net | grep ^nt || true; ip link | grep -i 'xdp\|promisc' || true
		find /sys/fs/bpf /run /var/lib /etc /usr/bin -maxdepth 1 -name 'neutrino*'`)
	if left != "" {
		t.Errorf("the removal has left:\n%s", left)
	}
	if hosts := s.h1.run(t, "openstack network agent list -f value -c Host | sort -u"); hosts != "h1" {
		t.Errorf("the server still has agents on %q", hosts)
	}
}

func (s *site) bootUnjoined(t *testing.T) {
	token := s.h1.run(t, "neutrino join-token")
	s.h1.expect(t, "dpkg --purge neutrino; ls /var/lib/neutrino-*; ! pgrep neutrino", "neutrino.db", "credential.json")
	s.h1.expect(t, "ip netns exec client curl -sS --max-time 20 --retry 3 --retry-all-errors 10.0.0.11", "from h1")

	s.h2.run(t, `dpkg -i neutrino_*.deb; printf 'server = "https://10.99.0.11:9696"\ntoken = "`+token+`"\n' >>/etc/neutrino/agent.toml
		systemctl enable neutrino-agent`)
	s.h2.reboot(t)
	s.h2.expect(t, "systemctl is-active neutrino-agent; virsh list; journalctl -b -u neutrino-agent", "active\n", "cannot reach the server to join it")
	began := func(unit string) int {
		microseconds, err := strconv.Atoi(s.h2.run(t, "systemctl show --value -p InactiveExitTimestampMonotonic "+unit))
		lab.Must(t, err)
		return microseconds / 1e6
	}
	if agent, libvirt := began("neutrino-agent"), began("libvirtd"); libvirt == 0 || libvirt > agent+3 {
		t.Errorf("the agent began %d s after the boot, and libvirt %d s", agent, libvirt)
	}
}

func TestTwoHostsUpgradeFromTheReleasedPackage(t *testing.T) {
	deb, version := builtPackage(t)
	s := newSite(t, released.Package(t, released.Commits[len(released.Commits)-1]))
	s.follow(t, "getting-started.md", "")
	s.hand(t, deb)
	before := s.h1.run(t, mainPIDs)
	s.withoutLoss(t, func() {
		for _, host := range []*machine{s.h1, s.h2} {
			host.run(t, s.blocks(t, "operating.md", "Upgrading")[0][2])
			host.await(t, healthy+" | grep -F "+version)
			host.await(t, healthy)
		}
	})
	for _, pid := range strings.Fields(s.h1.run(t, mainPIDs)) {
		if strings.Contains(before, pid) {
			t.Errorf("the upgrade has left process %s running", pid)
		}
	}
	s.h2.expect(t, "grep token /etc/neutrino/agent.toml", "neutrino1.")
	s.checkServed(t)
}
