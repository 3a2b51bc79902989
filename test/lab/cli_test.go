//go:build root && long

package lab_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"neutrino/test/lab"
)

// tool runs neutrino-lab on a lab of its own.
type tool struct {
	t          *testing.T
	path, name string
}

func newTool(t *testing.T) tool {
	return tool{t: t, path: filepath.Join(filepath.Dir(lab.Binary(t)), "neutrino-lab"), name: lab.OwnedName(t)}
}

func (c tool) command(args ...string) *exec.Cmd {
	cmd := exec.Command(c.path, args...)
	cmd.Env = append(os.Environ(), "NEUTRINO_LAB="+c.name)
	return cmd
}

func (c tool) run(args ...string) string {
	c.t.Helper()
	output, err := c.command(args...).CombinedOutput()
	if err != nil {
		c.t.Fatalf("neutrino-lab %q: %v: %s", args, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (c tool) refuses(want string, args ...string) {
	c.t.Helper()
	if output, err := c.command(args...).CombinedOutput(); err == nil || !strings.Contains(string(output), want) {
		c.t.Errorf("neutrino-lab %q: got %v and %q, want an error with %q", args, err, output, want)
	}
}

// traces finds what is left of the lab by other means than the lab's own: its files, its
// mounts in every mount namespace, and the processes that carry its name.
func (c tool) traces() (found []string) {
	dir := "/run/neutrino-lab-" + c.name
	if _, err := os.Lstat(dir); err == nil {
		found = append(found, dir)
	}
	processes, err := filepath.Glob("/proc/[0-9]*")
	lab.Must(c.t, err)
	for _, process := range processes {
		// A process that has just exited has neither file.
		environment, _ := os.ReadFile(process + "/environ")
		mounts, _ := os.ReadFile(process + "/mounts")
		if strings.Contains(string(environment), "NEUTRINO_LAB="+c.name+"\x00") {
			found = append(found, process)
		}
		if strings.Contains(string(mounts), dir+" ") || strings.Contains(string(mounts), dir+"/") {
			found = append(found, process+"/mounts")
		}
	}
	return found
}

func (c tool) checkGone() {
	c.t.Helper()
	if traces := c.traces(); len(traces) > 0 {
		c.t.Errorf("the lab left %v", traces)
	}
}

func machineLinks(t *testing.T) (names []string) {
	links, err := netlink.LinkList()
	lab.Must(t, err)
	for _, link := range links {
		names = append(names, link.Attrs().Name)
	}
	return names
}

func TestCommands(t *testing.T) {
	c, links := newTool(t), machineLinks(t)
	c.refuses("is not up", "exec", "h1", "--", "true")
	c.run("up")
	c.refuses("exists", "up")
	if now := machineLinks(t); !reflect.DeepEqual(now, links) {
		t.Errorf("the machine's own links went from %v to %v", links, now)
	}
	l, err := lab.Open(c.name)
	lab.Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			l.PrintLogs(t)
		}
	})
	cloud := l.Cloud(t)
	network := cloud.Network("net", "10.0.0.0/24")
	group := lab.Groups(cloud.OpenGroup())
	a, b := cloud.Port(network, group), cloud.Port(network, group)

	c.refuses("no host", "plug", a.ID, "--host", "h9", "--as", "a")
	c.refuses("already has a node", "plug", a.ID, "--host", "h1", "--as", "server")
	c.run("plug", a.ID, "--host", "h1", "--as", "a")
	c.run("plug", b.ID, "--host", "h2", "--as", "b")
	if status := cloud.Get("ports/" + a.ID)["status"]; status != "ACTIVE" {
		t.Errorf("after plug the port is %v", status)
	}
	got := c.run("exec", "a", "--", "cat", "/sys/class/net/eth0/address", "/sys/class/net/eth0/mtu")
	if want := fmt.Sprintf("%s\n%d", a.MAC, network.MTU); got != want {
		t.Errorf("eth0 has %q, want %q", got, want)
	}
	l.Node("b").Serve(t, 7)
	call := lab.TCP(b.V4(), 7)
	l.Node("a").Reach(t, call)

	if bridges := c.run("exec", "h1", "--", "ovs-vsctl", "list-br"); !strings.Contains(bridges, "br-int") {
		t.Errorf("h1 has the bridges %q", bridges)
	}
	if user := c.run("exec", "server", "--", "printenv", "OS_USERNAME"); user != "admin" {
		t.Errorf("OS_USERNAME is %q", user)
	}
	shell := c.command("exec", "outside", "--", "sh", "-c", "echo $$; exit 7")
	if pid, _ := shell.Output(); strings.TrimSpace(string(pid)) != strconv.Itoa(shell.Process.Pid) || shell.ProcessState.ExitCode() != 7 {
		t.Errorf("exec did not become the command: it was process %s, and ended with %v", pid, shell.ProcessState)
	}
	c.refuses("no node", "exec", "h9", "--", "true")

	c.refuses("no unit", "stop", "h1")
	for _, unit := range []string{"server", "h1/agent", "h1/ovs"} {
		for _, verb := range []string{"stop", "kill"} {
			c.run(verb, unit)
			if pids, err := l.PIDs(unit); err == nil {
				t.Errorf("after %s, %s runs as %v", verb, unit, pids)
			}
			c.run("start", unit)
		}
	}
	c.run("cut", "h2")
	l.Node("a").Blocked(t, call)
	c.run("mend", "h2")
	l.Node("a").Reach(t, call)

	c.refuses("no workload", "unplug", "h1")
	c.run("unplug", "a")
	cloud.Await("ports/"+a.ID, "status", "DOWN")
	c.refuses("no node", "exec", "a", "--", "true")

	if len(c.traces()) == 0 {
		t.Error("a running lab shows no traces, so their absence would prove nothing")
	}
	c.run("down")
	c.checkGone()
	c.run("down")
}

