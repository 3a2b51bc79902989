package vm

import (
	"context"
	"os"
	"time"

	"neutrino/test/lab"
)

const guestTimeout = 3 * time.Minute

// leaseScript is what udhcpc runs. It applies a lease and prints it.
const leaseScript = `#!/bin/sh
[ "$1" = bound ] || exit 0
echo "lease ip=$ip/$mask router=$router mtu=$mtu dns=$dns routes=$staticroutes"
[ -z "$mtu" ] || ip link set "$interface" mtu "$mtu"
ip address add "$ip/$mask" dev "$interface"
[ -z "$router" ] || ip route add default via "${router%% *}"
for server in $dns; do echo "nameserver $server"; done >/etc/resolv.conf
`

const dhcpScript = `ip link set eth0 up
udhcpc -i eth0 -s /lease -f -q -n -t 10 -T 1 -O mtu -O staticroutes
`

// Guest plugs a port into a tap on a lab host, and boots a real guest on it. The guest
// gets its address by DHCP, runs a busybox shell script and powers off, and then the port
// is unplugged. Guest returns the console's output, which includes a line such as
//
//	lease ip=10.0.0.5/24 router=10.0.0.1 mtu=1450 dns= routes=
//
// The test fails if there is no lease, or if a command of the script fails.
func Guest(t lab.T, host *lab.Node, port *lab.Port, script string) string {
	t.Helper()
	tap := "tap" + port.ID[:11]
	host.Run(t, "neutrino", "plug", port.ID, "--tap", tap)
	console := bootOnTap(t, host, tap, port.MAC.String(), dhcpScript+script)
	host.Run(t, "neutrino", "unplug", port.ID)
	return console
}

func bootOnTap(t lab.T, node *lab.Node, tap, mac, script string) string {
	t.Helper()
	dir, err := os.MkdirTemp(node.Path(), "guest")
	lab.Must(t, err)
	defer os.RemoveAll(dir)
	argv := bootArguments(t, dir, []string{"virtio_pci", "virtio_net"}, map[string]string{"main": script, "lease": leaseScript})
	argv = append(argv, "-m", "192",
		"-netdev", "tap,id=port,script=no,downscript=no,ifname="+tap,
		"-device", "virtio-net-pci,netdev=port,romfile=,mac="+mac)

	ctx, cancel := context.WithTimeout(t.Context(), guestTimeout)
	defer cancel()
	console, err := node.Command(ctx, argv...).Output()
	lab.Must(t, err)
	console, err = finished(console)
	lab.Must(t, err)
	return console
}
