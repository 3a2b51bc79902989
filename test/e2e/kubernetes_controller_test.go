//go:build root && long

package e2e

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path"
	"slices"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/keymanager/v1/secrets"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/apiversions"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/monitors"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/external"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/portsecurity"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/gophercloud/gophercloud/v2/pagination"

	"neutrino/test/lab"
)

// kubeController makes the calls of cloud-provider-openstack's service controller, in its order, and decides
// by the same attributes of the answers. Where that would return an error and retry, this fails the test.
type kubeController struct {
	kubeSettings
	t                            *testing.T
	neutron, octavia, keyManager *gophercloud.ServiceClient
	transport                    http.RoundTripper
	// nodes are named as their ports' device_id, which is the end of a Node's providerID.
	nodes []*lab.Workload
	// subnet is the one that the last call detected.
	subnet string
	writes []string
}

// kubeSettings are lb-provider, lb-method and manage-security-groups of cloud.conf.
type kubeSettings struct {
	provider     string
	method       pools.LBMethod
	manageGroups bool
}

func (s kubeSettings) ovn() bool { return s.provider == "ovn" }

// kubeService is what the controller reads of a Service's spec and annotations.
type kubeService struct {
	name         string
	ports        []kubePort
	sourceRanges []string
	affinity     bool
	// healthPort is set by externalTrafficPolicy: Local.
	healthPort   int
	monitor      *kubeMonitor
	forwardedFor bool
	proxy        pools.Protocol
	certificate  string
	dataTimeout  int
	// The controller writes these two. A user sets balancerID to share a load balancer.
	balancerID string
	address    netip.Addr
}

type kubeMonitor struct{ delay, timeout, retries, retriesDown int }

type kubePort struct {
	protocol       string
	port, nodePort int
}

func (s *kubeService) tag() string       { return "kube_service_kubernetes_default_" + s.name }
func (s *kubeService) groupName() string { return "lb-sg-uid-default-" + s.name }

func (s *kubeService) partName(kind string, index int) string {
	return fmt.Sprintf("%s_%d_%s", kind, index, s.tag())
}

func (s *kubeService) ranges() []string {
	if s.sourceRanges == nil {
		return []string{"0.0.0.0/0"}
	}
	return s.sourceRanges
}

func extracted[V any](t *testing.T, result interface{ Extract() (V, error) }) V {
	t.Helper()
	value, err := result.Extract()
	lab.Must(t, err)
	return value
}

func listed[V any](t *testing.T, pager pagination.Pager, extract func(pagination.Page) ([]V, error)) []V {
	t.Helper()
	page, err := pager.AllPages(t.Context())
	lab.Must(t, err)
	all, err := extract(page)
	lab.Must(t, err)
	return all
}

func sole[V any](t *testing.T, all []V) V {
	t.Helper()
	if len(all) != 1 {
		t.Fatalf("the controller needs exactly one of %+v", all)
	}
	return all[0]
}

// startKubeController logs in as the manual's cloud.conf says.
func startKubeController(t *testing.T, server *lab.Node, cloud *lab.Cloud, settings kubeSettings) *kubeController {
	authority, err := os.ReadFile(server.Path("state", "ca.pem"))
	lab.Must(t, err)
	transport := &http.Transport{DialContext: server.Dial, TLSClientConfig: &tls.Config{RootCAs: x509.NewCertPool()}}
	transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(authority)
	t.Cleanup(transport.CloseIdleConnections)
	k := &kubeController{kubeSettings: settings, t: t, transport: transport}

	provider, err := openstack.NewClient(labAPI + "/identity/v3")
	lab.Must(t, err)
	provider.HTTPClient = http.Client{Transport: k, Timeout: 3 * lab.Patience()}
	login := newApplicationCredential(t, cloud)
	lab.Must(t, openstack.Authenticate(t.Context(), provider, gophercloud.AuthOptions{
		ApplicationCredentialID: login.ID, ApplicationCredentialSecret: login.Secret, AllowReauth: true,
	}))
	region := gophercloud.EndpointOpts{Region: "RegionOne"}
	k.neutron, err = openstack.NewNetworkV2(provider, region)
	lab.Must(t, err)
	k.octavia, err = openstack.NewLoadBalancerV2(provider, region)
	lab.Must(t, err)
	k.keyManager, err = openstack.NewKeyManagerV1(provider, region)
	lab.Must(t, err)

	// The last version decides what it sends. The latest thing that it asks for is an HTTP monitor of a UDP pool.
	versions, minor := listed(t, apiversions.List(k.octavia), apiversions.ExtractAPIVersions), 0
	_, err = fmt.Sscanf(versions[len(versions)-1].ID, "v2.%d", &minor)
	lab.Must(t, cmp.Or(err, atLeast(minor, 16)))
	return k
}

