package hostnet

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// StripTags are the offloads that hide VLAN tags from XDP. They must go off together: bnxt, for one, otherwise flips both
// at each update of its features.
var StripTags = []string{"rx-vlan-hw-parse", "rx-vlan-stag-hw-parse"}

// UnwantedOffloads are turned off on every uplink.
var UnwantedOffloads = append([]string{"rx-udp-gro-forwarding", "rx-gro-list"}, StripTags...)

// PrepareUplink turns off the offloads that hide tags from XDP or merge tunnel packets,
// on a bond's members too. An uplink that carries a physical network must be
// promiscuous. It reports whether the hardware insists on stripping VLAN tags, in
// which case only TC sees them. A prepared uplink is not touched again.
func (o Originals) PrepareUplink(name string, promiscuous bool) (stripsTags bool, err error) {
	link, err := lookUp(name)
	if err != nil {
		return false, err
	}
	unwanted := slices.Clone(UnwantedOffloads)
	if promiscuous {
		unwanted = append(unwanted, "rx-vlan-filter")
		if link.Attrs().RawFlags&unix.IFF_PROMISC == 0 {
			if err := o.record(name, func(original *Original) { original.NotPromiscuous = true }); err != nil {
				return false, err
			}
			if err := netlink.SetPromiscOn(link); err != nil {
				return false, fmt.Errorf("make %s promiscuous: %w", name, err)
			}
		}
	}
	members, err := Members(link.Attrs().Index)
	if err != nil {
		return false, err
	}
	for _, device := range append(members, linkFrom(link)) {
		stuck, disableErr := o.disableFeatures(device.Name, unwanted)
		err = errors.Join(err, disableErr)
		// A bond always claims the feature, but only its members strip anything.
		if device.Kind != kindBond {
			stripsTags = stripsTags || slices.ContainsFunc(stuck, func(feature string) bool { return slices.Contains(StripTags, feature) })
		}
	}
	return stripsTags, err
}

// DisableFeatures turns off those of the offloads, named as the kernel does, that the
// device has and can change.
func DisableFeatures(device string, features ...string) error {
	_, err := Originals("").disableFeatures(device, features)
	return err
}

// featureTool is the part of ethtool that sets offloads.
type featureTool interface {
	FeaturesWithState(device string) (map[string]ethtool.FeatureState, error)
	Change(device string, features map[string]bool) error
}

func (o Originals) disableFeatures(device string, features []string) (stuck []string, err error) {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return nil, fmt.Errorf("open an ethtool socket: %w", err)
	}
	defer tool.Close()
	return o.disableWith(tool, device, features)
}

func (o Originals) disableWith(tool featureTool, device string, features []string) (stuck []string, err error) {
	states, err := tool.FeaturesWithState(device)
	if err != nil {
		return nil, fmt.Errorf("read the offloads of %s: %w", device, err)
	}
	changes := map[string]bool{}
	for _, feature := range features {
		if state := states[feature]; state.Available && state.Requested {
			changes[feature] = false
		}
	}
	if len(changes) > 0 {
		if err := o.recordOffloads(device, slices.Collect(maps.Keys(changes))); err != nil {
			return nil, err
		}
		if err := tool.Change(device, changes); err != nil {
			return nil, fmt.Errorf("turn off offloads of %s: %w", device, err)
		}
		// A driver may accept the request and keep the feature.
		if states, err = tool.FeaturesWithState(device); err != nil {
			return nil, fmt.Errorf("read the offloads of %s: %w", device, err)
		}
	}
	return slices.DeleteFunc(slices.Clone(features), func(feature string) bool { return !states[feature].Active }), nil
}

func enableFeatures(device string, features []string) error {
	if len(features) == 0 {
		return nil
	}
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return fmt.Errorf("open an ethtool socket: %w", err)
	}
	defer tool.Close()
	changes := map[string]bool{}
	for _, feature := range features {
		changes[feature] = true
	}
	return tool.Change(device, changes)
}
