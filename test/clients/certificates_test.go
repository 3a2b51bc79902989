//go:build clients

package clients

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"neutrino/control/certs/certstest"
	"neutrino/test/lab"
)

// portChurn is what a host drops while the ports of probes and proxies come and go.
var portChurn = []string{"unknown_port", "unknown_vlan", "unknown_vni"}

func TestOpenTofuWithCertificates(t *testing.T) {
	l := lab.New(t, lab.Options{Hosts: 2})
	l.ExpectDrops(t, append(portChurn, "no_flow", "no_listener", "no_member", "no_neighbor")...)
	cloud, tofu := l.Admin(t), newTofu(t, l, "../../deploy/terraform/https/main.tf")
	network := cloud.Network("web", "10.0.0.0/24")
	web := cloud.Workload("web", "h1", network, lab.Groups(cloud.Group("web", lab.Allow("", 0, "10.0.0.0/24"))))
	client := cloud.Workload("client", "h2", network)
	serveHTTP(t, web.Node)
	before := inventory(cloud)

	ca := certstest.Issue(nil, "ca")
	blog := certstest.Issue(ca, "blog.example")
	apply := func(shop *certstest.Issued) {
		variables, err := json.Marshal(map[string]any{
			"subnet": network.Subnets[0], "member": web.V4(), "bundle": shop.Bundle(""),
			"parts": map[string]string{"certificate": string(blog.PEM()), "private_key": string(blog.KeyPEM())},
		})
		lab.Must(t, err)
		lab.Must(t, os.WriteFile(filepath.Join(tofu.dir, "terraform.tfvars.json"), variables, 0o600))
		tofu.run("apply", "-auto-approve")
		tofu.run("plan", "-detailed-exitcode")
	}
	apply(certstest.Issue(ca, "shop.example"))
	vip, trusted := tofu.run("output", "-raw", "vip"), filepath.Join(tofu.dir, "ca.pem")
	lab.Must(t, os.WriteFile(trusted, ca.PEM(), 0o600))
	expect := func(name, path, want string) {
		lab.Eventually(t, name+path, func() error {
			got, err := client.Command(t.Context(), "curl", "-sS", "--noproxy", "*", "--max-time", "5", "--cacert", trusted, "--resolve", name+":443:"+vip,
				"-w", "%{http_code} %{redirect_url}", "https://"+name+path).Output()
			if err == nil && strings.TrimSpace(got) != want {
				return fmt.Errorf("got %q, want %q", got, want)
			}
			return err
		})
	}
	expect("shop.example", "/", client.V4().String()+" 200")
	expect("blog.example", "/old", "302 https://shop.example/new")

	apply(certstest.Issue(ca, "store.example")) // deletes the old secret first
	expect("store.example", "/", client.V4().String()+" 200")

	tofu.run("destroy", "-auto-approve")
	if objects := inventory(cloud); !slices.Equal(objects, before) {
		t.Errorf("there were %q, and destroy leaves %q", before, objects)
	}
}

// serveHTTP answers on port 8080 with the client that the proxy names.
func serveHTTP(t *testing.T, node *lab.Node) {
	listener, err := lab.Inside(node, func() (net.Listener, error) { return net.Listen("tcp", ":8080") })
	lab.Must(t, err)
	server := &http.Server{ReadHeaderTimeout: lab.Patience(), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("X-Forwarded-For"), " ")
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
}

func TestAMembersCommandLine(t *testing.T) {
	cloud := lab.New(t, lab.Options{Hosts: 1}).Cloud(t)
	expect := func(command, want string) (words []string) {
		t.Helper()
		output := cloud.OpenStack(command)
		if !strings.Contains(output, want) {
			t.Fatalf("openstack %s does not print %q:\n%s", command, want, output)
		}
		return strings.Fields(output)
	}
	bundle, file := certstest.Issue(nil, "shop.example").Bundle(""), filepath.Join(t.ArtifactDir(), "shop.p12")
	lab.Must(t, os.WriteFile(file, bundle, 0o600))
	secret := expect("secret store -f value --name shop --file "+file, "/key-manager/v1/secrets/")[0]
	expect("secret list -f value --name shop", secret)
	expect("secret get -f value "+secret, "application/octet-stream")
	cloud.OpenStack("secret get -t application/octet-stream --file " + file + ".back " + secret)
	if back, err := os.ReadFile(file + ".back"); !bytes.Equal(back, bundle) {
		t.Errorf("the payload has changed: %v", err)
	}
	container := expect("secret container create -f value --type certificate --secret certificate="+secret, "/containers/")[0]
	expect("secret container list -f value", container)
	expect("secret container get -f value "+container, secret)
	cloud.OpenStack("secret container delete " + container)
	cloud.OpenStack("secret delete " + secret)

	project := expect("project list -f value -c Name", "")[0]
	expect("loadbalancer quota show -f value -c l7rule "+project, "")
	cloud.OpenStack("quota list --network")
}
