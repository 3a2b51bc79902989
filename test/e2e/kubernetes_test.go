//go:build root && long

package e2e

import (
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"

	"neutrino/test/lab"
)

var (
	kubeWeb, kubeAdmin, kubeDNS = kubePort{"TCP", 80, 30080}, kubePort{"TCP", 81, 30081}, kubePort{"UDP", 53, 30053}
	kubeOther, kubeSite         = kubePort{"TCP", 82, 30082}, kubePort{"TCP", 443, 30443}
	kubeDefaultMonitor          = kubeMonitor{delay: 5, timeout: 3, retries: 1, retriesDown: 3}
)

const kubeHealthPort, kubeSubnet = 32000, "10.0.0.0/24"

func TestKubernetesServices(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 2})
	// A connection's last packets may also outlive the node's only group.
	l.ExpectDrops(t, append(strings.Fields(strayDrops), "client_not_allowed", "egress_denied")...)
	// Parallel subtests would wait for the places of other labs.
	var clusters sync.WaitGroup
	for name, settings := range map[string]kubeSettings{
		"default": {"amphora", pools.LBMethodRoundRobin, false}, "default-sg": {"amphora", pools.LBMethodRoundRobin, true},
		"ovn": {"ovn", pools.LBMethodSourceIpPort, false}, "ovn-sg": {"ovn", pools.LBMethodSourceIpPort, true},
	} {
		clusters.Go(func() { t.Run(name, func(t *testing.T) { newKubeCluster(t, l, name, settings).live() }) })
	}
	clusters.Wait()
}

// kubeCluster is a project with three nodes, of which the controller knows a and b at first.
type kubeCluster struct {
	*kubeController
	cloud   *lab.Cloud
	outside *lab.Node
	a, b, c *lab.Workload
	// loseEndpoints has c do as kube-proxy does for a Service that is local and has no pod there.
	loseEndpoints func()
}

func newKubeCluster(t *testing.T, l *lab.Lab, name string, settings kubeSettings) *kubeCluster {
	k := &kubeCluster{cloud: l.Project(t, name), outside: l.Outside()}
	network := k.cloud.Network("nodes", kubeSubnet)
	k.cloud.Router("nodes", network)
	// With managed groups, the nodes have no rule of their own in either direction.
	own := []string{}
	if !settings.manageGroups {
		from := kubeSubnet
		if settings.ovn() {
			from = "0.0.0.0/0"
		}
		own = append(own, k.cloud.Group("nodes", lab.Allow("tcp", 0, from), lab.Allow("udp", 0, from)))
	}
	node := func(letter, host string) *lab.Workload {
		node := k.cloud.Workload(name+"-"+letter, host, network, lab.Fields{"security_groups": own, "device_id": name + "-" + letter})
		var stops []func()
		for _, port := range []kubePort{kubeWeb, kubeAdmin, kubeDNS, kubeOther} {
			stops = append(stops, node.Serve(t, uint16(port.nodePort)))
		}
		serveMirror(t, node.Node, kubeSite.nodePort, nil)
		fail := serveHealthz(t, node.Node)
		k.loseEndpoints = func() {
			// Elsewhere the node ports stay open, to show that the monitor asks the other port.
			if fail(); settings.ovn() {
				for _, stop := range stops {
					stop()
				}
			}
		}
		return node
	}
	k.a, k.b, k.c = node("a", "h1"), node("b", "h2"), node("c", "h1")
	k.kubeController = startKubeController(t, l.Server(), k.cloud, settings)
	k.nodes = []*lab.Workload{k.a, k.b}
	return k
}

