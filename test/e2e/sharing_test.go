//go:build root

package e2e

import (
	"testing"

	"neutrino/test/lab"
)

func TestMembersShareWithOneProject(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 2})
	owner, guest := l.Project(t, "owner"), l.Project(t, "guest")
	share := func(objectType, id, action string) {
		owner.Create("rbac-policies", lab.Fields{"object_type": objectType, "object_id": id, "action": action, "target_tenant": guest.ProjectID})
	}
	network, club := owner.Network("services", "10.9.0.0/24"), owner.Group("club")
	owner.Rule(club, lab.Fields{"direction": "ingress", "remote_group_id": club})
	share("network", network.ID, "access_as_shared")
	share("security_group", club, "access_as_shared")
	db := owner.Workload("db", "h1", network, lab.Groups(club))
	db.Serve(t, 80)

	member, outsider := guest.Workload("member", "h2", network, lab.Groups(club)), guest.Workload("outsider", "h2", network)
	member.Reach(t, lab.TCP(db.V4(), 80))
	db.Host.AwaitDrop(t, "ingress_denied", func() { outsider.Blocked(t, lab.TCP(db.V4(), 80)) })

	// The guest's router then takes the network for its outside.
	share("network", network.ID, "access_as_external")
	service := owner.Workload("service", "h1", network, lab.Groups(owner.OpenGroup()))
	service.Serve(t, 80)
	home := guest.Network("home", "10.0.0.0/24")
	router := guest.RouterWith(lab.Fields{"external_gateway_info": lab.Fields{"network_id": network.ID}}, home)
	client := guest.Workload("client", "h2", home, lab.Groups(guest.OpenGroup()))
	client.Serve(t, 80)
	l.CatchUp(t)
	if reply := client.Reach(t, lab.TCP(service.V4(), 80)); reply.Peer.Addr() != router.Gateway.Addresses.V4() {
		t.Errorf("the service saw %s, and not the guest's gateway", reply.Peer)
	}
	floating := guest.FloatingIP(client.ID, lab.Fields{"floating_network_id": network.ID})
	service.Reach(t, lab.TCP(floating.Addr, 80))
	member.Reach(t, lab.TCP(db.V4(), 80))

	// Hosts still lead its own ports, and the guest's router, to a VIP there.
	balancer := owner.LoadBalancer("lb", network.Subnets[0])
	balancer.Listen("TCP", 80, "ROUND_ROBIN").Add(service, 80)
	l.CatchUp(t)
	for _, from := range []*lab.Workload{member, client} {
		from.Reach(t, lab.TCP(balancer.VIP, 80))
	}
}
