package server

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/config"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	octavialisteners "github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	octavia "github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	octaviamonitors "github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/monitors"
	octaviapools "github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/agents"
)

func TestGophercloud(t *testing.T) {
	c, ctx := routed(t, Config{}), t.Context()
	c.register(host{"h1", "", wan})
	login, endpoint, _, err := clouds.Parse(clouds.WithLocations(c.settings.CloudsPath()), clouds.WithCloudName(CloudName))
	c.check(err)
	provider := must(config.NewProviderClient(ctx, login))
	network, client := must(openstack.NewNetworkV2(provider, endpoint)), must(openstack.NewLoadBalancerV2(provider, endpoint))
	listed := must(agents.ExtractAgents(must(agents.List(network, agents.ListOpts{AgentType: "L3 agent", Alive: new(true)}).AllPages(ctx))))
	c.equal("agent", []any{len(listed), listed[0].Host, listed[0].HeartbeatTimestamp.IsZero()}, "[1 h1 false]")

	lb := must(octavia.Create(ctx, client, octavia.CreateOpts{VipSubnetID: c.ids["sub"], Tags: []string{"web"}}).Extract())
	listener := must(octavialisteners.Create(ctx, client, octavialisteners.CreateOpts{LoadbalancerID: lb.ID, Protocol: "TCP", ProtocolPort: 80}).Extract())
	pool := must(octaviapools.Create(ctx, client, octaviapools.CreateOpts{
		ListenerID: listener.ID, Protocol: "TCP", LBMethod: "SOURCE_IP_PORT", Persistence: &octaviapools.SessionPersistence{Type: "SOURCE_IP"},
	}).Extract())
	member := must(octaviapools.CreateMember(ctx, client, pool.ID, octaviapools.CreateMemberOpts{Address: "10.0.0.9", ProtocolPort: 80}).Extract())
	monitor := must(octaviamonitors.Create(ctx, client, octaviamonitors.CreateOpts{
		PoolID: pool.ID, Type: "HTTP", Delay: 2, Timeout: 1, MaxRetries: 1, HTTPVersion: "1.1",
	}).Extract())
	c.check(octaviapools.BatchUpdateMembers(ctx, client, pool.ID, []octaviapools.BatchUpdateMemberOpts{
		{Address: "10.0.0.9", ProtocolPort: 80, Weight: new(3)},
	}).ExtractErr())
	pool = must(octaviapools.Update(ctx, client, pool.ID, octaviapools.UpdateOpts{Persistence: &octaviapools.SessionPersistence{}}).Extract())
	c.equal("pool", []any{pool.Persistence.Type, pool.MonitorID == monitor.ID, monitor.HTTPVersion}, "[ true 1.1]")
	c.ids["lb"] = lb.ID
	c.deploy("h1")
	tree := must(octavia.GetStatuses(ctx, client, lb.ID).Extract()).Loadbalancer.Listeners[0].Pools[0]
	c.equal("tree", []any{tree.Members[0].ID == member.ID, tree.Monitor.ProvisioningStatus}, "[true ACTIVE]")
	c.equal("bytes", must(octavia.GetStats(ctx, client, lb.ID).Extract()).BytesIn, "0")
	c.check(octavia.Delete(ctx, client, lb.ID, octavia.DeleteOpts{Cascade: true}).ExtractErr())
	c.equal("gone", gophercloud.ResponseCodeIs(octavia.Get(ctx, client, lb.ID).Err, 404), "true")
}

// openstack runs the client with the variables of a login, or else as the admin.
func (c *cloud) openstack(arguments string, login ...string) string {
	c.Helper()
	if login == nil {
		login = []string{"OS_CLIENT_CONFIG_FILE=" + c.settings.CloudsPath(), "OS_CLOUD=" + CloudName}
	}
	command := exec.CommandContext(c.Context(), "openstack", strings.Fields(c.expand(arguments))...)
	command.Env, command.Stderr = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.TempDir()}, login...), c.Output()
	output, err := command.Output()
	c.check(err)
	return strings.TrimSpace(string(output))
}

func TestOpenStackCLI(t *testing.T) {
	t.Parallel()
	c := routed(t, Config{})
	c.register(host{"h1", "", wan})
	for _, step := range [][2]string{
		{"project create alpha -f value -c name", "alpha"},
		{"user create alice --project alpha --password secret -f value -c name", "alice"},
		{"role add --project alpha --user alice member", ""},
		{"address scope create world --ip-version 6 --share -f value -c shared", "True"},
		{"subnet pool create tenants --address-scope world --pool-prefix 2001:db8::/48 -f value -c ip_version", "6"},
		{"network agent list --router $router -f value -c Host", "h1"},
		{"loadbalancer create --vip-subnet-id $sub --project alpha -f value -c provisioning_status", "PENDING_CREATE"},
	} {
		c.equal(step[0], c.openstack(step[0]), step[1])
	}
	c.expectAs(c.logIn(201, "alice", "secret", "alpha"), 200, "GET "+balancers, "", "loadbalancers.*.vip_subnet_id", "[$sub]")
}
