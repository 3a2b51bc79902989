//go:build clients

package clients

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"neutrino/test/lab"
)

// tofu runs OpenTofu on a copy of a configuration, beside a lab's server.
type tofu struct {
	t      *testing.T
	server *lab.Node
	dir    string
	// login replaces the admin's variables.
	login []string
}

// newTofu needs no `tofu init`, and so no registry: it overrides the provider with the one that make has built.
func newTofu(t *testing.T, l *lab.Lab, configuration string) tofu {
	providers := os.Getenv("NEUTRINO_LAB_PROVIDER_DIR")
	if providers == "" {
		t.Fatal("NEUTRINO_LAB_PROVIDER_DIR does not name the folder of terraform-provider-openstack: run `make test-clients`")
	}
	example, err := os.ReadFile(configuration)
	lab.Must(t, err)
	dir := filepath.Join(t.ArtifactDir(), filepath.Base(configuration))
	lab.Must(t, os.Mkdir(dir, 0o700))
	settings := fmt.Sprintf("provider_installation {\n dev_overrides {\n %q = %q\n }\n}\n", "terraform-provider-openstack/openstack", providers)
	lab.Must(t, os.WriteFile(filepath.Join(dir, "main.tf"), example, 0o600))
	lab.Must(t, os.WriteFile(filepath.Join(dir, "tofurc"), []byte(settings), 0o600))
	return tofu{t: t, server: l.Server(), dir: dir}
}

func (f tofu) run(verb string, arguments ...string) string {
	f.t.Helper()
	command := f.server.Command(f.t.Context(), append([]string{"tofu", verb, "-no-color"}, arguments...)...)
	command.Cmd.Dir = f.dir
	if f.login != nil {
		command.Cmd.Env = append(slices.DeleteFunc(command.Cmd.Env, func(variable string) bool {
			return strings.HasPrefix(variable, "OS_") && !strings.HasPrefix(variable, "OS_AUTH_URL=") && !strings.HasPrefix(variable, "OS_CACERT=")
		}), f.login...)
	}
	command.Cmd.Env = append(command.Cmd.Env, "TF_CLI_CONFIG_FILE="+filepath.Join(f.dir, "tofurc"), "TF_INPUT=0", "TF_IN_AUTOMATION=1")
	output, err := command.Output()
	lab.Must(f.t, err)
	return output
}

// inventory names every object of the kinds that the example makes, but for the project's default group.
func inventory(cloud *lab.Cloud) (objects []string) {
	defaults := map[any]bool{}
	for _, group := range cloud.List("security-groups?name=default") {
		defaults[group.ID()] = true
	}
	for collection := range strings.FieldsSeq(`address-scopes subnetpools networks subnets ports routers floatingips security-groups security-group-rules
		address-groups qos/policies rbac-policies lbaas/loadbalancers lbaas/listeners lbaas/pools lbaas/healthmonitors`) {
		for _, object := range cloud.List(collection) {
			if !defaults[object.ID()] && !defaults[object["security_group_id"]] {
				objects = append(objects, collection+"/"+object.ID())
			}
		}
	}
	return objects
}

func mapEntries(t *testing.T, l *lab.Lab) map[string]float64 {
	l.CatchUp(t)
	entries := map[string]float64{}
	for _, host := range l.Hosts() {
		sizes := host.Metrics(t).By("neutrino_map_entries", "map")
		for _, name := range []string{"ports", "endpoints", "addresses", "routes", "rule_sets", "floating_ips", "forwardings", "snat_leases", "snat_shares", "services", "members"} {
			entries[host.Name+" "+name] = sizes[name]
		}
	}
	return entries
}

