package lab

import (
	"context"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
)

const (
	ovsSchema = "/usr/share/openvswitch/vswitch.ovsschema"
	// apiAddress is on the loopback of each server.
	apiAddress = "127.0.0.1:9696"
)

// largeMaps are those whose empty capacity costs the most memory.
var largeMaps = []string{
	"flows", "recent_flows", "affinities", "addresses", "members", "endpoints", "rules", "snat_blocks",
	"tallies", "counters", "services", "floating_ips", "schedules",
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

func (n *Node) busFlag() string {
	if !n.lab.Options.clustered() {
		return "--bus-listen=" + n.endpoint(4222)
	}
	var urls []string
	for _, node := range n.lab.NATS() {
		urls = append(urls, "tls://"+node.endpoint(4222))
	}
	return "--nats=" + strings.Join(urls, ",")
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
		if link := host.ExternalLink(); link != "" && l.Options.BGP {
			argv = append(argv, "--routed-networks", "public", "--route-table", strconv.Itoa(host.RouteTable()))
		} else if link != "" {
			argv = append(argv, "--bridge-mappings", "public:br-public", "--physical-interfaces", "public:"+link)
		}
		if l.Options.noPeriodicSync {
			argv = append(argv, "--resync-interval", "1000h")
		}
		if l.Options.SmallMaps {
			for _, name := range largeMaps {
				argv = append(argv, "--map-size", name+"=16384")
			}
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
