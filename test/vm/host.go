package vm

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"neutrino/test/lab"
)

// SharedInHost is where a Host has its Shared folder.
const SharedInHost = "/srv/shared"

// HostOptions describe a whole Debian machine.
type HostOptions struct {
	Name string
	// Address is that of eth0, on the lab's underlay.
	Address netip.Prefix
	// External adds ext0, on the public network.
	External bool
	// Xen boots the hypervisor, with the machine as dom0.
	Xen bool
}

// Host is that machine, under emulation, with systemd. Its disk lasts through a reboot, and ends with the test.
type Host struct {
	// Shared is a folder that it sees too.
	Shared string
	// Shell is the input of a root shell, which each boot starts in SharedInHost.
	Shell io.Writer
}

const hostInit = mountsAndModules + `until [ -e /dev/vda ]; do sleep 0.1; done
mkdir -p /disk && mount -t ext4 /dev/vda /disk && cp -a /overlay/. /disk
share() { mkdir -p "/disk$2"; mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "/disk$2"; }
share modules /usr/lib/modules ro,cache=loose
share shared ` + SharedInHost + ` rw
for unit in shell systemd-networkd; do chroot /disk systemctl --quiet enable $unit; done
exec switch_root /disk /lib/systemd/systemd
`

// The shell does not hold a reboot up with what it has started.
const shellUnit = `[Unit]
After=multi-user.target
[Service]
ExecStart=/bin/bash -c 'exec bash -e </dev/virtio-ports/shell'
WorkingDirectory=` + SharedInHost + `
Environment=HOME=/root
KillSignal=SIGKILL
[Install]
WantedBy=graphical.target
`

// BootHost starts the machine on a lab's fabric, and does not wait for it. Its console goes to the lab's logs.
func BootHost(t lab.T, l *lab.Lab, options HostOptions) *Host {
	t.Helper()
	k, disk := stockKernel(t), hostImage(t)
	// A lab's own folders are in memory.
	dir, err := os.MkdirTemp("", "neutrino-host")
	lab.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	host := &Host{Shared: filepath.Join(dir, "shared")}
	lab.Must(t, os.Mkdir(host.Shared, 0o755))

	files := map[string]string{
		"init": hostInit, "overlay/etc/systemd/system/shell.service": shellUnit,
		"overlay/etc/hostname": options.Name + "\n", "overlay/etc/hosts": "127.0.0.1 localhost " + options.Name + "\n",
	}
	argv := append(emulator(), "-smp", "2", "-m", "2560", "-serial", "file:"+l.Path("logs", options.Name+"-console.log"),
		"-drive", "if=virtio,format=raw,snapshot=on,file="+disk.disk(),
		"-virtfs", share("modules", filepath.Join(k.root, "lib", "modules"))+",readonly=on", "-virtfs", share("shared", host.Shared),
		"-chardev", "stdio,id=shell,signal=off", "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=shell,name=shell")
	addNIC := func(name string, segment lab.Segment, settings string) {
		tap, mac := "vm."+options.Name+"."+name, fmt.Sprintf("52:54:00:00:%02x:%02x", len(files), options.Address.Addr().As4()[3])
		lab.Must(t, l.AddTap(tap, segment))
		// With no virtio header, frames are as on a wire.
		argv = append(argv, "-netdev", "tap,script=no,downscript=no,vnet_hdr=off,id="+name+",ifname="+tap, "-device", "virtio-net-pci,romfile=,netdev="+name+",mac="+mac)
		files["overlay/etc/systemd/network/10-"+name+".link"] = "[Match]\nMACAddress=" + mac + "\n[Link]\nName=" + name + "\n"
		files["overlay/etc/systemd/network/10-"+name+".network"] = "[Match]\nName=" + name + "\n[Network]\nIPv6AcceptRA=no\n" + settings + "\n"
	}
	addNIC("eth0", lab.Underlay, "Address="+options.Address.String())
	if options.External {
		addNIC("ext0", lab.External, "LinkLocalAddressing=no\n[Link]\nRequiredForOnline=no")
	}
	initrd := initramfs(t, dir, []string{"virtio_pci", "virtio_blk", "virtio_console", "9pnet_virtio", "9p", "crc32c_generic", "ext4"}, files)
	if options.Xen {
		argv = append(argv, "-kernel", disk.xen(), "-append", "console=com1 com1=115200 dom0_mem=1792M,max:1792M spec-ctrl=no",
			"-initrd", k.image()+" console=hvc0 quiet mitigations=off,"+initrd)
	} else {
		argv = append(argv, "-kernel", k.image(), "-initrd", initrd, "-append", strings.Join(kernelArguments, " "))
	}

	qemu := l.Fabric().Command(t.Context(), argv...)
	qemu.Cmd.Stderr = os.Stderr
	host.Shell, err = qemu.Cmd.StdinPipe()
	lab.Must(t, err)
	lab.Must(t, qemu.Start())
	t.Cleanup(func() { _, _ = qemu.Cmd.Process.Kill(), qemu.Cmd.Wait() })
	return host
}

// PutXenGuest writes the kernel and the initrd of a small guest into the shared folder. The guest gets
// its address by DHCP, and then runs a busybox shell script.
func (h *Host) PutXenGuest(t lab.T, script string) (kernel, initrd string) {
	t.Helper()
	image, err := os.ReadFile(stockKernel(t).image())
	lab.Must(t, err)
	lab.Must(t, os.WriteFile(filepath.Join(h.Shared, "vmlinuz"), image, 0o644))
	made := initramfs(t, h.Shared, []string{"xen-netfront"}, map[string]string{"main": dhcpScript + script, "lease": leaseScript})
	return filepath.Join(SharedInHost, "vmlinuz"), filepath.Join(SharedInHost, filepath.Base(made))
}