func TestOpenTofu(t *testing.T) {
	l := lab.New(t, lab.Options{Hosts: 2})
	cloud, tofu := l.Admin(t), newTofu(t, l, "../../deploy/terraform/main.tf")
	// The example runs with a credential that has no admin's rights.
	issuer := newTofu(t, l, "testdata/credential.tf")
	issuer.run("apply", "-auto-approve")
	issuer.run("plan", "-detailed-exitcode")
	lab.Must(t, json.Unmarshal([]byte(issuer.run("output", "-json", "login")), &tofu.login))
	partner := l.Project(t, "partner")
	tofu.login = append(tofu.login, "TF_VAR_partner_project="+partner.ProjectID)
	objectsBefore, entriesBefore := inventory(cloud), mapEntries(t, l)
	l.ExpectDrops(t, "port_unbound") // The monitor probes members that are not plugged yet.

	tofu.run("apply", "-auto-approve")
	var outputs struct {
		Ports   struct{ Value map[string]string }
		Bastion struct{ Value netip.Addr } `json:"bastion_address"`
		Web     struct{ Value netip.Addr } `json:"web_address"`
		Direct  struct{ Value netip.Addr } `json:"direct_address"`
	}
	lab.Must(t, json.Unmarshal([]byte(tofu.run("output", "-json")), &outputs))
	network, scope := cloud.List("networks?name=web")[0], cloud.List("address-scopes?name=private")[0]
	if network["ipv4_address_scope"] != scope.ID() {
		t.Errorf("the network is in the scope %v, not in %s", network["ipv4_address_scope"], scope.ID())
	}
	nodes := map[string]*lab.Node{}
	for name, host := range map[string]string{"bastion": "h1", "web1": "h1", "web2": "h2", "resolver": "h2"} {
		node, err := l.Plug(t.Context(), outputs.Ports.Value[name], host, name)
		lab.Must(t, err)
		node.Serve(t, 22)
		node.Serve(t, 53)
		node.Serve(t, 8080)
		nodes[name] = node
	}

	answered := map[string]bool{}
	lab.Eventually(t, "both members to answer on the public address", func() error {
		if answered[l.Outside().Reach(t, lab.TCP(outputs.Web.Value, 80)).Server] = true; !answered["web1"] || !answered["web2"] {
			return fmt.Errorf("only %v did", answered)
		}
		return nil
	})
	if reply := l.Outside().Reach(t, lab.TCP(outputs.Bastion.Value, 22)); reply.Server != "bastion" {
		t.Errorf("%s answered for the bastion", reply.Server)
	}
	for port, name := range map[uint16]string{8001: "web1", 8002: "web2"} {
		if reply := l.Outside().Reach(t, lab.TCP(outputs.Direct.Value, port)); reply.Server != name {
			t.Errorf("%s answered on the forwarded port %d", reply.Server, port)
		}
	}
	addressOf := func(name string) netip.Addr {
		return netip.MustParseAddr(cloud.Get("ports/" + outputs.Ports.Value[name])["fixed_ips"].([]any)[0].(map[string]any)["ip_address"].(string))
	}
	ssh, dns := lab.TCP(addressOf("web2"), 22), lab.UDP(addressOf("resolver"), 53)
	nodes["bastion"].Reach(t, ssh)
	l.Node("h2").AwaitDrop(t, "ingress_denied", func() { nodes["web1"].Blocked(t, ssh) })
	nodes["web1"].Reach(t, dns)
	l.Node("h2").AwaitDrop(t, "ingress_denied", func() { nodes["bastion"].Blocked(t, dns) })

	partner.Workload("guest", "h2", &lab.Network{ID: network.ID()}, lab.Groups(partner.List("security-groups?name=web")[0].ID())).Reach(t, dns)
	lab.Must(t, l.Unplug(t.Context(), "guest"))
	partner.Delete("ports/" + partner.List("ports")[0].ID())

	tofu.run("plan", "-detailed-exitcode") // exits with 2 unless the plan is empty

	// The workloads are still plugged, and still talk, while their ports and rules go.
	l.ExpectDrops(t, "unknown_port", "no_flow")
	tofu.run("destroy", "-auto-approve")
	if objects := inventory(cloud); !slices.Equal(objects, objectsBefore) {
		t.Errorf("there were %q, and destroy leaves %q", objectsBefore, objects)
	}
	issuer.run("destroy", "-auto-approve")
	if left := cloud.OpenStack("application credential list -f value"); left != "" {
		t.Errorf("destroy leaves the credentials %s", left)
	}
	for name := range nodes {
		lab.Must(t, l.Unplug(t.Context(), name))
	}
	lab.Eventually(t, "the hosts' maps to be as they were", func() error {
		if entries := mapEntries(t, l); !maps.Equal(entries, entriesBefore) {
			return fmt.Errorf("they held %v, and now %v", entriesBefore, entries)
		}
		return nil
	})
}
