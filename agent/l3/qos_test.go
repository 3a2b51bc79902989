package l3

import (
	"testing"

	"neutrino/agent/managertest"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

func TestAFloatingIPWaitsForItsFirstPolicyAndKeepsItUntilTheNext(t *testing.T) {
	rig := newCloud(t, "h1")
	names := func(id string) {
		addPort(rig, "h1", func(port *model.Port) { port.FloatingIPs[0].QoSPolicyID = id })
	}
	check := func(when string, flags uint8, kilobits uint32) {
		t.Helper()
		rig.Settle()
		address, serves := managertest.Rows(rig, tables.Addresses)[key(outsideVNI, "203.0.113.9")]
		limit := managertest.Rows(rig, tables.PublicQoS)[address.Number].Sent.Bits.ThousandsPerSecond
		equal(t, when, []any{serves, address.Qos, limit}, []any{flags != 0, flags, kilobits})
	}
	names("first")
	check("before its policy", 0, 0)
	rig.QoSPolicies.Set("first", &model.QoSPolicy{ID: "first", Egress: model.Limits{Bits: &model.Rate{PerSecond: 100}}})
	check("with it", loader.QoSAtPort, 100)
	names("second")
	check("between policies", loader.QoSAtPort, 100)
}
