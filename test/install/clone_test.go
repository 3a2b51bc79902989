//go:build root && long

package install

import (
	"os"
	"path/filepath"
	"testing"

	"neutrino/test/lab"
)

// publish commits the source tree as it is now to a new repository, and returns its URL.
func publish(t *testing.T) string {
	source, err := lab.SourceRoot()
	lab.Must(t, err)
	repository := filepath.Join(t.TempDir(), "neutrino.git")
	local(t, source, "git", "init", "--quiet", "--bare", repository)
	for _, args := range [][]string{{"add", "--all"}, {"commit", "--quiet", "--message", "Test"}, {"tag", "v1.2.3"}} {
		local(t, source, append([]string{"env", "GIT_CONFIG_GLOBAL=" + os.DevNull, "git", "--git-dir", repository, "--work-tree", source,
			"-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
	}
	return "file://" + repository
}

// container is a shell in a node, whose files are an overlay on this machine's.
func container(t *testing.T, l *lab.Lab, name string) *machine {
	t.Helper()
	node := l.Node(name)
	m := &machine{name: name, shared: node.Path("machine", "run", "home"), inside: "/run/home"}
	lab.Must(t, os.MkdirAll(m.shared, 0o755))
	// All that the shell starts ends with it, being in its PID namespace.
	shell := node.Command(t.Context(), "unshare", "--mount", "--propagation", "private", "--pid", "--kill-child", "testdata/container", node.Path("machine"))
	shell.Cmd.Stderr = os.Stderr
	var err error
	m.input, err = shell.Cmd.StdinPipe()
	lab.Must(t, err)
	lab.Must(t, shell.Start())
	t.Cleanup(func() { _ = shell.Cmd.Wait() })
	return m
}

func TestMainJobFromAClone(t *testing.T) {
	bare := lab.New(t, lab.Options{Hosts: 1, Bare: true, Binary: os.DevNull})
	m := container(t, bare, "h1")
	local(t, m.shared, "git", "clone", "--quiet", publish(t), "neutrino")
	local(t, filepath.Join(m.shared, "neutrino"), "make", "bin/neutrino")
	m.expect(t, `make -C neutrino install; echo 'log_level = "warn"' >>/etc/neutrino/server.toml
		make -C neutrino install; rm -r neutrino; cat /etc/neutrino/server.toml`, `log_level = "warn"`)
	m.checkInstalled(t, "/usr/local", "1.2.3")

	l := lab.New(t, lab.Options{Hosts: 2, Binary: bare.Node("h1").Path("machine", "upper", "usr", "local", "bin", "neutrino")})
	cloud := l.Cloud(t)
	network := cloud.Network("web", "10.0.0.0/24")
	cloud.Router("web", network)
	balancer, open := cloud.LoadBalancer("web", network.Subnets[0]), lab.Groups(cloud.OpenGroup())
	pool := balancer.Listen("TCP", 80, "ROUND_ROBIN")
	for name, host := range map[string]string{"a": "h1", "b": "h2"} {
		member := cloud.Workload(name, host, network, open)
		member.Serve(t, 8080)
		pool.Add(member, 8080)
	}
	public := cloud.FloatingIP(balancer.PortID).Addr
	l.CatchUp(t)
	l.Outside().Reach(t, lab.TCP(public, 80))
	if spread := l.Outside().Spread(t, lab.TCP(public, 80), 10); spread["a"] == 0 || spread["b"] == 0 {
		t.Errorf("the calls went to %v, not to both members", spread)
	}
}