func (k *kubeController) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		k.writes = append(k.writes, request.Method+" "+request.URL.Path)
	}
	return k.transport.RoundTrip(request)
}

// ensure is EnsureLoadBalancer, which runs when a Service is made or changed.
func (k *kubeController) ensure(s *kubeService) {
	t, ctx := k.t, k.t.Context()
	if s.certificate != "" {
		if path.Base(path.Dir(s.certificate)) != "secrets" {
			t.Fatalf("the controller cannot look up %s", s.certificate)
		}
		extracted(t, secrets.Get(ctx, k.keyManager, path.Base(s.certificate)))
	}
	k.detectSubnet()
	public := k.detectExternalNetwork()
	var balancer *loadbalancers.LoadBalancer
	if s.balancerID == "" {
		balancer = k.create(s)
		k.listeners(s)
	} else {
		balancer = k.mustBeActive(s)
		existing := k.listeners(s)
		for i, port := range s.ports {
			id := k.ensureListener(s, i, listenerFor(s, port, existing))
			k.ensureMonitor(s, i, k.ensurePool(s, i, id))
			existing = slices.DeleteFunc(existing, func(l listeners.Listener) bool { return l.ID == id })
		}
		k.deleteListeners(s, existing)
	}

	floating := k.floatingIPs(balancer)
	if len(floating) == 0 && balancer.Name == s.tag() {
		floating = append(floating, *extracted(t, floatingips.Create(ctx, k.neutron, floatingips.CreateOpts{
			FloatingNetworkID: public, PortID: balancer.VipPortID, Description: kubeFloatingIP,
		})))
	}
	s.address = netip.MustParseAddr(sole(t, floating).FloatingIP)
	if !slices.Contains(balancer.Tags, s.tag()) {
		k.setTags(s, append(balancer.Tags, s.tag()))
	}
	if k.manageGroups {
		k.ensureGroup(s)
	} else {
		k.deleteGroup(s)
	}
}

const kubeFloatingIP = "Floating IP for Kubernetes external service default/web from cluster kubernetes"

// update is UpdateLoadBalancer, which runs when the nodes change.
func (k *kubeController) update(s *kubeService) {
	k.detectSubnet()
	k.mustBeActive(s)
	existing := k.listeners(s)
	for i, port := range s.ports {
		k.ensureMonitor(s, i, k.ensurePool(s, i, sole(k.t, listenerFor(s, port, existing)).ID))
	}
	if k.manageGroups {
		k.ensureGroup(s)
	}
}

// remove is GetLoadBalancer and then EnsureLoadBalancerDeleted.
func (k *kubeController) remove(s *kubeService) {
	t, ctx := k.t, k.t.Context()
	k.floatingIPs(k.mustBeActive(s))
	balancer := k.mustBeActive(s)
	others := slices.DeleteFunc(balancer.Tags, func(tag string) bool { return tag == s.tag() })
	if len(others) == 0 && balancer.Name == s.tag() {
		if floating := sole(t, k.floatingIPs(balancer)); floating.Description == kubeFloatingIP {
			lab.Must(t, floatingips.Delete(ctx, k.neutron, floating.ID).Err)
		}
		lab.Must(t, loadbalancers.Delete(ctx, k.octavia, s.balancerID, loadbalancers.DeleteOpts{Cascade: true}).Err)
		lab.Eventually(t, "the load balancer to go", func() error {
			if err := loadbalancers.Get(ctx, k.octavia, s.balancerID).Err; !gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
				return fmt.Errorf("the answer is not 404: %w", err)
			}
			return nil
		})
	} else {
		existing := k.listeners(s)
		for _, port := range s.ports {
			if monitor := k.poolOf(s, sole(t, listenerFor(s, port, existing)).ID).MonitorID; monitor != "" {
				k.settle(s, monitors.Delete(ctx, k.octavia, monitor).Err)
			}
		}
		k.deleteListeners(s, existing)
		if len(others) == 0 {
			others = []string{""} // Its way of clearing the tags.
		}
		k.setTags(s, others)
	}
	k.deleteGroup(s)
}

