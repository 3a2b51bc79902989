//go:build root && long

package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

// podman is Debian's Podman on one of a lab's hosts, with folders, mounts and processes of its own.
type podman struct {
	s    *cniLab
	host *lab.Node
	dir  string
	// keeper holds the namespaces. Every process in them ends with it.
	keeper int
}

// Without shared memory, a Podman that is killed leaves no mount that would keep it from removing the container.
const podmanSettings = `[containers]
cgroups = "disabled"
default_ulimits = []
ipcns = "none"
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
runtime = "crun"
[network]
network_backend = "cni"
cni_plugin_dirs = [%q, "/usr/lib/cni"]
`

// podmanMounts hide the machine's own state from a Podman that has no flag for each place. The lab's folder stays in view.
const podmanMounts = `set -e
mount --rbind "$LAB" "$DIR/lab"
for folder in /run /var/lib /dev/shm /sys/fs/cgroup; do mount -t tmpfs tmpfs $folder; done
mkdir "$LAB" && mount --rbind "$DIR/lab" "$LAB"
echo ready
sleep infinity & wait`

func (s *cniLab) podman(host *lab.Node) *podman {
	t := s.t
	p := &podman{s: s, host: host, dir: t.TempDir()}
	for _, folder := range []string{"lab", "plugins", "net.d", "image/bin"} {
		lab.Must(t, os.MkdirAll(p.dir+"/"+folder, 0o755))
	}
	lab.Must(t, os.Symlink(s.Options.Binary, p.dir+"/plugins/neutrino"))
	lab.Must(t, os.WriteFile(p.dir+"/containers.conf", fmt.Appendf(nil, podmanSettings, p.dir+"/plugins"), 0o600))
	keeper := host.Command(context.Background(), "unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", podmanMounts)
	keeper.Cmd.Env, keeper.Cmd.Stderr = append(keeper.Cmd.Env, "LAB="+s.Path(), "DIR="+p.dir), os.Stderr
	output, err := keeper.Cmd.StdoutPipe()
	lab.Must(t, errors.Join(err, keeper.Start()))
	t.Cleanup(func() { _, _ = keeper.Cmd.Process.Kill(), keeper.Cmd.Wait() })
	_, err = bufio.NewReader(output).ReadString('\n')
	lab.Must(t, err)
	p.keeper = keeper.Cmd.Process.Pid

	host.Run(t, "sh", "-ec", `cd "$0"; cp /bin/busybox image/bin; chroot image /bin/busybox --install -s /bin; tar -C image -cf image.tar .`, p.dir)
	p.run("import", p.dir+"/image.tar", "busybox")
	return p
}

// configure writes a network's file. Podman 4.3 knows only version 1.0 of the specification.
func (p *podman) configure(name string, extra ...lab.Fields) {
	lab.Must(p.s.t, os.WriteFile(p.dir+"/net.d/"+name+".conflist", p.s.conflist(p.host, "1.0.0", name, extra...), 0o644))
}

func (p *podman) command(args ...string) *lab.Command {
	ctx, cancel := context.WithTimeout(context.Background(), 6*lab.Patience())
	p.s.t.Cleanup(cancel)
	namespaces := fmt.Sprintf("/proc/%d/ns/", p.keeper)
	command := p.host.Command(ctx, slices.Concat([]string{
		"nsenter", "--mount=" + namespaces + "mnt", "--pid=" + namespaces + "pid_for_children", "podman", "--storage-driver", "vfs",
		"--root", "/var/lib/podman", "--runroot", "/run/podman", "--network-config-dir", p.dir + "/net.d",
	}, args)...)
	command.Cmd.Env = append(command.Cmd.Env, "CONTAINERS_CONF="+p.dir+"/containers.conf")
	return command
}

func (p *podman) run(args ...string) string {
	p.s.t.Helper()
	output, err := p.command(args...).Output()
	lab.Must(p.s.t, err)
	return output
}

// killCaller kills the Podman whose plugin is waiting for the server, and perhaps that plugin. It returns when they have ended.
func (p *podman) killCaller(pluginToo bool) error {
	all, err := procfs.AllProcs()
	for _, process := range all {
		// Only this Podman runs the plugin by this path.
		if argv, _ := process.CmdLine(); !slices.Equal(argv, []string{p.dir + "/plugins/neutrino"}) {
			continue
		} else if env, _ := process.Environ(); slices.Contains(env, "CNI_COMMAND=VERSION") {
			continue
		}
		stat, err := process.Stat()
		if err == nil {
			err = killAndWait(stat.PPID)
		}
		if err == nil && pluginToo {
			err = killAndWait(process.PID)
		}
		return err
	}
	return errors.Join(err, errors.New("no plugin is running"))
}

func killAndWait(pid int) error {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0); err != nil {
		return err
	}
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// serve starts a container whose web page is its name.
func (p *podman) serve(name string, flags ...string) {
	p.s.t.Helper()
	p.run(slices.Concat([]string{"run", "--detach", "--pull=never", "--stop-timeout=0", "--name", name}, flags,
		[]string{"busybox", "sh", "-c", "echo " + name + " >/index.html; exec httpd -f -p 8080 -h /"})...)
}

func (p *podman) address(name, network string) string {
	p.s.t.Helper()
	return p.run("inspect", "--format", "{{.NetworkSettings.Networks."+network+".IPAddress}}", name)
}

// wantPage waits until a container can fetch another's page.
func (p *podman) wantPage(name, from, want string) {
	p.s.t.Helper()
	lab.Eventually(p.s.t, name+" to fetch "+from, func() error {
		page, err := p.command("exec", name, "timeout", "3", "wget", "-qO-", "http://"+from).Output()
		if err == nil && strings.TrimSpace(page) != want {
			return fmt.Errorf("the page is %q, not %q", page, want)
		}
		return err
	})
}
