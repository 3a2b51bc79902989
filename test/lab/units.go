package lab

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	ovsSchema = "/usr/share/openvswitch/vswitch.ovsschema"
	// apiAddress is on the loopback of the node "server".
	apiAddress = "127.0.0.1:9696"
)

// Start starts a unit and waits until it is ready. A unit is "server", "h1/agent" or "h1/ovs",
// and with several servers also "server2", "nats1" or "postgres".
func (l *Lab) Start(ctx context.Context, unit string) error { return l.start(ctx, unit, true) }

// Launch is Start without the wait, for an agent that cannot reach the server or OVS yet.
func (l *Lab) Launch(ctx context.Context, unit string) error { return l.start(ctx, unit, false) }

// Stop asks a unit to exit, and waits until it has.
func (l *Lab) Stop(unit string) error { return l.end(unit, unix.SIGTERM) }

// Kill ends a unit as a crash would.
func (l *Lab) Kill(unit string) error { return l.end(unit, unix.SIGKILL) }

// Signal sends a signal, such as SIGSTOP, to each of a unit's processes.
func (l *Lab) Signal(unit string, signal unix.Signal) error {
	return l.eachProcess(unit, func(p process) error { return unix.PidfdSendSignal(p.fd, signal, nil, 0) })
}

// PIDs returns a unit's processes, in the order that they start.
func (l *Lab) PIDs(unit string) (pids []int, err error) {
	err = l.eachProcess(unit, func(p process) error {
		pids = append(pids, p.pid)
		return nil
	})
	return pids, err
}

// Log returns all that a unit has logged.
func (l *Lab) Log(unit string) (string, error) {
	daemons, err := l.daemons(unit)
	var log strings.Builder
	for _, d := range daemons {
		text, err := os.ReadFile(d.logPath())
		if err != nil {
			return "", err
		}
		log.Write(text)
	}
	return log.String(), err
}

func (l *Lab) eachProcess(unit string, fn func(process) error) error {
	daemons, err := l.daemons(unit)
	for _, d := range daemons {
		p, running := d.process()
		if !running {
			return fmt.Errorf("%s is not running", d)
		}
		err := fn(p)
		p.close()
		if err != nil {
			return err
		}
	}
	return err
}

func (l *Lab) start(ctx context.Context, unit string, wait bool) error {
	daemons, err := l.daemons(unit)
	for i, d := range daemons {
		if err := d.launch(ctx); err != nil {
			return err
		}
		if wait || i < len(daemons)-1 {
			if err := d.awaitReady(ctx); err != nil {
				return err
			}
		}
	}
	return err
}

func (l *Lab) end(unit string, signal unix.Signal) error {
	daemons, err := l.daemons(unit)
	for _, d := range slices.Backward(daemons) {
		if err := d.end(signal); err != nil {
			return err
		}
	}
	return err
}

// daemons returns a unit's programs, in the order that they start.
func (l *Lab) daemons(unit string) ([]daemon, error) {
	name, part, _ := strings.Cut(unit, "/")
	switch node := l.Node(name); {
	case unit == name && node.isServer():
		return []daemon{l.serverDaemon(node)}, nil
	case unit == name && node.indexIn(l.NATS()) >= 0:
		return []daemon{l.natsDaemon(node)}, nil
	case unit == postgresNode && l.Options.clustered():
		return []daemon{l.postgresDaemon()}, nil
	case node.isHost() && part == "agent":
		return []daemon{l.agentDaemon(node)}, nil
	case node.isHost() && part == "ovs":
		return []daemon{ovsdbDaemon(node), vswitchdDaemon(node)}, nil
	}
	var names []string
	for _, node := range l.controlNodes() {
		names = append(names, node.Name)
	}
	return nil, fmt.Errorf("there is no unit %q: name %s, HOST/agent or HOST/ovs, with a host from h1 to h%d",
		unit, strings.Join(names, ", "), l.Options.Hosts)
}

