// Package qos works out which limits and which mark hold for a port or a public address.
package qos

import (
	"cmp"
	"fmt"
	"slices"

	"neutrino/agent/plan"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader"
)

// Terms are what all that applies to one object comes to.
type Terms struct {
	Sent, Received loader.Limits
	Marking        loader.Marking
}

// PolicyIDs lists the policies of an object that has this one of its own, or none, and is on the network. An enforced one is last.
func PolicyIDs(own string, network *model.Network) []string {
	ids := []string{own}
	if own == "" || network.QoSEnforced {
		ids = append(ids, network.QoSPolicyID)
	}
	return slices.Compact(slices.DeleteFunc(ids, func(id string) bool { return id == "" }))
}

// Of returns the terms of such an object, whose own policy an admin may have imposed. Its error wraps plan.ErrNotFetched.
func Of(replica *state.Replica, view *state.View, own string, imposed bool, network *model.Network) (terms Terms, err error) {
	for _, id := range PolicyIDs(own, network) {
		policy := replica.QoSPolicies.Get(view, id)
		if policy == nil {
			err = fmt.Errorf("QoS policy %s %w", id, plan.ErrNotFetched)
			continue
		}
		terms.Tighten(limitsOf(policy.Egress), limitsOf(policy.Ingress))
		byAdmin := imposed && id == own || network.QoSImposed && id == network.QoSPolicyID
		if policy.DSCP != nil && (byAdmin || !terms.Marking.Enforced) {
			terms.Marking = loader.Marking{Marks: true, Dscp: *policy.DSCP, Enforced: byAdmin}
		}
	}
	return terms, err
}

// Tighten adds further limits, whose bursts may be zero for the default.
func (t *Terms) Tighten(sent, received loader.Limits) {
	t.Sent = loader.Limits{Bits: lower(t.Sent.Bits, sent.Bits), Packets: lower(t.Sent.Packets, sent.Packets)}
	t.Received = loader.Limits{Bits: lower(t.Received.Bits, received.Bits), Packets: lower(t.Received.Packets, received.Packets)}
}

func limitsOf(limits model.Limits) loader.Limits {
	rate := func(rate *model.Rate) loader.Rate {
		if rate == nil {
			return loader.Rate{}
		}
		return loader.Rate{ThousandsPerSecond: rate.PerSecond, BurstThousands: rate.Burst}
	}
	return loader.Limits{Bits: rate(limits.Bits), Packets: rate(limits.Packets)}
}

// lower takes the lower burst too, or a slightly lower rate with a vast burst would lift the other limit.
func lower(held, further loader.Rate) loader.Rate {
	if further.ThousandsPerSecond == 0 {
		return held
	}
	further.BurstThousands = max(further.BurstThousands, leastBurst(further.ThousandsPerSecond))
	held = cmp.Or(held, further)
	return loader.Rate{
		ThousandsPerSecond: min(held.ThousandsPerSecond, further.ThousandsPerSecond), BurstThousands: min(held.BurstThousands, further.BurstThousands),
	}
}

// leastBurst is also the default. A policer drops whole windows, after which TCP waits for 200 ms or
// more. It reaches the rate only if the bucket can hold what is earned meanwhile.
func leastBurst(perSecond uint32) uint32 {
	const milliseconds = 250
	return uint32((uint64(perSecond)*milliseconds + 999) / 1000)
}
