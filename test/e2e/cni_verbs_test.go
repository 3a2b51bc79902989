//go:build root

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"golang.org/x/sync/errgroup"

	"neutrino/agent/cni"
	"neutrino/test/lab"
)

func TestTheCNIPlugin(t *testing.T) {
	t.Parallel()
	s := newCNILab(t)
	s.run("containers on two hosts reach each other", cniConnects)
	s.run("a container has two networks, and addresses of its choice", cniTwoNetworks)
	s.run("containers come and go side by side", cniSideBySide)
	s.run("CHECK names what has changed", cniChecks)
	s.run("a port is taken and given back", cniTakesAPort)
	s.run("floating IPs and published ports", cniExposes)
	s.run("a bad request is refused", cniRefuses)
	s.run("the network is disabled", cniDisabledNetwork)
	s.run("a quota is full", cniQuota)
}

func cniConnects(t *testing.T, s *cniLab) {
	one, two := s.network(s.h1, "blue"), s.network(s.h2, "blue", lab.Fields{"network": s.blue.ID})
	two.list.CNIVersion = "1.0.0"
	a, b := s.container("a"), s.container("b")
	a.Args = [][2]string{{"IgnoreUnknown", "1"}, {"K8S_POD_NAME", "web & more"}, {"K8S_POD_UID", "1"}}
	lab.Must(t, one.status())
	first, second := one.add(a), two.add(b)

	port := s.cloud.List("ports?device_id=blue:a:eth0")[0]
	if port["status"] != "ACTIVE" || port["name"] != "web & more" || port["device_owner"] != "cni:h1" {
		t.Errorf("the port is %s", asJSON(port))
	}
	got := fmt.Sprint(*first.Interfaces[0], first.IPs[0].Address.Mask, first.IPs[0].Gateway, first.IPs[1].Gateway, first.DNS.Nameservers)
	for _, route := range first.Routes {
		got += fmt.Sprint(", ", &route.Dst, " ", route.GW)
	}
	want := fmt.Sprintf("{eth0 %s %d %s  } ffffff00 10.0.0.1 fd00:1::1 [10.0.0.53], 10.9.0.0/16 10.0.0.9, 0.0.0.0/0 10.0.0.1, ::/0 fd00:1::1",
		port["mac_address"], s.blue.MTU, a.NetNS)
	if got != want {
		t.Errorf("the result has\n%s, not\n%s", got, want)
	}
	_, err := s.h1.Link(first.Interfaces[1].Name)
	lab.Must(t, err)
	b.Serve(t, echoPort)
	for family := range 2 {
		if reply := a.Reach(t, lab.TCP(addressOf(second, family), echoPort)); reply.Peer.Addr() != addressOf(first, family) {
			t.Errorf("b saw %s", reply.Peer)
		}
	}
	if again := one.add(a); !reflect.DeepEqual(again, first) {
		t.Errorf("a second ADD gave %s after %s", asJSON(again), asJSON(first))
	}
	lab.Must(t, two.check(b))

	// A runtime that has died starts the container again, in a new namespace.
	restarted := s.container("a")
	one.add(restarted)
	restarted.Reach(t, lab.TCP(addressOf(second, 0), echoPort))
	s.wantPorts(s.h1, "blue:a:eth0")
	restarted.NetNS = ""
	one.del(restarted, restarted)
	two.del(b)
}

func cniTwoNetworks(t *testing.T, s *cniLab) {
	red := s.cloud.Network("red", "10.1.0.0/24")
	blue := s.network(s.h1, "blue")
	second := s.network(s.h1, "red", lab.Fields{"network": "red", "securityGroups": nil, "defaultRoute": false, "dns": lab.Fields{"nameservers": []string{"10.1.0.53"}}})
	a := s.container("a")
	a.CapabilityArgs = map[string]any{"ips": []string{"10.0.0.77/24"}, "mac": "02:00:00:00:00:77"}
	if result := blue.add(a); len(result.IPs) != 2 || addressOf(result, 0).String() != "10.0.0.77" || result.Interfaces[0].Mac != "02:00:00:00:00:77" {
		t.Errorf("the result is %s", asJSON(result))
	}
	onRed := *a
	onRed.IfName, onRed.CapabilityArgs, onRed.Args = "eth1", nil, [][2]string{{"IP", "10.1.0.77"}}
	if result := second.add(&onRed); fmt.Sprint(addressOf(result, 0), result.DNS.Nameservers, result.Routes) != "10.1.0.77 [10.1.0.53] []" {
		t.Errorf("the result is %s", asJSON(result))
	}
	if routes := iproute(t, a.Node, "route show default dev eth1"); routes != "" {
		t.Errorf("the second network has the routes %s", routes)
	}
	// Both are in the project's default group.
	peer := s.cloud.Workload("peer", "h2", red)
	a.Serve(t, echoPort)
	peer.Reach(t, lab.TCP(netip.MustParseAddr("10.1.0.77"), echoPort))
	lab.Must(t, s.Unplug(t.Context(), "peer"))

	clash := *a
	clash.CapabilityArgs = nil
	wantCNIError(t, second.tryAdd(t.Context(), &clash), types.ErrInternal, "already has an interface eth0")
	lab.Must(t, second.check(&onRed))
	second.del(&onRed)
	lab.Must(t, blue.check(a))
	blue.del(a)
}