func serveHealthz(t *testing.T, node *lab.Node) (fail func()) {
	listener, err := lab.Inside(node, func() (net.Listener, error) { return net.Listen("tcp", fmt.Sprint(":", kubeHealthPort)) })
	lab.Must(t, err)
	failed := make(chan struct{})
	server := &http.Server{ReadHeaderTimeout: lab.Patience(), Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		select {
		case <-failed:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
		}
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return func() { close(failed) }
}

func (k *kubeCluster) live() {
	t, web := k.t, &kubeService{name: "web", ports: []kubePort{kubeWeb}}
	k.apply("a new Service", web, k.a, k.b)
	if peer := k.outside.Reach(t, web.call(kubeWeb)).Peer.Addr(); k.ovn() != (peer == lab.RemoteAddr) {
		t.Errorf("a node saw the client as %s", peer)
	}

	for _, k.nodes = range [][]*lab.Workload{{k.a, k.b, k.c}, {k.b, k.c}} {
		k.update(web)
		k.served("other nodes", web, k.nodes...)
	}

	held, err := k.outside.Open(web.call(kubeWeb))
	lab.Must(t, err)
	web.ports = []kubePort{kubeWeb, kubeAdmin, kubeDNS}
	k.apply("more ports", web, k.b, k.c)
	_, err = held.Echo(16)
	held.Close()
	lab.Must(t, err)

	web.sourceRanges = []string{"198.51.100.0/24", "192.0.2.0/24"}
	k.apply("source ranges", web, k.b, k.c)
	for _, port := range []kubePort{kubeWeb, kubeDNS} {
		if stranger := web.call(port).Via(lab.GatewayAddr, 0); k.ovn() && !k.manageGroups {
			k.outside.Reach(t, stranger) // The controller puts the ranges nowhere.
		} else {
			k.refused("a client outside the ranges", stranger)
		}
	}

	web.sourceRanges, web.ports = nil, []kubePort{kubeWeb, kubeDNS}
	web.monitor = &kubeDefaultMonitor
	k.apply("fewer ports, and monitors", web, k.b, k.c)
	k.refused("a removed port", web.call(kubeAdmin))
	k.outside.Reach(t, web.call(kubeWeb).Via(lab.GatewayAddr, 0))

	k.share(web)

	web.healthPort, web.monitor = kubeHealthPort, &kubeMonitor{delay: 1, timeout: 1, retries: 1, retriesDown: 2}
	k.apply("a local traffic policy", web, k.b, k.c)
	k.loseEndpoints()
	k.served("a node with no pod", web, k.b)

	web.ports, web.healthPort, web.monitor, k.nodes = []kubePort{kubeWeb}, 0, nil, []*lab.Workload{k.a, k.b}
	k.apply("the first form again", web, k.a, k.b)
	k.refused("a removed port", web.call(kubeDNS))

	if !k.ovn() {
		k.proxyProtocol(web)
		k.http()
	}
	k.remove(web)
	k.refused("a deleted Service", web.call(kubeWeb))
	k.adopt()
	k.wantNothingLeft()
}

// share has a second Service, with session affinity, join the first one's load balancer and leave it.
func (k *kubeCluster) share(first *kubeService) {
	second := &kubeService{name: "other", ports: []kubePort{kubeOther}, affinity: true, monitor: first.monitor, balancerID: first.balancerID}
	k.ensure(second)
	k.wantIdle(second)
	k.wantIdle(first)
	wantText(k.t, "the second Service's address", second.address.String(), first.address.String())
	lab.Eventually(k.t, "a client to stay with one node", func() error {
		names, err := k.answerers(second.call(kubeOther))
		if err != nil {
			return err
		}
		return exactly(len(names), 1)
	})
	k.remove(second)
	k.refused("a Service that has left", second.call(kubeOther))
	k.served("the Service that stays", first, k.nodes...)
}

// adopt has a Service use a load balancer that a user has made, which must outlast it.
func (k *kubeCluster) adopt() {
	balancer := k.cloud.LoadBalancer("mine", k.subnet, lab.Fields{"provider": k.provider})
	floating := k.cloud.FloatingIP(balancer.PortID)
	guest := &kubeService{name: "guest", ports: []kubePort{kubeWeb}, balancerID: balancer.ID}
	k.apply("a user's load balancer", guest, k.nodes...)
	k.remove(guest)
	k.cloud.Delete("floatingips/" + floating.ID)
	k.cloud.Delete(balancer.Path())
}

// proxyProtocol reads the header that a node echoes, until the short timeout ends the connection.
func (k *kubeCluster) proxyProtocol(s *kubeService) {
	s.proxy, s.dataTimeout = pools.ProtocolPROXY, 500
	k.ensure(s)
	k.wantIdle(s)
	lab.Eventually(k.t, "a PROXY header, and then a timeout", func() error {
		conn, err := k.outside.Open(s.call(kubeWeb))
		if err != nil {
			return err
		}
		defer conn.Close()
		lab.Must(k.t, conn.SetDeadline(time.Now().Add(lab.Scaled(3*time.Second))))
		echoed, err := io.ReadAll(conn)
		if !strings.Contains(string(echoed), fmt.Sprintf("\nPROXY TCP4 %s ", lab.RemoteAddr)) {
			return fmt.Errorf("the node sent %q", echoed)
		}
		return err
	})
}

// http makes Services whose annotations decide the listener's protocol, and so must be there from the start.
func (k *kubeCluster) http() {
	t, ca := k.t, newAuthority(k.t, k.outside)
	for scheme, certificate := range map[string]string{"http": "", "https": k.cloud.Secret(ca.bundle(t, "shop.example"))} {
		site := &kubeService{
			name: scheme, ports: []kubePort{kubeSite}, forwardedFor: true, certificate: certificate,
			healthPort: kubeHealthPort, monitor: &kubeDefaultMonitor,
		}
		k.ensure(site)
		k.wantIdle(site)
		request := []string{"--fail", "--connect-timeout", "1", "--cacert", ca.path("ca.crt"), "--resolve", "shop.example:443:" + site.address.String(), scheme + "://shop.example:443/"}
		lab.Eventually(t, "a node to be told the client's address over "+scheme, func() error {
			seen, err := k.outside.Command(t.Context(), curlCommand(request...)...).Output()
			if err == nil && !strings.Contains(seen, fmt.Sprintf(`"X-Forwarded-For":["%s"]`, lab.GatewayAddr)) {
				return fmt.Errorf("it saw %s", seen)
			}
			return err
		})
		k.remove(site)
	}
}

func (s *kubeService) call(port kubePort) lab.Call {
	to := netip.AddrPortFrom(s.address, uint16(port.port))
	return lab.Call{Protocol: strings.ToLower(port.protocol), To: to}.Via(lab.RemoteAddr, 0)
}

func (k *kubeCluster) apply(step string, s *kubeService, nodes ...*lab.Workload) {
	k.t.Helper()
	k.ensure(s)
	k.served(step, s, nodes...)
	k.wantIdle(s)
}

// wantIdle shows that the controller reads back what it wrote, and so has nothing more to write.
func (k *kubeCluster) wantIdle(s *kubeService) {
	k.t.Helper()
	k.writes = nil
	k.ensure(s)
	if k.ovn() && s.monitorPort() != 0 { // See ensurePool.
		k.writes = slices.DeleteFunc(k.writes, func(write string) bool { return strings.HasSuffix(write, "/members") })
	}
	wantText(k.t, "the writes of a second pass", strings.Join(k.writes, ", "), "")
}

// answerers names the nodes that a run of calls reaches, all of which must succeed.
func (k *kubeCluster) answerers(call lab.Call) ([]string, error) {
	call.Timeout = lab.Scaled(500 * time.Millisecond)
	names := map[string]bool{}
	for range 16 {
		reply, err := k.outside.Echo(call, 16)
		if err != nil {
			return nil, err
		}
		names[reply.Server] = true
	}
	return slices.Sorted(maps.Keys(names)), nil
}

// served waits until each of the Service's ports is answered by these nodes, and no other.
func (k *kubeCluster) served(step string, s *kubeService, nodes ...*lab.Workload) {
	k.t.Helper()
	for _, port := range s.ports {
		lab.Eventually(k.t, fmt.Sprintf("%v to be served, with %s", s.call(port), step), func() error {
			names, err := k.answerers(s.call(port))
			if err == nil && !slices.EqualFunc(names, nodes, func(name string, node *lab.Workload) bool { return name == node.Name }) {
				return fmt.Errorf("%v answer", names)
			}
			return err
		})
	}
}

func (k *kubeCluster) refused(what string, call lab.Call) {
	k.t.Helper()
	call.Timeout = lab.Scaled(300 * time.Millisecond)
	lab.Eventually(k.t, "no answer for "+what, func() error {
		if reply, err := k.outside.Echo(call, 16); err == nil {
			return fmt.Errorf("%s answers %v", reply.Server, call)
		}
		return nil
	})
}

func (k *kubeCluster) wantNothingLeft() {
	groups := 2
	if k.manageGroups {
		groups = 1
	}
	for collection, want := range map[string]int{
		"lbaas/loadbalancers": 0, "lbaas/listeners": 0, "lbaas/pools": 0, "lbaas/healthmonitors": 0, "floatingips": 0,
		"security-groups": groups,
	} {
		lab.Eventually(k.t, collection+" to go", func() error { return exactly(len(k.cloud.List(collection)), want) })
	}
	// The admin also sees the ports that hosts were given.
	lab.Eventually(k.t, "only the nodes and the router to have ports", func() error {
		return exactly(len(k.cloud.AsAdmin().List("ports?fixed_ips=subnet_id="+k.subnet)), 4)
	})
}
