package qos

import (
	"math"
	"slices"
	"testing"

	"neutrino/control/model"
	"neutrino/loader"
)

func TestOnlyAnEnforcedPolicyJoinsAnObjectsOwn(t *testing.T) {
	for _, test := range []struct {
		own, networks string
		enforced      bool
		want          []string
	}{
		{"", "", false, nil},
		{"", "network's", false, []string{"network's"}},
		{"own", "network's", false, []string{"own"}},
		{"own", "network's", true, []string{"own", "network's"}},
		{"same", "same", true, []string{"same"}},
	} {
		if got := PolicyIDs(test.own, &model.Network{QoSPolicyID: test.networks, QoSEnforced: test.enforced}); !slices.Equal(got, test.want) {
			t.Errorf("%+v gives %v", test, got)
		}
	}
}

func TestLimitsCombineToTheLowestRateAndBurst(t *testing.T) {
	rate := func(perSecond, burst uint32) loader.Rate {
		return loader.Rate{ThousandsPerSecond: perSecond, BurstThousands: burst}
	}
	for name, test := range map[string]struct {
		given []loader.Rate
		want  loader.Rate
	}{
		"no rate":       {[]loader.Rate{rate(0, 80)}, rate(0, 0)},
		"no burst":      {[]loader.Rate{rate(10_000, 0)}, rate(10_000, leastBurst(10_000))},
		"a small burst": {[]loader.Rate{rate(10_000, 1)}, rate(10_000, leastBurst(10_000))},
		"a small rate":  {[]loader.Rate{rate(1, 0)}, rate(1, 1)},
		"a vast burst":  {[]loader.Rate{rate(9_999, math.MaxUint32), rate(10_000, 8_000), rate(0, 0)}, rate(9_999, 8_000)},
	} {
		var terms Terms
		for _, given := range test.given {
			terms.Tighten(loader.Limits{Bits: given}, loader.Limits{Packets: given})
		}
		if want := (Terms{Sent: loader.Limits{Bits: test.want}, Received: loader.Limits{Packets: test.want}}); terms != want {
			t.Errorf("%s gives %+v", name, terms)
		}
	}
}
