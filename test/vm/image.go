package vm

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"

	"neutrino/test/lab"
)

// hostPackages make a Debian host with Open vSwitch, libvirt and Xen. Its kernel is the stock one, from outside.
var hostPackages = []string{
	"systemd-sysv", "udev", "dbus", "kmod", "procps", "iproute2", "busybox", "curl", "openvswitch-switch", "haproxy",
	"libvirt-daemon-system", "libvirt-clients", "qemu-system-x86", "ipxe", "xen-utils-4.17", "xen-hypervisor-4.17-amd64",
}

// image is a folder with a host's disk, and Xen's hypervisor as QEMU can boot it.
type image string

func (i image) disk() string { return filepath.Join(string(i), "disk") }
func (i image) xen() string  { return filepath.Join(string(i), "xen") }

// buildImage takes its packages from where this machine's apt does, with that one's options.
const buildImage = `apt-config dump Acquire | grep -v '"";$' >apt.conf
cat /etc/apt/sources.list.d/debian.sources /etc/apt/sources.list 2>/dev/null |
	mmdebstrap --quiet --variant=apt --aptopt=./apt.conf --include="$0" bookworm root -
mkdir image
zcat root/boot/xen-*-amd64.gz >image/xen
mke2fs -q -t ext4 -d root image/disk 4G`

func hostImage(t lab.T) image {
	t.Helper()
	packages := strings.Join(hostPackages, ",")
	return image(cached(t, fmt.Sprintf("host-%.4x", sha256.Sum256([]byte(packages+buildImage))), func(work string) string {
		t.Logf("making a Debian host's disk, which takes a few minutes, once")
		// Mounts that an interrupted build leaves end with its namespace.
		_, err := output(work, "unshare", "--mount", "--propagation", "private", "sh", "-ec", buildImage, packages)
		lab.Must(t, err)
		return filepath.Join(work, "image")
	}))
}