func cniSideBySide(t *testing.T, s *cniLab) {
	blue := s.network(s.h1, "blue")
	var group errgroup.Group
	for i := range 6 {
		c := s.container(fmt.Sprint("c", i))
		group.Go(func() error {
			return errors.Join(blue.tryAdd(t.Context(), c), blue.check(c), blue.tryDel(t.Context(), c))
		})
	}
	lab.Must(t, group.Wait())
}

func cniChecks(t *testing.T, s *cniLab) {
	blue, a := s.network(s.h1, "blue"), s.container("a")
	wantCNIError(t, blue.check(a), types.ErrUnknownContainer, "no interface eth0")
	result := blue.add(a)
	for _, damage := range [][2]string{
		{"route del 10.9.0.0/16", "route to 10.9.0.0/16"}, {"address del " + result.IPs[1].Address.String() + " dev eth0", "lacks the address fd00:1::"},
		{"link set eth0 mtu 1400", "MTU 1400"}, {"link del eth0", "device has gone"},
	} {
		iproute(t, a.Node, damage[0])
		wantCNIError(t, blue.check(a), cni.CodeBroken, damage[1])
	}
	blue.add(a)
	lab.Must(t, blue.check(a))
	s.cloud.Delete("ports/" + s.cloud.List("ports?device_id=blue:a:eth0")[0].ID())
	s.CatchUp(t)
	wantCNIError(t, blue.check(a), cni.CodeBroken, "deleted")
	blue.del(a)
}

func cniTakesAPort(t *testing.T, s *cniLab) {
	public := s.unusedFloatingIP()
	port := s.cloud.Port(s.blue, lab.Fields{"name": "db"}, lab.Groups(s.cloud.List("security-groups?name=open")[0].ID()))
	one, two := s.network(s.h1, "blue", lab.Fields{"port": "db"}), s.network(s.h2, "blue")
	a, b := s.container("a"), s.container("b")
	a.publish(public, 5432, echoPort, "tcp")
	b.Args = [][2]string{{"NEUTRINO_PORT", port.ID}}
	if address := addressOf(one.add(a), 0); address != port.V4() {
		t.Errorf("the container has %s, and the port %s", address, port.V4())
	}
	wantCNIError(t, two.tryAdd(t.Context(), b), cni.CodeInUse, "in use", "h1")
	two.del(b)
	lab.Must(t, one.check(a))
	one.del(a)
	two.add(b)
	two.del(b)

	b.CapabilityArgs["ips"] = []string{"10.0.0.250"}
	wantCNIError(t, two.tryAdd(t.Context(), b), types.ErrInvalidNetworkConfig, "lacks the address 10.0.0.250")
	byHand := s.cloud.Plug("by-hand", "h1", port)
	wantCNIError(t, one.tryAdd(t.Context(), a), cni.CodeInUse, "neutrino unplug")
	one.del(a)
	_, err := byHand.Link("eth0")
	lab.Must(t, err)
	lab.Must(t, s.Unplug(t.Context(), "by-hand"))
	s.cloud.Delete("ports/" + port.ID)
}

