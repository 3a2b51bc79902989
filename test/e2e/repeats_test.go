//go:build root && long

package e2e

import (
	"testing"

	"neutrino/test/lab"
)

// These run the cases of other files at each hook, on a routed network, or at a larger scale.

func TestRoutingAtTC(t *testing.T) { testRouting(t, "tc") }

func TestNATAtTC(t *testing.T) { testNAT(t, lab.Options{Hook: "tc"}) }

func TestPacketSizes(t *testing.T) { testPacketSizes(t, lab.Options{}) }

func TestPacketSizesAtTC(t *testing.T) { testPacketSizes(t, lab.Options{Hook: "tc"}) }

func TestRouterErrorsAreLimitedAtTC(t *testing.T) { testErrorsAreLimited(t, "tc") }

func TestExternalNetworks(t *testing.T) { testExternalNetworks(t, "xdp") }

func TestExternalNetworksAtTC(t *testing.T) { testExternalNetworks(t, "tc") }

func TestForgedResetAtTC(t *testing.T) { testForgedReset(t, "tc") }

func TestIdleTimeoutAtTC(t *testing.T) { testIdleTimeout(t, "tc") }

func TestTenantsAtTC(t *testing.T) { testTenants(t, lab.Options{Hook: "tc"}) }

func TestProviderNetworksAtTC(t *testing.T) { testProviderNetworks(t, "tc") }

func TestDualStackAtTC(t *testing.T) { testDualStack(t, "tc") }

func TestOverloadAtTC(t *testing.T) { testOverload(t, "tc", 50_000) }

func TestKillingTheDaemonsAtTC(t *testing.T) { testKillingTheDaemons(t, "tc") }

func TestOverloadByLongFloods(t *testing.T) { testOverload(t, "xdp", 50_000) }

func TestTenThousandReplacedMembers(t *testing.T) { testReplacedMembers(t, 20) }

func TestNATOverBGP(t *testing.T) { testNAT(t, lab.Options{BGP: true, FRR: []string{"h2"}}) }

func TestNATOverBGPAtTC(t *testing.T) {
	testNAT(t, lab.Options{BGP: true, Hook: "tc", IPv6Underlay: true})
}

func TestPacketSizesOverBGP(t *testing.T) { testPacketSizes(t, lab.Options{BGP: true}) }

func TestTenantsOverBGP(t *testing.T) { testTenants(t, lab.Options{BGP: true}) }

func TestBGPAtTC(t *testing.T) { testBGP(t, lab.Options{Hook: "tc"}) }

func TestBGP(t *testing.T) { testBGP(t, lab.Options{}) }
