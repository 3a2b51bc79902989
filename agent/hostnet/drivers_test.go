package hostnet

import (
	"maps"
	"testing"

	"github.com/safchain/ethtool"

	"neutrino/loader"
)

func TestXDPAbilitiesOfEarlyDrivers(t *testing.T) {
	for name, test := range map[string]struct {
		drivers []string
		want    loader.XDPAbilities
	}{
		"ixgbe":             {[]string{"ixgbe"}, loader.XDPAbilities{Turns: true, TurnsJumbo: true, Redirects: true, Sends: true}},
		"mlx4":              {[]string{"mlx4_en"}, loader.XDPAbilities{Turns: true, TurnsJumbo: true, Redirects: true}},
		"ixgbevf":           {[]string{"ixgbevf"}, loader.XDPAbilities{Turns: true, TurnsJumbo: true}},
		"a mixed bond":      {[]string{"mlx5_core", "ice"}, loader.XDPAbilities{Turns: true, Redirects: true, Sends: true}},
		"a bond of unknown": {[]string{"ice", "novel"}, loader.XDPAbilities{}},
	} {
		var nics []NIC
		for _, driver := range test.drivers {
			nics = append(nics, NIC{Driver: driver, features: earlyXDPFeatures[driver]})
		}
		if got := XDPAbilities(nics); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

// bnxt models that driver's rule for its two offloads of VLAN tags: if only one is wanted, both take the state that they do not have.
type bnxt struct {
	wanted  map[string]bool
	active  bool
	changes int
}

func (b *bnxt) update() {
	customer, service := b.wanted["rx-vlan-hw-parse"], b.wanted["rx-vlan-stag-hw-parse"]
	b.active = customer && service || customer != service && !b.active
}

func (b *bnxt) FeaturesWithState(string) (map[string]ethtool.FeatureState, error) {
	states := map[string]ethtool.FeatureState{}
	for feature, wanted := range b.wanted {
		states[feature] = ethtool.FeatureState{Available: true, Requested: wanted, Active: b.active}
	}
	return states, nil
}

func (b *bnxt) Change(_ string, features map[string]bool) error {
	maps.Copy(b.wanted, features)
	b.changes++
	b.update()
	return nil
}

func TestTagsStayVisibleOnBnxtThroughEachUpdateOfItsFeatures(t *testing.T) {
	nic := &bnxt{wanted: map[string]bool{"rx-vlan-hw-parse": true, "rx-vlan-stag-hw-parse": true}, active: true}
	for sync := range 4 {
		if stuck, err := Originals("").disableWith(nic, "lo", UnwantedOffloads); len(stuck) > 0 || err != nil || nic.changes != 1 {
			t.Fatalf("sync %d: %v are stuck after %d changes: %v", sync, stuck, nic.changes, err)
		}
		nic.update() // as attaching XDP does
	}
}

func TestARealTimeKernelIsRefused(t *testing.T) {
	if err := checkPreemption("#1 SMP PREEMPT_RT Debian 6.1.76-1 (2024-02-01)"); err == nil {
		t.Error("a real-time kernel passes")
	}
	if err := checkPreemption("#1 SMP PREEMPT_DYNAMIC Debian 6.1.76-1 (2024-02-01)"); err != nil {
		t.Error(err)
	}
}
