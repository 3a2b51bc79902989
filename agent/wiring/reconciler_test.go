package wiring

import (
	"context"
	"errors"
	"testing"

	"neutrino/agent/config"
	"neutrino/agent/hostnet"
	"neutrino/agent/ovs"
	"neutrino/loader"
)

var errRefused = errors.New("the kernel refuses")

// refusingHost has a working switch, and takes no program.
type refusingHost struct {
	Switch
	Programs
	Devices
	plugged map[string]ovs.Device
}

func (refusingHost) Recheck()                                      {}
func (refusingHost) PrepareUplink(string, bool) (bool, error)      { return false, nil }
func (refusingHost) Members(int) ([]hostnet.Link, error)           { return nil, nil }
func (refusingHost) SetUplinks([]loader.Uplink) error              { return nil }
func (refusingHost) CanUnmarkTunnels() bool                        { return false }
func (refusingHost) Attach(loader.Attachment) (loader.Hook, error) { return "", errRefused }

func (h refusingHost) Sync(context.Context) (ovs.Facts, error) {
	return ovs.Facts{Datapath: ovs.Kernel, Devices: h.plugged}, nil
}

func (refusingHost) AssignVLANs(context.Context, []string) (map[string]uint16, error) {
	return nil, nil
}

func TestAFailedAttachmentNamesTheDeviceAndTheCause(t *testing.T) {
	for want, given := range map[string]struct {
		plugged  map[string]ovs.Device
		underlay []hostnet.Uplink
	}{
		"device tap0: the kernel refuses": {plugged: map[string]ovs.Device{"port": {Name: "tap0", Ifindex: 7}}},
		"uplink eth0: the kernel refuses": {underlay: []hostnet.Uplink{{Name: "eth0", Ifindex: 2}}},
	} {
		host := refusingHost{plugged: given.plugged}
		found := New(host, host, host, config.HookXDP).pass(t.Context(), Desired{Stage: StageAttach, Underlay: given.underlay})
		if !errors.Is(found.Err, errRefused) || found.Err.Error() != want {
			t.Errorf("got the error %v, want %s", found.Err, want)
		}
	}
}
