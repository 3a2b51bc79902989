package vm

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"neutrino/test/lab"
)

// machineModules are all that tests may use in the machine, which loads none on demand.
var machineModules = []string{
	"virtio_pci", "9pnet_virtio", "9p",
	"veth", "bridge", "tun", "dummy", "bonding", "8021q",
	"openvswitch", "sch_ingress", "sch_tbf", "cls_bpf",
	"vxlan", "geneve", "ip_gre", "ip6_gre", "sctp",
}

// The machine sees this one's files, read-only. The source tree is shared apart because a
// tmpfs may hide it, and the scratch folder because it is writable.
const machineScript = `share() { mkdir -p "$2"; mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"; }
share root /host ro,cache=loose
for dir in run tmp var/tmp; do mount -t tmpfs tmpfs /host/$dir; done
for dir in proc sys dev; do mount --bind /$dir /host/$dir; done
mkdir /dev/shm
ln -s /proc/self/fd /dev/fd
mount -t tmpfs tmpfs /host/dev/shm
mount -t bpf bpf /host/sys/fs/bpf
share source /host%[1]s ro,cache=loose
share scratch /host%[2]s rw,cache=mmap
echo 1 >/proc/sys/net/core/fb_tunnels_only_for_init_net
cp /job /host/run/job
# In the first ten seconds after a boot, Open vSwitch 3.1 counts no CPUs, and so loses the kernel datapath's misses.
until [ "$(cut -d. -f1 /proc/uptime)" -ge 10 ]; do sleep 0.2; done
exec chroot /host /usr/bin/env -i HOME=/tmp PATH=/usr/sbin:/usr/bin:/sbin:/bin /bin/sh -e /run/job
`

// Run boots the stock kernel with no network device, and runs a shell script in it as root.
// The script sees this machine's files, and may write only to /run, /tmp and scratch, a
// folder that both share. Run returns the console's output, with an error if the script failed.
func Run(ctx context.Context, t lab.T, scratch, script string) (string, error) {
	t.Helper()
	source, err := lab.SourceRoot()
	lab.Must(t, err)
	argv := bootArguments(t, scratch, machineModules, map[string]string{
		"main": fmt.Sprintf(machineScript, quote(source), quote(scratch)),
		"job":  script,
	})
	argv = append(argv, "-smp", "2", "-m", "3072",
		"-virtfs", share("root", "/")+",readonly=on",
		"-virtfs", share("source", source)+",readonly=on",
		"-virtfs", share("scratch", scratch))

	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// Pdeathsig follows the thread that started the command, so keep that thread alive.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	console, err := cmd.CombinedOutput()
	if err != nil {
		return string(console), fmt.Errorf("%s: %w; its console says:\n%s", argv[0], errors.Join(ctx.Err(), err), console)
	}
	return finished(string(console))
}

func share(tag, path string) string {
	return "local,security_model=none,multidevs=remap,mount_tag=" + tag + ",path=" + strings.ReplaceAll(path, ",", ",,")
}