type kubeNodePort struct {
	ports.Port
	portsecurity.PortSecurityExt
}

func (k *kubeController) ports(filter ports.ListOpts) []kubeNodePort {
	return listed(k.t, ports.List(k.neutron, filter), func(page pagination.Page) (all []kubeNodePort, err error) {
		err = ports.ExtractPortsInto(page, &all)
		return all, err
	})
}

func (k *kubeController) detectSubnet() {
	k.subnet = sole(k.t, sole(k.t, k.ports(ports.ListOpts{DeviceID: k.nodes[0].Name})).FixedIPs).SubnetID
}

func (k *kubeController) detectExternalNetwork() string {
	type network struct {
		networks.Network
		external.NetworkExternalExt
	}
	all := listed(k.t, networks.List(k.neutron, networks.ListOpts{}), func(page pagination.Page) (all []network, err error) {
		err = networks.ExtractNetworksInto(page, &all)
		return all, err
	})
	public := sole(k.t, slices.DeleteFunc(all, func(n network) bool { return !n.External || len(n.Subnets) == 0 }))
	listed(k.t, subnets.List(k.neutron, subnets.ListOpts{NetworkID: public.ID}), subnets.ExtractSubnets)
	return public.ID
}

func (k *kubeController) floatingIPs(balancer *loadbalancers.LoadBalancer) []floatingips.FloatingIP {
	return listed(k.t, floatingips.List(k.neutron, floatingips.ListOpts{PortID: balancer.VipPortID}), floatingips.ExtractFloatingIPs)
}

func (k *kubeController) create(s *kubeService) *loadbalancers.LoadBalancer {
	for _, name := range []string{s.tag(), "alegacyname"} {
		lab.Must(k.t, exactly(len(listed(k.t, loadbalancers.List(k.octavia, loadbalancers.ListOpts{Name: name}), loadbalancers.ExtractLoadBalancers)), 0))
	}
	whole := loadbalancers.CreateOpts{
		Name: s.tag(), Tags: []string{s.tag()}, Provider: k.provider, VipSubnetID: k.subnet,
		Description: "Kubernetes external service default/" + s.name + " from cluster kubernetes",
	}
	for i, port := range s.ports {
		listener, pool := k.wantedListener(s, i), k.wantedPool(s, i)
		for _, m := range k.wantedMembers(s, port) {
			pool.Members = append(pool.Members, pools.CreateMemberOpts{
				Name: *m.Name, Address: m.Address, ProtocolPort: m.ProtocolPort, SubnetID: k.subnet, MonitorPort: m.MonitorPort,
			})
		}
		if s.monitor != nil {
			pool.Monitor = new(k.wantedMonitor(s, i))
		}
		listener.DefaultPool = &pool
		whole.Listeners = append(whole.Listeners, listener)
	}
	s.balancerID = extracted(k.t, loadbalancers.Create(k.t.Context(), k.octavia, whole)).ID
	return k.settle(s, nil)
}

// settle takes the outcome of a write, and waits for ACTIVE. The controller gives up at the first ERROR.
func (k *kubeController) settle(s *kubeService, err error) (balancer *loadbalancers.LoadBalancer) {
	k.t.Helper()
	lab.Must(k.t, err)
	lab.Eventually(k.t, "the load balancer to be ACTIVE", func() error {
		balancer = extracted(k.t, loadbalancers.Get(k.t.Context(), k.octavia, s.balancerID))
		if status := balancer.ProvisioningStatus; status != "ACTIVE" && status != "ERROR" {
			return fmt.Errorf("it is %s", status)
		}
		return nil
	})
	wantText(k.t, "the status after a write", balancer.ProvisioningStatus, "ACTIVE")
	return balancer
}

func (k *kubeController) mustBeActive(s *kubeService) *loadbalancers.LoadBalancer {
	balancer := extracted(k.t, loadbalancers.Get(k.t.Context(), k.octavia, s.balancerID))
	wantText(k.t, "the status at rest", balancer.ProvisioningStatus, "ACTIVE")
	return balancer
}

func (k *kubeController) setTags(s *kubeService, tags []string) {
	k.settle(s, loadbalancers.Update(k.t.Context(), k.octavia, s.balancerID, loadbalancers.UpdateOpts{Tags: &tags}).Err)
}

