package lab

// QoSRule is a rule of one of a policy's collections.
type QoSRule struct {
	collection string
	Fields     Fields
}

// BandwidthLimit is in kilobits a second, for "egress" or "ingress".
func BandwidthLimit(direction string, kilobits int) QoSRule {
	return QoSRule{"bandwidth_limit_rules", Fields{"direction": direction, "max_kbps": kilobits}}
}

// PacketRateLimit is in thousands of packets a second.
func PacketRateLimit(direction string, thousands int) QoSRule {
	return QoSRule{"packet_rate_limit_rules", Fields{"direction": direction, "max_kpps": thousands}}
}

// DSCPMarking marks what is sent.
func DSCPMarking(mark int) QoSRule { return QoSRule{"dscp_marking_rules", Fields{"dscp_mark": mark}} }

// QoSPolicy creates one, and returns the attribute that gives it to a port, a network, a floating IP or a gateway.
func (c *Cloud) QoSPolicy(name string, rules ...QoSRule) Fields {
	c.t.Helper()
	id := c.Create("qos/policies", Fields{"name": name}).ID()
	for _, rule := range rules {
		c.Create("qos/policies/"+id+"/"+rule.collection, rule.Fields)
	}
	return Fields{"qos_policy_id": id}
}
