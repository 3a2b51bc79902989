package ovs

import (
	"errors"
	"testing"

	"neutrino/agent/hostnet"
)

func TestBadConfigurations(t *testing.T) {
	type names = map[string]string
	for name, config := range map[string]Config{
		"bad bridge name": {IntegrationBridge: "../x"},
		"no uplink":       {BridgeMappings: names{"p": "br-ex"}},
		"no bridge":       {Uplinks: names{"p": "eth0"}},
		"br-int mapped":   {BridgeMappings: names{"p": "br-int"}, Uplinks: names{"p": "eth0"}},
		"shared uplink":   {BridgeMappings: names{"p": "br-p", "q": "br-q"}, Uplinks: names{"p": "eth0", "q": "eth0"}},
	} {
		if err := config.Validate(); !errors.Is(err, ErrConfig) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestTheKernelDatapathNeedsNoLegs(t *testing.T) {
	ofport := 5
	bridgeWith := func(name, iface string, ids map[string]string) *bridgeView {
		row := &interfaceRow{Name: iface, OFPort: &ofport, ExternalIDs: ids}
		return &bridgeView{&bridgeRow{Name: name}, map[string]member{iface: {port: &portRow{}, iface: row}}}
	}
	config := Config{BridgeMappings: map[string]string{"p": "br-ex"}, Uplinks: map[string]string{"p": "bond0"}}.withDefaults()
	now := view{bridges: map[string]*bridgeView{
		"br-int": bridgeWith("br-int", "vnet0", map[string]string{keyPortID: "vm"}), "br-ex": bridgeWith("br-ex", "bond0", nil),
	}}
	if err := checkMappings(config, now, Kernel); err != nil {
		t.Error(err)
	}
	if _, leg := uplinkLeg("br-ex"); wantedLinks(config, now)[leg] != (bridgeLink{}) {
		t.Error("an uplink that is a port of its bridge was given a leg, which would loop")
	}
	devices := pluggedDevices(now.bridges["br-int"], map[string]hostnet.Link{"vnet0": {Ifindex: 9}})
	if want := (Device{PortID: "vm", Name: "vnet0", Ifindex: 9}); devices["vm"].Device != want {
		t.Errorf("libvirt's tap is %+v, want %+v", devices["vm"].Device, want)
	}
}
