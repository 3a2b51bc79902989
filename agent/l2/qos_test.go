package l2

import (
	"testing"

	"neutrino/agent/managertest"
	"neutrino/agent/state"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

func TestAMissingPolicyClosesOnlyANewPort(t *testing.T) {
	const ifindex = 7
	r := newRig(t)
	r.Devices.Set("a", &state.Device{PortID: "a", Ifindex: ifindex})
	r.Plugs.Set("a", &state.Plug{Admitted: true})
	arrives := func(id string, kilobits uint32) {
		r.QoSPolicies.Set(id, &model.QoSPolicy{ID: id, Ingress: model.Limits{Bits: &model.Rate{PerSecond: kilobits}}})
	}
	check := func(when string, kilobits uint32, reportsUp int) {
		t.Helper()
		r.Settle()
		entry, open := managertest.Rows(r, tables.Ports)[ifindex]
		if open != (kilobits != 0) || entry.Received.Bits.ThousandsPerSecond != kilobits {
			t.Errorf("%s, the entry is %+v", when, entry)
		}
		if up, down := managertest.TakeCalls(r, rpc.UpdateDeviceUp), managertest.TakeCalls(r, rpc.UpdateDeviceDown); len(up) != reportsUp || len(down) > 0 {
			t.Errorf("%s, the reports are %v and %v", when, up, down)
		}
	}
	putPort(r, "a", 10, "h1", func(port *model.Port) { port.QoSPolicyID = "first" })
	check("before its policy", 0, 0)
	arrives("first", 100)
	check("with it", 100, 1)

	putPort(r, "a", 10, "h1", func(port *model.Port) { port.QoSPolicyID, port.Status = "second", model.StatusActive })
	r.QoSPolicies.Set("first", nil)
	check("between policies", 100, 0)
	arrives("second", 200)
	check("with the next", 200, 0)
}
