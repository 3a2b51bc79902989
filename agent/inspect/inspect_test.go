package inspect

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"neutrino/control/model"
	"neutrino/loader"
)

func TestEveryDropReasonIsExplainedAndInTheManual(t *testing.T) {
	page, err := os.ReadFile("../../docs/troubleshooting.md")
	if err != nil {
		t.Fatal(err)
	}
	reasons := loader.DropReasons()
	for _, reason := range reasons {
		explanation := Explain(reason)
		if explanation.Meaning == "" || explanation.Remedy == "" {
			t.Errorf("reasons.go must say what %s means, and what to change", reason)
		} else if row := fmt.Sprintf("| `%s` | %s | %s |\n", reason, explanation.Meaning, explanation.Remedy); !strings.Contains(string(page), row) {
			t.Errorf("docs/troubleshooting.md lacks the row\n%s", row)
		}
	}
	if len(explanations) != len(reasons) {
		t.Errorf("%d reasons are explained, and the programs have %d", len(explanations), len(reasons))
	}
}

func TestAddressFilters(t *testing.T) {
	v4 := NewEnds("tcp", netip.MustParseAddrPort("10.0.0.5:4000"), netip.MustParseAddrPort("10.0.1.7:80"))
	v6 := NewEnds("tcp", netip.MustParseAddrPort("[fd00::5]:4000"), netip.MustParseAddrPort("[fd00::7]:80"))
	for text, want := range map[string][2]bool{
		"": {true, true}, ":80": {true, true}, ":81": {}, "10.0.0.5": {true}, "10.0.1.0/24": {true}, "10.0.1.7:80": {true}, "10.0.0.5:80": {},
		"fd00::7": {false, true}, "[fd00::7]": {false, true}, "[fd00::7]:80": {false, true}, "fd00::/8": {false, true}, "::ffff:10.0.0.5": {true},
	} {
		f, err := NewDirectory(Objects{}).newFilter(Selection{Address: text})
		if got := [2]bool{f.admits("tcp", v4), f.admits("tcp", v6)}; err != nil || got != want {
			t.Errorf("%q admits %v, not %v: %v", text, got, want, err)
		}
	}
	for _, bad := range []Selection{{Address: "web"}, {Address: "10.0.0.5:0"}, {Address: ":65536"}, {Address: "10.0.0.0/33"}, {Protocol: "quic"}, {Port: "web"}} {
		if _, err := NewDirectory(Objects{}).newFilter(bad); err == nil {
			t.Errorf("%+v is accepted", bad)
		}
	}
}

func TestTenantsMayShareNamesAndAddresses(t *testing.T) {
	address := netip.MustParseAddr("10.0.0.5")
	port := func(id, host string) *model.Port {
		return &model.Port{ID: id, Name: "web", Host: host, NetworkID: "net-" + id, FixedIPs: []model.FixedIP{{Address: address}}}
	}
	d := NewDirectory(Objects{Host: "h1", Ports: []*model.Port{port("a", "h2"), port("b", "h1")}})
	if found, err := d.FindPort("web"); err != nil || found.ID != "b" {
		t.Errorf("the port of this host should win: %v, %v", found, err)
	}
	d = NewDirectory(Objects{Host: "h1", Ports: []*model.Port{port("a", "h1"), port("b", "h1")}})
	if _, err := d.FindPort(address.String()); err == nil || !strings.Contains(err.Error(), "2 ports match") {
		t.Errorf("two ports have the address: %v", err)
	}
	if holders := d.Where(address); len(holders) != 2 {
		t.Errorf("the holders are %+v", holders)
	}
}

func TestWhereSaysWhyAMemberIsNotUsed(t *testing.T) {
	address := netip.MustParseAddr("10.0.0.5")
	for want, member := range map[string]model.Member{
		"":                           {AdminStateUp: true, Weight: 1, Health: model.StatusOnline},
		"is disabled":                {Weight: 1},
		"fails its TCP health check": {AdminStateUp: true, Weight: 1, Health: model.StatusError},
		"has weight 0":               {AdminStateUp: true},
	} {
		member.Address = address
		pool := model.Pool{Monitor: &model.HealthMonitor{Type: "TCP"}, Members: []model.Member{member}}
		holders := NewDirectory(Objects{Balancers: []*model.LoadBalancer{{Pools: []model.Pool{pool}}}}).Where(address)
		if len(holders) != 1 || !strings.Contains(holders[0].Problem, want) || (holders[0].Problem == "") != (want == "") {
			t.Errorf("the holders are %+v, want one whose problem is %q", holders, want)
		}
	}
}

func TestWhereSaysThatAMemberLeadsToAnotherProject(t *testing.T) {
	address := netip.MustParseAddr("10.0.0.5")
	holders := NewDirectory(Objects{
		Networks: []*model.Network{{ID: "n", Shared: true}},
		Ports:    []*model.Port{{ID: "p", ProjectID: "two", NetworkID: "n", FixedIPs: []model.FixedIP{{Address: address}}}},
		Balancers: []*model.LoadBalancer{{ProjectID: "one", Pools: []model.Pool{{
			Members: []model.Member{{NetworkID: "n", Address: address, AdminStateUp: true, Weight: 1}},
		}}}},
	}).Where(address)
	if last := holders[len(holders)-1]; !strings.Contains(last.Problem, Astray) {
		t.Errorf("the holders are %+v", holders)
	}
}

func TestPrintable(t *testing.T) {
	if got, want := Printable("café 'a'\t\x1b[2J\n\u202e"), `café 'a'\t\x1b[2J\n\u202e`; got != want {
		t.Errorf("got %s, not %s", got, want)
	}
}

func TestASubnetsGatewayIsFoundButAnswersNothing(t *testing.T) {
	address := netip.MustParseAddr("10.0.0.1")
	network := &model.Network{ID: "n", Subnets: []model.Subnet{{CIDR: netip.MustParsePrefix("10.0.0.0/24"), GatewayIP: address}}}
	objects := Objects{Networks: []*model.Network{network}}
	d := NewDirectory(objects)
	if holders := d.Where(address); len(holders) != 1 || holders[0].Role != RoleNextHop || holders[0].Problem == "" {
		t.Errorf("with no router, the holders are %+v", holders)
	}
	if holder, held := d.OwnerOn(network, address); held {
		t.Errorf("%+v answers for it", holder)
	}
	objects.Routers = []*model.Router{{Interfaces: []model.RouterInterface{{NetworkID: "n", FixedIPs: []model.FixedIP{{Address: address}}}}}}
	if holders := NewDirectory(objects).Where(address); len(holders) != 1 || holders[0].Role != RoleInterface {
		t.Errorf("with a router, the holders are %+v", holders)
	}
}