func (k *kubeController) listeners(s *kubeService) []listeners.Listener {
	return listed(k.t, listeners.List(k.octavia, listeners.ListOpts{LoadbalancerID: s.balancerID}), listeners.ExtractListeners)
}

func (s *kubeService) listenerProtocol(port kubePort) string {
	switch {
	case s.certificate != "":
		return "TERMINATED_HTTPS"
	case s.forwardedFor:
		return "HTTP"
	}
	return port.protocol
}

// listenerFor returns one listener or none.
func listenerFor(s *kubeService, port kubePort, all []listeners.Listener) []listeners.Listener {
	return slices.DeleteFunc(slices.Clone(all), func(l listeners.Listener) bool {
		return l.Protocol != s.listenerProtocol(port) || l.ProtocolPort != port.port
	})
}

func (k *kubeController) wantedListener(s *kubeService, index int) listeners.CreateOpts {
	port := s.ports[index]
	want := listeners.CreateOpts{
		Name: s.partName("listener", index), Protocol: listeners.Protocol(s.listenerProtocol(port)), ProtocolPort: port.port,
		ConnLimit: new(-1), Tags: []string{s.tag()}, DefaultTlsContainerRef: s.certificate,
	}
	if s.forwardedFor {
		want.InsertHeaders = map[string]string{"X-Forwarded-For": "true"}
	}
	if !k.ovn() {
		data := cmp.Or(s.dataTimeout, 50000)
		want.TimeoutClientData, want.TimeoutMemberData, want.TimeoutMemberConnect, want.TimeoutTCPInspect = &data, &data, new(5000), new(0)
		want.AllowedCIDRs = s.ranges()
	}
	return want
}

func (k *kubeController) ensureListener(s *kubeService, index int, found []listeners.Listener) (id string) {
	want := k.wantedListener(s, index)
	if len(found) == 0 {
		want.LoadbalancerID = s.balancerID
		id = extracted(k.t, listeners.Create(k.t.Context(), k.octavia, want)).ID
		k.settle(s, nil)
		return id
	}
	have, change := found[0], listeners.UpdateOpts{}
	wantText(k.t, "a listener's tags and X-Forwarded-For", fmt.Sprint(have.Tags, have.InsertHeaders["X-Forwarded-For"] == "true"), fmt.Sprint(want.Tags, s.forwardedFor))
	change.ConnLimit = ifOther(want.ConnLimit, have.ConnLimit)
	change.DefaultTlsContainerRef = ifOther(&s.certificate, have.DefaultTlsContainerRef)
	change.TimeoutClientData = ifOther(want.TimeoutClientData, have.TimeoutClientData)
	change.TimeoutMemberData = ifOther(want.TimeoutMemberData, have.TimeoutMemberData)
	change.TimeoutMemberConnect = ifOther(want.TimeoutMemberConnect, have.TimeoutMemberConnect)
	change.TimeoutTCPInspect = ifOther(want.TimeoutTCPInspect, have.TimeoutTCPInspect)
	if !k.ovn() && !sameSet(want.AllowedCIDRs, have.AllowedCIDRs) {
		change.AllowedCIDRs = &want.AllowedCIDRs
	}
	if change != (listeners.UpdateOpts{}) {
		k.settle(s, listeners.Update(k.t.Context(), k.octavia, have.ID, change).Err)
	}
	return have.ID
}

func ifOther[V comparable](want *V, have V) *V {
	if want == nil || *want == have {
		return nil
	}
	return want
}

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// deleteListeners spares those of other Services.
func (k *kubeController) deleteListeners(s *kubeService, all []listeners.Listener) {
	for _, listener := range all {
		if slices.Contains(listener.Tags, s.tag()) {
			k.settle(s, pools.Delete(k.t.Context(), k.octavia, k.poolOf(s, listener.ID).ID).Err)
			k.settle(s, listeners.Delete(k.t.Context(), k.octavia, listener.ID).Err)
		}
	}
}

