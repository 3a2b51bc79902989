//go:build root && long

package e2e

import (
	"net/netip"
	"strings"
	"testing"

	"neutrino/test/lab"
)

// A host that hears no change would go on announcing beside those that the server puts in its place.
func TestAGatewayThatAloneHasLostTheServerStandsDown(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 2, AgentFlags: []string{
		"--hold-down", failoverHoldDown.String(), "--outdated-after", "5s", "--report-interval", "200ms",
	}})
	l.ExpectDrops(t, strings.Fields(failoverDrops+" "+strayDrops)...)
	cloud := l.Cloud(t)
	network := cloud.Network("inside", "10.0.0.0/24")
	gateway := []netip.Addr{cloud.Router("edge", network).Gateway.Addresses.V4()}
	client := cloud.Workload("client", "h2", network, lab.Groups(cloud.OpenGroup()))
	l.Outside().Serve(t, memberPort)
	l.CatchUp(t)
	awaitAnnouncedBy(t, l, gateway, "h1")
	var open connections
	open.open(t, "by SNAT", client.Node, lab.RemoteAddr, memberPort, 1)

	lab.Must(t, l.Partition(l.Node("h1"), l.Server()))
	awaitAnnouncedBy(t, l, gateway, "h2")
	open.survive(t)
	lab.Must(t, l.Rejoin(l.Node("h1"), l.Server()))
	awaitAnnouncedBy(t, l, gateway, "h1")
	open.survive(t)
}
