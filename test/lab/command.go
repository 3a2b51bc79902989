package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Environment returns the variables that a command in the node gets: this process's, the
// admin's OS_* ones, and those that lead to a host's OVS and agent or to a server's database.
func (n *Node) Environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		// These would point a command at some other deployment, or at a proxy it cannot reach.
		return name == "PATH" || name == "NEUTRINO_LAB" ||
			strings.HasPrefix(name, "OS_") || strings.HasPrefix(name, "OVS_") ||
			strings.HasPrefix(name, "NEUTRINO_") && !strings.HasPrefix(name, "NEUTRINO_LAB_") ||
			strings.HasSuffix(strings.ToLower(name), "_proxy")
	})
	env = append(env, "NEUTRINO_LAB="+n.lab.Name, "PATH="+n.lab.searchPath())
	// There are no credentials until the server has started once.
	if admin, err := n.lab.credentials(); err == nil {
		if n.isHost() {
			server := n.lab.Server()
			admin.Auth["auth_url"], admin.CACert = "https://"+server.endpoint(9696)+"/identity/v3", server.Path("state", "ca.pem")
		}
		env = append(env, admin.environment()...)
	}
	if n.isHost() {
		ovs := n.Path("ovs")
		env = append(env, "OVS_RUNDIR="+ovs, "OVS_DBDIR="+ovs, "OVS_LOGDIR="+ovs, "OVS_SYSCONFDIR="+ovs,
			"NEUTRINO_RUN_DIR="+n.Path("run"), "NEUTRINO_PIN_DIR="+n.PinDir(), "NEUTRINO_STATE_DIR="+n.Path("state"))
	}
	return append(env, n.serverEnvironment()...)
}

// serverEnvironment leads the server, and the tools that act on its database, to that database.
func (n *Node) serverEnvironment() []string {
	if !n.isServer() || n.lab.Options.Bare {
		return nil
	}
	env := []string{"NEUTRINO_STATE_DIR=" + n.Path("state")}
	if n.lab.Options.clustered() {
		env = append(env, "NEUTRINO_DATABASE="+n.lab.databaseURL())
	}
	return env
}

func (l *Lab) searchPath() string {
	return filepath.Dir(l.Options.Binary) + ":" + os.Getenv("PATH") + ":/usr/sbin:/sbin"
}

func (l *Lab) lookPath(program string) (string, error) {
	if strings.Contains(program, "/") {
		return exec.LookPath(program)
	}
	for _, dir := range filepath.SplitList(l.searchPath()) {
		if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil && filepath.IsAbs(path) {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s: %w", program, exec.ErrNotFound)
}

// enter is Do with a /sys that shows the node's devices, as programs expect.
func (n *Node) enter(fn func() error) error {
	return n.Do(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("make a mount namespace: %w", err)
		}
		// Keep the next mount from reaching the machine's own /sys.
		if err := unix.Mount("", "/sys", "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
			return fmt.Errorf("detach /sys: %w", err)
		}
		if err := unix.Mount(n.Name, "/sys", "sysfs", 0, ""); err != nil {
			return fmt.Errorf("mount the node's /sys: %w", err)
		}
		return fn()
	})
}

// Exec replaces this process with a command in the node. It returns only on failure.
func (n *Node) Exec(argv ...string) error {
	path, err := n.lab.lookPath(argv[0])
	if err != nil {
		return err
	}
	env := n.Environment()
	return n.enter(func() error { return fmt.Errorf("run %s: %w", path, unix.Exec(path, argv, env)) })
}

// Command is a program that runs in a node. Set its Stdin, Stdout and so on before Start.
type Command struct {
	Cmd  *exec.Cmd
	node *Node
	// lookErr is why the program was not found.
	lookErr error
}

// errOutsideNode stops Cmd's own Start, Run and Output, which would put the program on the machine's network.
var errOutsideNode = errors.New("this would run outside the lab: use Command.Start or Command.Output, not those of Cmd")

// Command prepares a program to run in the node, with the node's Environment.
func (n *Node) Command(ctx context.Context, argv ...string) *Command {
	path, err := n.lab.lookPath(argv[0])
	cmd := exec.CommandContext(ctx, path, argv[1:]...)
	cmd.Err = errOutsideNode
	cmd.Env = n.Environment()
	return &Command{Cmd: cmd, node: n, lookErr: err}
}

// Start starts the command. The caller waits for it with Cmd.Wait.
func (c *Command) Start() error {
	if c.lookErr != nil {
		return c.lookErr
	}
	c.Cmd.Err = nil
	return c.node.enter(c.Cmd.Start)
}

// Output runs the command and returns its standard output, trimmed. An error quotes what
// the command said.
func (c *Command) Output() (string, error) {
	var stdout, stderr bytes.Buffer
	c.Cmd.Stdout, c.Cmd.Stderr = &stdout, &stderr
	err := c.Start()
	if err == nil {
		err = c.Cmd.Wait()
	}
	output := strings.TrimSpace(stdout.String())
	if exit := new(exec.ExitError); errors.As(err, &exit) {
		said := strings.TrimSpace(output + "\n" + stderr.String())
		err = fmt.Errorf("%s in %s: %w: %s", filepath.Base(c.Cmd.Path), c.node.Name, err, said)
	}
	return output, err
}

// Run runs a program in the node, which must succeed, and returns its standard output.
func (n *Node) Run(t T, argv ...string) string {
	t.Helper()
	return n.run(t, nil, argv)
}

// run is Run with variables that override the node's.
func (n *Node) run(t T, env, argv []string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 4*Patience())
	defer cancel()
	command := n.Command(ctx, argv...)
	command.Cmd.Env = append(command.Cmd.Env, env...)
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%q: %v", argv, err)
	}
	return output
}