// poolOf asks in both of the ways that versions of the controller do, and returns nil if there is none.
func (k *kubeController) poolOf(s *kubeService, listenerID string) *pools.Pool {
	var older string
	for _, pool := range listed(k.t, pools.List(k.octavia, pools.ListOpts{LoadbalancerID: s.balancerID}), pools.ExtractPools) {
		if slices.Contains(pool.Listeners, pools.ListenerID{ID: listenerID}) {
			older += pool.ID
		}
	}
	filter := listeners.ListOpts{LoadbalancerID: s.balancerID, ID: listenerID}
	id := sole(k.t, listed(k.t, listeners.List(k.octavia, filter), listeners.ExtractListeners)).DefaultPoolID
	if wantText(k.t, "the pool that names the listener", older, id); id == "" {
		return nil
	}
	return extracted(k.t, pools.Get(k.t.Context(), k.octavia, id))
}

func (k *kubeController) wantedPool(s *kubeService, index int) pools.CreateOpts {
	want := pools.CreateOpts{Name: s.partName("pool", index), Protocol: cmp.Or(s.proxy, pools.Protocol(s.ports[index].protocol)), LBMethod: k.method}
	if s.forwardedFor || s.certificate != "" {
		want.Protocol = cmp.Or(s.proxy, pools.ProtocolHTTP)
	}
	if s.affinity {
		want.Persistence = &pools.SessionPersistence{Type: "SOURCE_IP"}
	}
	return want
}

// monitorPort is zero if the Service has no monitor, or if its monitor is not to ask kube-proxy.
func (s *kubeService) monitorPort() int {
	if s.monitor == nil {
		return 0
	}
	return s.healthPort
}

func (k *kubeController) wantedMembers(s *kubeService, port kubePort) (want []pools.BatchUpdateMemberOpts) {
	for _, node := range k.nodes {
		member := pools.BatchUpdateMemberOpts{Name: &node.Name, Address: node.V4().String(), ProtocolPort: port.nodePort, SubnetID: &k.subnet}
		if !k.ovn() {
			member.MonitorPort = ifOther(new(s.monitorPort()), 0)
		}
		want = append(want, member)
	}
	return want
}

// ensurePool, like the controller, never changes the persistence of a pool that exists.
func (k *kubeController) ensurePool(s *kubeService, index int, listenerID string) *pools.Pool {
	t, ctx := k.t, k.t.Context()
	want, pool := k.wantedPool(s, index), k.poolOf(s, listenerID)
	if pool != nil && pool.Protocol != string(want.Protocol) {
		k.settle(s, pools.Delete(ctx, k.octavia, pool.ID).Err)
		pool = nil
	}
	if pool == nil {
		want.ListenerID = listenerID
		pool = extracted(t, pools.Create(ctx, k.octavia, want))
		k.settle(s, nil)
	}
	wantText(t, "a pool's algorithm", pool.LBMethod, string(k.method))

	var have, wanted []string
	for _, m := range listed(t, pools.ListMembers(k.octavia, pool.ID, pools.ListMembersOpts{}), pools.ExtractMembers) {
		have = append(have, fmt.Sprintln(m.Name, m.Address, m.ProtocolPort, m.MonitorPort))
	}
	members := k.wantedMembers(s, s.ports[index])
	for _, m := range members {
		// Under ovn it expects a monitor port that it does not send, and so sends the same members each time.
		wanted = append(wanted, fmt.Sprintln(*m.Name, m.Address, m.ProtocolPort, s.monitorPort()))
	}
	if !sameSet(have, wanted) {
		k.settle(s, pools.BatchUpdateMembers(ctx, k.octavia, pool.ID, members).Err)
	}
	return pool
}

func (k *kubeController) wantedMonitor(s *kubeService, index int) monitors.CreateOpts {
	want := monitors.CreateOpts{
		Name: s.partName("monitor", index), Type: "TCP",
		Delay: s.monitor.delay, Timeout: s.monitor.timeout, MaxRetries: s.monitor.retries, MaxRetriesDown: s.monitor.retriesDown,
	}
	if s.healthPort != 0 && !k.ovn() {
		want.Type, want.URLPath, want.HTTPMethod, want.ExpectedCodes = "HTTP", "/healthz", "GET", "200"
	} else if s.ports[index].protocol == "UDP" {
		want.Type = "UDP-CONNECT"
	}
	return want
}

