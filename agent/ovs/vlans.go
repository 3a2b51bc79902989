package ovs

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ovn-org/libovsdb/ovsdb"
)

const (
	// MaxLocalVLAN is the highest local VLAN; the lowest is 1.
	MaxLocalVLAN = 4093
	// DeadVLAN is the tag of ports that are not admitted.
	DeadVLAN = 4095
)

// ErrNoLocalVLAN means that the host has as many networks as it can tell apart.
var ErrNoLocalVLAN = errors.New("all local VLANs are in use")

// vlanPool hands out local VLANs round-robin, so that a frame or map entry that outlives
// its network is not taken for the next one's.
type vlanPool struct {
	byNetwork map[string]uint16
	last      uint16
}

// loadVLANs reads a pool from a bridge's external_ids, leaving out what is damaged.
func loadVLANs(externalIDs map[string]string) *vlanPool {
	pool := &vlanPool{byNetwork: map[string]uint16{}, last: parseVLAN(externalIDs[keyLastVLAN])}
	used := map[uint16]bool{0: true}
	for _, key := range slices.Sorted(maps.Keys(externalIDs)) {
		network, isVLAN := strings.CutPrefix(key, keyVLANPrefix)
		if vlan := parseVLAN(externalIDs[key]); isVLAN && !used[vlan] {
			pool.byNetwork[network], used[vlan] = vlan, true
		}
	}
	return pool
}

func parseVLAN(text string) uint16 {
	vlan, err := strconv.ParseUint(text, 10, 16)
	if err != nil || vlan > MaxLocalVLAN {
		return 0
	}
	return uint16(vlan)
}

// assign gives a VLAN to as many of the networks as it can.
func (p *vlanPool) assign(networks []string) error {
	var used [MaxLocalVLAN + 1]bool
	for _, vlan := range p.byNetwork {
		used[vlan] = true
	}
	for _, network := range networks {
		if p.byNetwork[network] != 0 {
			continue
		}
		if len(p.byNetwork) == MaxLocalVLAN {
			return fmt.Errorf("network %s: %w: move some of this host's ports to another", network, ErrNoLocalVLAN)
		}
		p.last = p.last%MaxLocalVLAN + 1
		for used[p.last] {
			p.last = p.last%MaxLocalVLAN + 1
		}
		p.byNetwork[network], used[p.last] = p.last, true
	}
	return nil
}

func (p *vlanPool) keepOnly(networks []string) {
	kept := make(map[string]uint16, len(networks))
	for _, network := range networks {
		if vlan, ok := p.byNetwork[network]; ok {
			kept[network] = vlan
		}
	}
	p.byNetwork = kept
}

// save returns the operations that make the bridge's record equal to the pool.
func (p *vlanPool) save(bridge *bridgeView) []ovsdb.Operation {
	missing := map[string]string{}
	if p.last != 0 {
		missing[keyLastVLAN] = strconv.Itoa(int(p.last))
	}
	for network, vlan := range p.byNetwork {
		missing[keyVLANPrefix+network] = strconv.Itoa(int(vlan))
	}
	var stale []string
	for key, value := range bridge.ExternalIDs {
		if wanted, ok := missing[key]; ok && wanted == value {
			delete(missing, key)
		} else if key == keyLastVLAN || strings.HasPrefix(key, keyVLANPrefix) {
			stale = append(stale, key)
		}
	}
	if len(stale)+len(missing) == 0 {
		return nil
	}
	return []ovsdb.Operation{
		mutateRow("Bridge", bridge.UUID, "external_ids", ovsdb.MutateOperationDelete, setOf(stale...)),
		mutateRow("Bridge", bridge.UUID, "external_ids", ovsdb.MutateOperationInsert, mapOf(missing)),
	}
}