func (l *Lab) serverDaemon(server *Node) daemon {
	argv := func(context.Context) ([]string, error) {
		return append([]string{l.Options.Binary, "server",
			"--state-dir", server.Path("state"),
			"--listen", apiAddress,
			"--listen", server.endpoint(9696),
			server.busFlag(),
			"--tunnel-type", l.Options.TunnelType,
			"--underlay-mtu", strconv.Itoa(l.Options.UnderlayMTU),
			"--ipv6-underlay=" + strconv.FormatBool(l.Options.IPv6Underlay),
		}, l.Options.ServerFlags...), nil
	}
	ready := func(ctx context.Context) error {
		_, err := request(ctx, server.HTTP(), http.MethodGet, "http://"+apiAddress+"/readyz")
		return err
	}
	return daemon{node: server, name: server.Name, argv: argv, ready: ready}
}

func (l *Lab) agentDaemon(host *Node) daemon {
	argv := func(ctx context.Context) ([]string, error) {
		token, err := l.joinToken(ctx, host)
		argv := []string{l.Options.Binary, "agent",
			"--host", host.Name,
			"--server", "https://" + ServerAddr.String() + ":9696",
			"--token", token,
			"--state-dir", host.Path("state"),
			"--run-dir", host.Path("run"),
			"--pin-dir", host.PinDir(),
			"--local-ip", host.TunnelAddr().String(),
			"--hook", l.Options.Hook,
		}
		if link := host.ExternalLink(); link != "" {
			argv = append(argv, "--bridge-mappings", "public:br-public", "--physical-interfaces", "public:"+link)
		}
		return slices.Concat(argv, l.Options.AgentFlags, l.Options.HostFlags[host.Name]), err
	}
	ready := func(ctx context.Context) error {
		_, err := host.Agent(ctx, http.MethodGet, "/readyz")
		return err
	}
	return daemon{node: host, name: "agent", argv: argv, ready: ready}
}

// joinToken keeps a host's token, so that its agent can restart while the server is away.
func (l *Lab) joinToken(ctx context.Context, host *Node) (string, error) {
	path := host.Path("join-token")
	if token, err := os.ReadFile(path); err == nil {
		return string(token), nil
	}
	token, err := l.Server().Command(ctx, l.Options.Binary, "join-token", "--state-dir", l.Server().Path("state")).Output()
	if err != nil {
		return "", err
	}
	return token, os.WriteFile(path, []byte(token), 0o600)
}

func ovsdbDaemon(host *Node) daemon {
	database := host.Path("ovs", "conf.db")
	argv := func(ctx context.Context) ([]string, error) {
		err := os.MkdirAll(host.Path("ovs"), 0o700)
		if _, missing := os.Stat(database); err == nil && missing != nil {
			_, err = host.Command(ctx, "ovsdb-tool", "create", database, ovsSchema).Output()
		}
		return []string{"ovsdb-server", database, "--remote=punix:" + host.Path("ovs", "db.sock"),
			"--pidfile", "-vsyslog:off", "-vconsole:warn"}, err
	}
	ready := func(ctx context.Context) error {
		_, err := host.Command(ctx, "ovs-vsctl", "-vsyslog:off", "--no-wait", "init").Output()
		return err
	}
	return daemon{node: host, name: "ovsdb-server", argv: argv, ready: ready}
}

func vswitchdDaemon(host *Node) daemon {
	argv := func(context.Context) ([]string, error) {
		argv := []string{"ovs-vswitchd", "--pidfile", "-vsyslog:off", "-vconsole:warn"}
		if !host.HasKernelOVS() {
			argv = append(argv, "--disable-system")
		}
		return argv, nil
	}
	ready := func(ctx context.Context) error {
		_, err := host.Command(ctx, "ovs-appctl", "-vsyslog:off", "version").Output()
		return err
	}
	return daemon{node: host, name: "ovs-vswitchd", argv: argv, ready: ready}
}

// HasKernelOVS reports whether the kernel has Open vSwitch's datapath.
func (n *Node) HasKernelOVS() bool {
	_, err := Inside(n, func() (*netlink.GenlFamily, error) { return netlink.GenlFamilyGet("ovs_datapath") })
	return err == nil
}

// request returns the body of a successful answer.
func request(ctx context.Context, client *http.Client, method, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, url, response.Status, strings.TrimSpace(string(body)))
	}
	return body, err
}