func (k *kubeController) ensureMonitor(s *kubeService, index int, pool *pools.Pool) {
	t, ctx := k.t, k.t.Context()
	if s.monitor == nil {
		if pool.MonitorID != "" {
			k.settle(s, monitors.Delete(ctx, k.octavia, pool.MonitorID).Err)
		}
		return
	}
	want := k.wantedMonitor(s, index)
	if pool.MonitorID != "" {
		have := extracted(t, monitors.Get(ctx, k.octavia, pool.MonitorID))
		if have.Type == want.Type {
			if have.Name != want.Name || *s.monitor != (kubeMonitor{have.Delay, have.Timeout, have.MaxRetries, have.MaxRetriesDown}) {
				k.settle(s, monitors.Update(ctx, k.octavia, have.ID, monitors.UpdateOpts{
					Name: &want.Name, Delay: want.Delay, Timeout: want.Timeout, MaxRetries: want.MaxRetries, MaxRetriesDown: want.MaxRetriesDown,
				}).Err)
			}
			return
		}
		k.settle(s, monitors.Delete(ctx, k.octavia, have.ID).Err)
	}
	want.PoolID = pool.ID
	k.settle(s, monitors.Create(ctx, k.octavia, want).Err)
}

func (k *kubeController) groups(s *kubeService) []groups.SecGroup {
	return listed(k.t, groups.List(k.neutron, groups.ListOpts{Name: s.groupName()}), groups.ExtractGroups)
}

// ensureGroup deletes every rule that it does not want, even the egress rules that a new group has.
func (k *kubeController) ensureGroup(s *kubeService) {
	t, ctx := k.t, k.t.Context()
	found := k.groups(s)
	if len(found) == 0 {
		found = append(found, *extracted(t, groups.Create(ctx, k.neutron, groups.CreateOpts{
			Name: s.groupName(), Description: "Security Group for default/" + s.name + " Service LoadBalancer in cluster kubernetes",
		})))
	}
	group, near := sole(t, found).ID, extracted(t, subnets.Get(ctx, k.neutron, k.subnet)).CIDR
	surplus := listed(t, rules.List(k.neutron, rules.ListOpts{SecGroupID: group}), rules.ExtractRules)
	admit := func(protocol rules.RuleProtocol, port int, from string) {
		i := slices.IndexFunc(surplus, func(r rules.SecGroupRule) bool {
			return r.Direction == "ingress" && r.EtherType == "IPv4" && r.Protocol == string(protocol) &&
				r.RemoteIPPrefix == from && r.PortRangeMin == port && r.PortRangeMax == port
		})
		if i >= 0 {
			surplus = slices.Delete(surplus, i, i+1)
			return
		}
		extracted(t, rules.Create(ctx, k.neutron, rules.CreateOpts{
			SecGroupID: group, Direction: rules.DirIngress, EtherType: rules.EtherType4, Protocol: protocol,
			RemoteIPPrefix: from, PortRangeMin: port, PortRangeMax: port,
		}))
	}
	if s.healthPort != 0 {
		admit(rules.ProtocolTCP, s.healthPort, near)
	}
	sources := []string{near}
	if k.ovn() {
		sources = s.ranges()
	}
	for _, port := range s.ports {
		for _, from := range sources {
			admit(map[string]rules.RuleProtocol{"TCP": rules.ProtocolTCP, "UDP": rules.ProtocolUDP}[port.protocol], port.nodePort, from)
		}
	}
	for _, rule := range surplus {
		lab.Must(t, rules.Delete(ctx, k.neutron, rule.ID).Err)
	}
	for _, node := range k.nodes {
		if port := sole(t, k.ports(ports.ListOpts{DeviceID: node.Name})); port.PortSecurityEnabled && !slices.Contains(port.SecurityGroups, group) {
			extracted(t, ports.Update(ctx, k.neutron, port.ID, ports.UpdateOpts{SecurityGroups: new(append(port.SecurityGroups, group))}))
		}
	}
}

func (k *kubeController) deleteGroup(s *kubeService) {
	for _, group := range k.groups(s) {
		for _, port := range k.ports(ports.ListOpts{SecurityGroups: []string{group.ID}}) {
			rest := slices.DeleteFunc(port.SecurityGroups, func(id string) bool { return id == group.ID })
			lab.Must(k.t, exactly(len(port.SecurityGroups)-len(rest), 1))
			extracted(k.t, ports.Update(k.t.Context(), k.neutron, port.ID, ports.UpdateOpts{SecurityGroups: &rest}))
		}
		lab.Must(k.t, groups.Delete(k.t.Context(), k.neutron, group.ID).Err)
	}
}
