//go:build root && long

package e2e

import (
	"strings"
	"testing"

	"neutrino/test/lab"
)

func TestSharingWithTheStockClient(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 1})
	owner, guest := l.Project(t, "owner"), l.Project(t, "guest")
	expect := func(user *lab.Cloud, command, want string) {
		t.Helper()
		if got := user.OpenStack(command); !strings.Contains(got, want) {
			t.Errorf("openstack %s printed %q, without %q", command, got, want)
		}
	}
	create := func(command string) string {
		t.Helper()
		return owner.OpenStack(command + " -f value -c id")
	}
	network := owner.Network("services", "10.9.0.0/24")
	policy := create("network rbac create services --type network --action access_as_shared --target-project " + guest.ProjectID)
	expect(owner, "network rbac list --long", policy)
	expect(guest, "network list --share", network.ID)
	owner.OpenStack("network rbac delete " + policy)

	create("address group create office --address 192.0.2.0/24")
	owner.OpenStack("address group set office --address 198.51.100.7")
	owner.OpenStack("address group unset office --address 192.0.2.0/24")
	expect(owner, "address group show office -f value -c addresses", "['198.51.100.7/32']")
	create("security group create dns --stateless")
	create("security group rule create dns --protocol udp --dst-port 53 --remote-address-group office")

	slow := create("network qos policy create slow")
	rule := create("network qos rule create slow --type bandwidth-limit --max-kbps 10000 --ingress")
	create("network qos rule create slow --type dscp-marking --dscp-mark 8")
	owner.OpenStack("network qos rule set slow " + rule + " --max-kbps 20000")
	expect(owner, "network qos rule list slow", "20000")
	expect(owner, "network qos rule type list", "packet_rate_limit")
	expect(owner, "port create p --network services --security-group dns --qos-policy slow", slow)
	expect(owner, "floating ip create public --qos-policy slow", slow)
	owner.Router("edge")
	owner.OpenStack("router set edge --qos-policy slow")
	expect(owner, "router show edge", slow)
	owner.OpenStack("router unset edge --qos-policy")
	owner.OpenStack("network qos rule delete slow " + rule)
}
