// Package ovstest runs tests against a real userspace Open vSwitch in a private network
// namespace. It needs root.
package ovstest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"neutrino/agent/hostnet"
)

const insideVariable = "NEUTRINO_OVSTEST_INSIDE"

// Main runs a package's tests in a network namespace of their own; call it from TestMain.
// The whole process moves, so code under test may use any goroutine. The tests share the
// namespace, and so cannot be parallel.
func Main(m *testing.M) {
	if os.Getenv(insideVariable) != "" {
		must(exec.Command("ip", "link", "set", "lo", "up").Run())
		os.Exit(m.Run())
	}
	self, err := os.Executable()
	must(err)
	runtime.LockOSThread()                      // Pdeathsig follows the thread.
	child := exec.Command(self, os.Args[1:]...) //nolint:gosec // It is this same test binary.
	child.Env = append(os.Environ(), insideVariable+"=1")
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if err := child.Run(); !errors.As(err, new(*exec.ExitError)) {
		must(err)
	}
	os.Exit(child.ProcessState.ExitCode())
}

func must(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "ovstest: cannot enter a private network namespace, which needs root:", err)
		os.Exit(1)
	}
}

// CleanLinks deletes the namespace's devices when the test ends.
func CleanLinks(t testing.TB) {
	t.Helper()
	if os.Getenv(insideVariable) == "" {
		t.Fatal("this test would alter the machine's own network: call ovstest.Main from TestMain")
	}
	t.Cleanup(func() {
		links, err := hostnet.Links()
		for name, link := range links {
			if link.Kind == "veth" || link.Kind == "tuntap" {
				err = errors.Join(err, hostnet.DeleteLink(name))
			}
		}
		if err != nil {
			t.Error(err)
		}
	})
}

// OVS is a running Open vSwitch.
type OVS struct {
	// RunDir holds its sockets, database and logs.
	RunDir           string
	Database, Switch *Daemon
	t                testing.TB
}

// Start runs both daemons on an empty database until the test ends.
func Start(t testing.TB) *OVS {
	t.Helper()
	return start(t, "--disable-system")
}

// StartWithKernel is Start with the kernel datapath on offer. That datapath's devices last
// as long as the namespace, so run such a test apart from the others.
func StartWithKernel(t testing.TB) *OVS {
	t.Helper()
	return start(t)
}

func start(t testing.TB, switchFlags ...string) *OVS {
	t.Helper()
	CleanLinks(t)
	// A test's own directory can be too long for a socket's path.
	dir, err := os.MkdirTemp("", "ovs") //nolint:usetesting // See above.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	o := &OVS{RunDir: dir, t: t}
	database, socket := filepath.Join(dir, "conf.db"), filepath.Join(dir, "db.sock")
	o.Run("ovsdb-tool", "create", database)
	o.Database = o.daemon(socket, "ovsdb-server", database, "--remote=punix:"+socket)
	o.Run("ovs-vsctl", "--no-wait", "init")
	o.Switch = o.daemon(filepath.Join(dir, "ovs-vswitchd.ctl"), "ovs-vswitchd", switchFlags...)
	o.Run("ovs-vsctl", "--timeout=60", "wait-until", "Open_vSwitch", ".", "datapath_types!=[]")
	return o
}

// Run runs a command, such as ovs-vsctl or ip, that must succeed, and returns its output.
func (o *OVS) Run(name string, arguments ...string) string {
	o.t.Helper()
	return output(o.t, o.command(name, arguments...))
}

func (o *OVS) command(name string, arguments ...string) *exec.Cmd {
	command := exec.Command(name, arguments...) //nolint:gosec // Tests choose their commands.
	command.Env = append(os.Environ(), "OVS_RUNDIR="+o.RunDir, "OVS_DBDIR="+o.RunDir, "OVS_LOGDIR="+o.RunDir)
	return command
}

// Shell runs a script that must succeed, in a namespace or, given nil, in the test's own.
func Shell(t testing.TB, namespace *hostnet.Namespace, script string) string {
	t.Helper()
	arguments := []string{"sh", "-ec", script}
	if namespace != nil {
		arguments = append([]string{"nsenter", "--net=" + namespace.Path()}, arguments...)
	}
	return output(t, exec.Command(arguments[0], arguments[1:]...)) //nolint:gosec // Tests choose their commands.
}

func output(t testing.TB, command *exec.Cmd) string {
	t.Helper()
	text, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, text)
	}
	return strings.TrimSpace(string(text))
}

// Namespace makes a further network namespace that lasts until the test ends.
func Namespace(t testing.TB) *hostnet.Namespace {
	t.Helper()
	namespace, err := hostnet.NewNamespace()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = namespace.Close() })
	return namespace
}

// Eventually waits until a condition holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// Daemon is ovsdb-server or ovs-vswitchd.
type Daemon struct {
	ovs       *OVS
	socket    string
	arguments []string
	running   *exec.Cmd
}

func (o *OVS) daemon(socket, name string, arguments ...string) *Daemon {
	control := "--unixctl=" + filepath.Join(o.RunDir, name+".ctl")
	d := &Daemon{ovs: o, socket: socket, arguments: append([]string{name, control, "--log-file"}, arguments...)}
	o.t.Cleanup(d.Kill)
	d.Start()
	return d
}

// Start runs the daemon again after Kill.
func (d *Daemon) Start() {
	t := d.ovs.t
	t.Helper()
	command := d.ovs.command(d.arguments[0], d.arguments[1:]...)
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		t.Fatalf("%v: install openvswitch-switch", err)
	}
	d.running = command
	Eventually(t, d.arguments[0]+" listens", func() bool {
		connection, err := net.Dial("unix", d.socket)
		return err == nil && connection.Close() == nil
	})
}

// Kill ends the daemon at once, as a crash would.
func (d *Daemon) Kill() {
	if d.running != nil {
		_ = d.running.Process.Kill()
		_ = d.running.Wait()
		d.running = nil
	}
}

// Pause freezes the daemon with its sockets open.
func (d *Daemon) Pause() { d.signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (d *Daemon) Resume() { d.signal(syscall.SIGCONT) }

func (d *Daemon) signal(signal syscall.Signal) {
	if err := d.running.Process.Signal(signal); err != nil {
		d.ovs.t.Fatal(err)
	}
}