func cniExposes(t *testing.T, s *cniLab) {
	shared, own := s.unusedFloatingIP(), s.unusedFloatingIP()
	fresh := s.network(s.h1, "fresh", lab.Fields{"floatingNetwork": "public"})
	existing := s.network(s.h2, "existing", lab.Fields{"floatingIP": own})
	published := s.network(s.h2, "published", lab.Fields{"publishOn": shared})
	a, b, c, late := s.container("a"), s.container("b"), s.container("c"), s.container("late")
	c.publish("", 8000, echoPort, "tcp", "udp")
	fresh.add(a)
	existing.add(b)
	published.add(c)
	made := s.cloud.List("floatingips?description=cni:h1+fresh:a:eth0")[0]["floating_ip_address"].(string)
	for _, each := range []*container{a, b, c} {
		each.Serve(t, echoPort)
	}
	for call, want := range map[lab.Call]*container{
		lab.TCP(netip.MustParseAddr(made), echoPort): a, lab.TCP(netip.MustParseAddr(own), echoPort): b,
		lab.TCP(netip.MustParseAddr(shared), 8000): c, lab.UDP(netip.MustParseAddr(shared), 8000): c,
	} {
		if reply := s.Outside().Reach(t, call); reply.Server != want.Name {
			t.Errorf("%s reached %s, not %s", call, reply.Server, want.Name)
		}
	}
	wantCNIError(t, existing.tryAdd(t.Context(), late), cni.CodeInUse, own)
	late.publish("0.0.0.0", 8000, echoPort, "udp")
	wantCNIError(t, published.tryAdd(t.Context(), late), cni.CodeInUse, "publish port 8000")
	s.wantPorts(s.h2, "existing:b:eth0", "published:c:eth0")
	lab.Must(t, published.check(c))

	s.cloud.Update("floatingips/"+s.cloud.List("floatingips?floating_ip_address=" + own)[0].ID(), lab.Fields{"port_id": nil})
	s.CatchUp(t)
	wantCNIError(t, existing.check(b), cni.CodeBroken, "lacks its floating IP")
	fresh.del(a)
	existing.del(b)
	published.del(c)
	lab.Must(t, exactly(len(s.cloud.List("floatingips")), 2))

	// One that its user has moved to another port stays there.
	fresh.add(a)
	moved, keeper := "floatingips/"+s.cloud.List("floatingips?description=cni:h1+fresh:a:eth0")[0].ID(), s.cloud.Port(s.blue)
	s.cloud.Update(moved, lab.Fields{"port_id": keeper.ID})
	fresh.del(a)
	s.cloud.Await(moved, "port_id", keeper.ID)
	s.cloud.Delete(moved)
	s.cloud.Delete("ports/" + keeper.ID)
}

func cniRefuses(t *testing.T, s *cniLab) {
	s.cloud.Network("twin")
	s.cloud.Network("twin")
	s.cloud.Network("bare")
	s.cloud.Network("island", "10.2.0.0/24")
	mistyped := &applicationcredentials.ApplicationCredential{ID: s.login.ID, Secret: "mistyped"}
	distrustful := s.writeCredential(s.login, labAPI)
	s.h1.Run(t, "sed", "-i", "/cacert/d", distrustful)
	a := s.container("a")
	for words, fields := range map[string]lab.Fields{
		`no network "green"`:          {"network": "green"},
		`2 networks are named "twin"`: {"network": "twin"},
		"has no subnet":               {"network": "bare"},
		"add the subnet to a router":  {"network": "island", "floatingNetwork": "public"},
		`no security group "web"`:     {"securityGroups": []string{"web"}},
		`no port "db"`:                {"port": "db"},
		"no floating ip":              {"floatingIP": "203.0.113.250"},
		"mistyped, expired":           {"credential": s.writeCredential(mistyped, labAPI)},
		"is not trusted":              {"credential": distrustful},
		"role admin":                  {"credential": s.writeCredential(newApplicationCredential(t, s.Admin(t)), labAPI)},
		"no such file":                {"agentConfig": s.h1.Path("missing.toml")},
	} {
		wantCNIError(t, s.network(s.h1, "bad", fields).tryAdd(t.Context(), a), types.ErrInvalidNetworkConfig, words)
	}
	misspelt := s.network(s.h1, "bad", lab.Fields{"securityGroup": "open"})
	wantCNIError(t, misspelt.tryAdd(t.Context(), a), types.ErrUnsupportedField, `"securityGroup"`)
	wantCNIError(t, misspelt.status(), types.ErrPluginNotAvailable, `"securityGroup"`)
	misspelt.del(a)
	a.NetNS = s.h1.Namespace()
	wantCNIError(t, s.network(s.h1, "blue").tryAdd(t.Context(), a), types.ErrInvalidNetNS, "not the host's")
}

func cniDisabledNetwork(t *testing.T, s *cniLab) {
	closed := s.cloud.NetworkWith(lab.Fields{"name": "closed", "admin_state_up": false}, "10.0.7.0/24")
	err := s.network(s.h1, "closed", lab.Fields{"network": closed.ID}).tryAdd(t.Context(), s.container("a"))
	wantCNIError(t, err, types.ErrInvalidNetworkConfig, "is disabled", "openstack network set --enable "+closed.ID)
}

func cniQuota(t *testing.T, s *cniLab) {
	admin, a := s.Admin(t), s.container("a")
	for _, resource := range []string{"port", "floatingip"} {
		admin.Put("quotas/"+s.cloud.ProjectID, lab.Fields{"quota": lab.Fields{resource: 0}})
		err := s.network(s.h1, "blue", lab.Fields{"floatingNetwork": "public"}).tryAdd(t.Context(), a)
		lab.Must(t, admin.LiftQuotas(t.Context(), s.cloud.ProjectID))
		wantCNIError(t, err, cni.CodeExhausted, "Quota exceeded", resource, "ask an admin")
		s.wantNothingLeft()
	}
}
