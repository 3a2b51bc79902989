//go:build root

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"neutrino/agent/cni"
	"neutrino/test/lab"
)

// cniLab has two hosts with the plugin, and the network "blue" behind a router.
type cniLab struct {
	*lab.Lab
	t      *testing.T
	cloud  *lab.Cloud
	blue   *lab.Network
	h1, h2 *lab.Node
	login  *applicationcredentials.ApplicationCredential
	// plugins is the folder that has the plugin, and credential the file that it logs in with.
	plugins, credential string
}

func newCNILab(t *testing.T) *cniLab {
	l := newLab(t, lab.Options{Hosts: 2})
	// Containers speak as they are plugged, and are spoken to as they go.
	l.ExpectDrops(t, append([]string{"not_on_this_host", "no_neighbor", "unknown_peer", "ingress_denied"}, lab.PluggingDrops...)...)
	s := &cniLab{Lab: l, t: t, cloud: l.Cloud(t), h1: l.Node("h1"), h2: l.Node("h2"), plugins: t.TempDir()}
	s.blue = s.cloud.Network("blue")
	s.cloud.Subnet(s.blue, "10.0.0.0/24", lab.Fields{
		"dns_nameservers": []string{"10.0.0.53"}, "host_routes": []lab.Fields{{"destination": "10.9.0.0/16", "nexthop": "10.0.0.9"}},
	})
	s.cloud.Subnet(s.blue, "fd00:1::/64")
	s.cloud.Router("edge", s.blue)
	s.cloud.OpenGroup()
	lab.Must(t, os.Symlink(l.Options.Binary, s.plugins+"/neutrino"))
	for _, host := range l.Hosts() {
		settings := fmt.Sprintf("state_dir = %q\nrun_dir = %q\novs_run_dir = %q\n", host.Path("state"), host.Path("run"), host.Path("ovs"))
		lab.Must(t, os.WriteFile(host.Path("agent.toml"), []byte(settings), 0o600))
	}
	s.login = newApplicationCredential(t, s.cloud)
	s.credential = s.writeCredential(s.login, labAPI)
	return s
}

var labAPI = "https://" + lab.ServerAddr.String() + ":9696"

// run gives a case the lab, and checks that it leaves nothing.
func (s cniLab) run(name string, test func(*testing.T, *cniLab)) {
	s.t.Run(name, func(t *testing.T) {
		s.t, s.cloud = t, s.cloud.In(t)
		test(t, &s)
		s.wantNothingLeft()
	})
}

func newApplicationCredential(t *testing.T, cloud *lab.Cloud) *applicationcredentials.ApplicationCredential {
	t.Helper()
	keystone, err := openstack.NewIdentityV3(cloud.Neutron.ProviderClient, gophercloud.EndpointOpts{})
	lab.Must(t, err)
	user, err := keystone.GetAuthResult().(tokens.CreateResult).ExtractUser()
	lab.Must(t, err)
	login, err := applicationcredentials.Create(t.Context(), keystone, user.ID, applicationcredentials.CreateOpts{Name: t.Name()}).Extract()
	lab.Must(t, err)
	return login
}

func (s *cniLab) writeCredential(login *applicationcredentials.ApplicationCredential, server string) string {
	path := s.t.TempDir() + "/clouds.yaml"
	lab.Must(s.t, os.WriteFile(path, fmt.Appendf(nil, `clouds:
  neutrino:
    auth_type: v3applicationcredential
    cacert: %s
    auth:
      auth_url: %s/identity/v3
      application_credential_id: %s
      application_credential_secret: %q
`, s.Server().Path("state", "ca.pem"), server, login.ID, login.Secret), 0o600))
	return path
}