func TestDownAfterUpIsKilledInEachStep(t *testing.T) {
	for step, last := 1, false; !last; step++ {
		// The pauses only spread the kills over the step; any moment must do.
		for _, pause := range []time.Duration{0, 40 * time.Millisecond} {
			c := newTool(t)
			up := c.command("up", "--hosts", "2", "--verbose")
			progress, err := up.StderrPipe()
			lab.Must(t, err)
			lab.Must(t, up.Start())
			lines := bufio.NewScanner(progress)
			for range step {
				if !lines.Scan() {
					t.Fatalf("up ended before step %d: %v", step, up.Wait())
				}
			}
			last = lines.Text() == "start the agents"
			time.Sleep(pause)
			lab.Must(t, up.Process.Kill())
			t.Logf("up, %v into %q: %v", pause, lines.Text(), up.Wait())
			c.run("down")
			c.checkGone()
		}
	}
}

func TestFailedUpSaysWhyAndLeavesNothing(t *testing.T) {
	c := newTool(t)
	c.refuses("unknown flag: --nonesuch", "up", "--hosts", "1", "--agent-flag=--nonesuch")
	c.checkGone()
}

func TestOnlyTheLabsProcessesAreEnded(t *testing.T) {
	l := lab.New(t, lab.Options{Bare: true, Hosts: 1})
	bystander := exec.CommandContext(t.Context(), "cat")
	bystander.Env = []string{"NEUTRINO_LAB=" + l.Name}
	input, err := bystander.StdinPipe()
	lab.Must(t, err)
	lab.Must(t, bystander.Start())
	inside := l.Node("h1").Command(t.Context(), "sleep", "60")
	lab.Must(t, inside.Start())

	// The agent's number has been reused by a process that is not the lab's.
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", bystander.Process.Pid))
	lab.Must(t, err)
	identity := fmt.Appendf(nil, "%d %s\n", bystander.Process.Pid, strings.Fields(string(stat))[21])
	lab.Must(t, os.WriteFile(l.Path("pids", "h1-agent"), identity, 0o600))
	lab.Must(t, l.Kill("h1/agent"))
	lab.Must(t, lab.Down(l.Name))

	if err := inside.Cmd.Wait(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Errorf("the process in h1 ended with %v", err)
	}
	lab.Must(t, input.Close())
	if err := bystander.Wait(); err != nil {
		t.Errorf("the bystander ended with %v", err)
	}
}
