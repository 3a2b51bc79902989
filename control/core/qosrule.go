package core

import (
	"math"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
)

// QoSRule is what the rules of every type have.
type QoSRule struct {
	PolicyID string `json:"qos_policy_id" api:"key"`
	// ByAdmin means that an admin wrote it last.
	ByAdmin bool `json:"by_admin,omitempty" api:"hidden"`
}

func (r *QoSRule) common() *QoSRule { return r }

// BandwidthLimitRule limits one direction in kilobits. A rate of zero is refused, since
// Neutron's drivers disagree on whether it means no limit or no traffic.
type BandwidthLimitRule struct {
	engine.Meta
	QoSRule
	Rate      uint32          `json:"max_kbps" api:"required,update,min=1,max=2147483647"`
	Burst     uint32          `json:"max_burst_kbps" api:"create,update,max=2147483647"`
	Direction model.Direction `json:"direction" api:"create,update,enum=egress|ingress,default=egress"`
}

// PacketRateLimitRule is the same in thousands of packets.
type PacketRateLimitRule struct {
	engine.Meta
	QoSRule
	Rate      uint32          `json:"max_kpps" api:"required,update,min=1,max=2147483647"`
	Burst     uint32          `json:"max_burst_kpps" api:"create,update,max=2147483647"`
	Direction model.Direction `json:"direction" api:"create,update,enum=egress|ingress,default=egress"`
}

// DSCPMarkingRule marks what a workload sends.
type DSCPMarkingRule struct {
	engine.Meta
	QoSRule
	Mark uint8 `json:"dscp_mark" api:"required,update"`
}

// dscpMarks are the code points that Neutron takes.
var dscpMarks = []int{0, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34, 36, 38, 40, 44, 46, 48, 56}

func (r *BandwidthLimitRule) direction() model.Direction  { return r.Direction }
func (r *PacketRateLimitRule) direction() model.Direction { return r.Direction }
func (r *DSCPMarkingRule) direction() model.Direction     { return model.Egress }

func (r *BandwidthLimitRule) addTo(p *model.QoSPolicy) {
	limitsOf(p, r.Direction).Bits = &model.Rate{PerSecond: r.Rate, Burst: r.Burst}
}

func (r *PacketRateLimitRule) addTo(p *model.QoSPolicy) {
	limitsOf(p, r.Direction).Packets = &model.Rate{PerSecond: r.Rate, Burst: r.Burst}
}

func (r *DSCPMarkingRule) addTo(p *model.QoSPolicy) { p.DSCP = &r.Mark }

func limitsOf(p *model.QoSPolicy, direction model.Direction) *model.Limits {
	if direction == model.Ingress {
		return &p.Ingress
	}
	return &p.Egress
}

func checkDSCPMark(r *DSCPMarkingRule) error {
	if !slices.Contains(dscpMarks, int(r.Mark)) {
		return engine.BadRequest("Invalid input for dscp_mark. Reason: %d is not one of %v.", r.Mark, dscpMarks)
	}
	return nil
}

// The rules are below their policies.
var (
	BandwidthLimitRules  = declareQoSRules[BandwidthLimitRule]("bandwidth_limit")
	DSCPMarkingRules     = declareQoSRules[DSCPMarkingRule]("dscp_marking")
	PacketRateLimitRules = declareQoSRules[PacketRateLimitRule]("packet_rate_limit")
)

func declareQoSRules[T any](name string) *engine.Resource[T] {
	return engine.Declare[T](engine.Spec{
		Singular: name + "_rule", Title: "QosRule", Path: "qos/policies/{qos_policy_id}/" + name + "_rules",
		Parent: QoSPolicies, ParentAttribute: keyQoSPolicy, Omit: engine.BareMeta,
	})
}

var qosRuleTypes = []anyQoSRuleType{
	qosRuleType[BandwidthLimitRule, *BandwidthLimitRule]{Resource: BandwidthLimitRules, parameters: limitParameters("kbps")},
	qosRuleType[DSCPMarkingRule, *DSCPMarkingRule]{Resource: DSCPMarkingRules, check: checkDSCPMark, parameters: []Object{parameter("dscp_mark", "choices", dscpMarks)}},
	qosRuleType[PacketRateLimitRule, *PacketRateLimitRule]{Resource: PacketRateLimitRules, parameters: limitParameters("kpps")},
}

func parameter(name, kind string, values any) Object {
	return Object{"parameter_name": name, "parameter_type": kind, "parameter_values": values}
}

func limitParameters(unit string) []Object {
	return []Object{
		parameter("max_"+unit, "range", Object{"start": 1, "end": math.MaxInt32}),
		parameter("max_burst_"+unit, "range", Object{"start": 0, "end": math.MaxInt32}),
		parameter("direction", "choices", []model.Direction{model.Egress, model.Ingress}),
	}
}