// conflist is a network on "blue" whose containers are open to all. A nil among the extra keys removes one.
func (s *cniLab) conflist(host *lab.Node, version, name string, extra ...lab.Fields) []byte {
	plugin := lab.Fields{
		"type": "neutrino", "network": "blue", "securityGroups": []string{"open"}, "credential": s.credential,
		"agentConfig": host.Path("agent.toml"), "timeout": lab.Scaled(30 * time.Second).String(),
		"capabilities": lab.Fields{"ips": true, "mac": true, "portMappings": true},
	}
	for _, fields := range extra {
		maps.Copy(plugin, fields)
	}
	maps.DeleteFunc(plugin, func(_ string, value any) bool { return value == nil })
	text, err := json.Marshal(lab.Fields{"cniVersion": version, "name": name, "plugins": []any{plugin}})
	lab.Must(s.t, err)
	return text
}

// relay returns a configuration's key that leads the plugin on a host through a proxy. The proxy calls the
// function, if one is set, when the server has carried out a request and before the plugin hears of it.
func (s *cniLab) relay(host *lab.Node) (lab.Fields, *atomic.Pointer[func(*http.Request)]) {
	listener, err := lab.Inside(host, func() (net.Listener, error) { return net.Listen("tcp4", "127.0.0.1:0") })
	lab.Must(s.t, err)
	hook := new(atomic.Pointer[func(*http.Request)])
	proxy := &httputil.ReverseProxy{
		Transport: s.Server().HTTP().Transport,
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "127.0.0.1:9696" },
		ModifyResponse: func(response *http.Response) error {
			if call := hook.Load(); call != nil {
				(*call)(response.Request)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	serveWeb(s.t, listener, proxy.ServeHTTP)
	return lab.Fields{"credential": s.writeCredential(s.login, "http://"+listener.Addr().String())}, hook
}

// atRequest returns a relay's function that acts at the nth request.
func atRequest(n int, act func()) *func(*http.Request) {
	var count atomic.Int32
	return new(func(*http.Request) {
		if int(count.Add(1)) == n {
			act()
		}
	})
}

// leftovers lists all that the plugin has on the server and on the hosts.
func (s *cniLab) leftovers() (left []string) {
	for _, port := range s.cloud.List("ports") {
		if owner := port["device_owner"].(string); strings.HasPrefix(owner, "cni") {
			left = append(left, fmt.Sprint("port ", owner, " ", port["device_id"]))
		}
	}
	for _, floating := range s.cloud.List("floatingips") {
		if floating["description"] != "" || floating["router_id"] != nil {
			left = append(left, fmt.Sprint("floating IP ", floating["floating_ip_address"]))
		}
	}
	for _, host := range s.Hosts() {
		records, _ := os.ReadDir(cni.RecordsIn(host.Path("run"))) // It is missing until the first call.
		for _, record := range records {
			left = append(left, "record "+record.Name())
		}
		text := host.Run(s.t, "sh", "-c", "ovs-vsctl --bare --columns name list Interface | sed 's/^/OVS:/'; ls /sys/class/net | sed 's/^/device:/'")
		for _, line := range strings.Fields(text) {
			if _, name, _ := strings.Cut(line, ":"); len(name) == 14 && slices.Contains([]string{"ntv", "ntl", "ntb"}, name[:3]) {
				left = append(left, line)
			}
		}
	}
	return left
}

func (s *cniLab) wantNothingLeft() {
	s.t.Helper()
	if left := s.leftovers(); len(left) > 0 {
		s.t.Fatalf("these are left: %q", left)
	}
}

// wantPorts compares the device ids of the ports that a host has made.
func (s *cniLab) wantPorts(host *lab.Node, want ...string) {
	s.t.Helper()
	var have []string
	for _, port := range s.cloud.List("ports?device_owner=cni:" + host.Name) {
		have = append(have, port["device_id"].(string))
	}
	if slices.Sort(have); !slices.Equal(have, want) {
		s.t.Fatalf("%s has the ports %q, not %q", host.Name, have, want)
	}
}

func (s *cniLab) unusedFloatingIP() string {
	floating := s.cloud.Create("floatingips", lab.Fields{"floating_network_id": s.cloud.Public().ID})
	s.t.Cleanup(func() { s.cloud.Delete("floatingips/" + floating.ID()) })
	return floating["floating_ip_address"].(string)
}

// hostExec runs plugins in a host's namespace.
type hostExec struct {
	*invoke.DefaultExec
	host *lab.Node
}

func (e hostExec) ExecPlugin(ctx context.Context, path string, stdin []byte, env []string) ([]byte, error) {
	return lab.Inside(e.host, func() ([]byte, error) { return e.DefaultExec.ExecPlugin(ctx, path, stdin, env) })
}

// cniNetwork is one configuration on one host, as a runtime with libcni has it.
type cniNetwork struct {
	s       *cniLab
	runtime *libcni.CNIConfig
	list    *libcni.NetworkConfigList
}

func (s *cniLab) network(host *lab.Node, name string, extra ...lab.Fields) cniNetwork {
	list, err := libcni.NetworkConfFromBytes(s.conflist(host, "1.1.0", name, extra...))
	lab.Must(s.t, err)
	return cniNetwork{s, s.runtimeOn(host), list}
}

// runtimeOn returns a runtime that remembers no attachment.
func (s *cniLab) runtimeOn(host *lab.Node) *libcni.CNIConfig {
	return libcni.NewCNIConfigWithCacheDir([]string{s.plugins}, s.t.TempDir(), hostExec{&invoke.DefaultExec{RawExec: &invoke.RawExec{}}, host})
}

// container is a namespace, and what a runtime tells the plugin of it.
type container struct {
	*lab.Node
	libcni.RuntimeConf
}

func (s *cniLab) container(id string) *container {
	node, err := s.AddNode(fmt.Sprint(id, len(s.Nodes())))
	lab.Must(s.t, err)
	return &container{node, libcni.RuntimeConf{ContainerID: id, NetNS: node.Namespace(), IfName: "eth0", CapabilityArgs: map[string]any{}}}
}

func (c *container) publish(hostIP string, outside, inside int, protocols ...string) {
	var mappings []lab.Fields
	for _, protocol := range protocols {
		mappings = append(mappings, lab.Fields{"hostIP": hostIP, "hostPort": outside, "containerPort": inside, "protocol": protocol})
	}
	c.CapabilityArgs["portMappings"] = mappings
}

func (n cniNetwork) tryAdd(ctx context.Context, c *container) error {
	_, err := n.runtime.AddNetworkList(ctx, n.list, &c.RuntimeConf)
	return err
}

func (n cniNetwork) add(c *container) *current.Result {
	n.s.t.Helper()
	answer, err := n.runtime.AddNetworkList(n.s.t.Context(), n.list, &c.RuntimeConf)
	lab.Must(n.s.t, err)
	result, err := current.GetResult(answer)
	lab.Must(n.s.t, err)
	return result
}

func (n cniNetwork) tryDel(ctx context.Context, c *container) error {
	return n.runtime.DelNetworkList(ctx, n.list, &c.RuntimeConf)
}

func (n cniNetwork) del(containers ...*container) {
	n.s.t.Helper()
	for _, c := range containers {
		lab.Must(n.s.t, n.tryDel(n.s.t.Context(), c))
	}
}

func (n cniNetwork) check(c *container) error {
	return n.runtime.CheckNetworkList(n.s.t.Context(), n.list, &c.RuntimeConf)
}

func (n cniNetwork) status() error { return n.runtime.GetStatusNetworkList(n.s.t.Context(), n.list) }

func (n cniNetwork) gc(valid ...*container) error {
	var args libcni.GCArgs
	for _, c := range valid {
		args.ValidAttachments = append(args.ValidAttachments, types.GCAttachment{ContainerID: c.ContainerID, IfName: c.IfName})
	}
	return n.runtime.GCNetworkList(n.s.t.Context(), n.list, &args)
}

func addressOf(result *current.Result, index int) netip.Addr {
	return netip.MustParseAddr(result.IPs[index].Address.IP.String())
}

func wantCNIError(t *testing.T, err error, code uint, words ...string) {
	t.Helper()
	answer, ok := errors.AsType[*types.Error](err)
	if !ok || answer.Code != code {
		t.Fatalf("the plugin gave %s (%v), not the code %d", asJSON(answer), err, code)
	}
	wantWords(t, answer.Msg, words...)
}
