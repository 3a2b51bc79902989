//go:build root && long

package install

import (
	"fmt"
	"net/netip"
	"testing"

	"neutrino/test/lab"
	"neutrino/test/vm"
)

// The guest serves on two ports, and keeps calling its neighbour: from its own address, and from one that it has made up.
const xenGuest = `mkdir /www; echo "hello from Xen" >/www/index.html; head -c 1000000 /dev/zero >/www/large
httpd -p 80 -h /www; httpd -p 81 -h /www
ip address add 10.0.0.99/24 dev eth0
for call in $(seq 900); do ping -c 1 -W 1 -I 10.0.0.99 %s >/dev/null || true; done`

const xenConfig = `cat >%[1]s.cfg <<END
name = "%[1]s"
type = "pv"
kernel = "%[2]s"
ramdisk = "%[3]s"
extra = "console=hvc0 quiet mitigations=off"
memory = 256
vif = ["mac=%[4]s,script=vif-openvswitch,bridge=br-int"]
END
xl create %[5]s %[1]s.cfg`

func TestXenGuestInDom0(t *testing.T) {
	deb, _ := builtPackage(t)
	l := lab.New(t, lab.Options{Hosts: 1, SkipSyncCheck: true})
	t.Setenv(lab.SlowdownVariable, "10")
	l.ExpectDrops(t, "unknown_peer", "unknown_vni", "peer_unreachable") // while dom0 joins
	dom0, host := bootHost(t, l, vm.HostOptions{Name: "dom0", Address: netip.MustParsePrefix("10.99.0.20/24"), Xen: true})
	local(t, dom0.shared, "cp", deb, ".")

	cloud := l.Cloud(t)
	network := cloud.Network("net", "10.0.0.0/24")
	client := cloud.Workload("client", "h1", network, lab.Groups(cloud.OpenGroup()))
	port := cloud.Port(network, lab.Groups(cloud.Group("web", lab.Allow("tcp", 80, "10.0.0.0/24"))))
	cloud.AsAdmin().Update("ports/"+port.ID, lab.Fields{"binding:host_id": "dom0"})
	heard := client.Capture(t, "eth0")

	dom0.run(t, fmt.Sprintf(`grep control_d /proc/xen/capabilities; dpkg -i neutrino_*.deb
		printf 'server = "https://10.99.0.1:9696"\ntoken = "%s"\n' >>/etc/neutrino/agent.toml
		systemctl enable --now neutrino-agent`, l.Server().Run(t, "neutrino", "join-token")))
	dom0.await(t, healthy)
	kernel, initrd := host.PutXenGuest(t, fmt.Sprintf(xenGuest, client.V4()))
	dom0.run(t, fmt.Sprintf(xenConfig, "guest", kernel, initrd, port.MAC, ""))
	cloud.Await("ports/"+port.ID, "status", "ACTIVE")

	mustContain(t, client.Run(t, "curl", "-sS", "--max-time", "5", "--retry", "40", "--retry-delay", "2", "--retry-all-errors", port.V4().String()), "hello from Xen")
	mustContain(t, client.Run(t, "curl", "-sS", "-o", "/dev/null", "-w", "%{size_download}", port.V4().String()+"/large"), "1000000")
	if page, err := client.Command(t.Context(), "curl", "-sS", "--max-time", "5", port.V4().String()+":81").Output(); err == nil {
		t.Errorf("the port that no rule opens has answered: %s", page)
	}
	dom0.expect(t, "neutrino drops", "ingress_denied", "spoofed_source")
	for _, frame := range heard.Frames(func(f lab.Frame) bool {
		return f.NetworkLayer() != nil && f.NetworkLayer().NetworkFlow().Src().String() == "10.0.0.99"
	}) {
		t.Errorf("the client has got %v", frame)
	}

	dom0.run(t, fmt.Sprintf(xenConfig, "stranger", kernel, initrd, "00:16:3e:00:00:07", "-p"))
	dom0.await(t, "neutrino status | grep 'device vif.*stays closed.*00:16:3e:00:00:07'")
	dom0.run(t, "xl destroy stranger; xl destroy guest")
	cloud.Await("ports/"+port.ID, "status", "DOWN")
	dom0.await(t, healthy)
}
