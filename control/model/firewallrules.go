package model

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"sync"
)

// FirewallRules are the rules of one policy. Callers must not modify them.
type FirewallRules []FirewallRule

// recentPolicies are the last few that were decoded, the latest first.
var recentPolicies struct {
	sync.Mutex
	list []decodedPolicy
}

type decodedPolicy struct {
	digest [sha256.Size]byte
	rules  FirewallRules
}

// UnmarshalJSON lets routers share one copy of a policy, although each arrives with its own.
func (r *FirewallRules) UnmarshalJSON(text []byte) error {
	const remembered = 16
	policy := decodedPolicy{digest: sha256.Sum256(text)}
	recentPolicies.Lock()
	defer recentPolicies.Unlock()
	list := recentPolicies.list
	if i := slices.IndexFunc(list, func(known decodedPolicy) bool { return known.digest == policy.digest }); i >= 0 {
		policy, list = list[i], slices.Concat(list[:i], list[i+1:])
	} else if err := json.Unmarshal(text, (*[]FirewallRule)(&policy.rules)); err != nil {
		return err
	}
	*r, recentPolicies.list = policy.rules, slices.Insert(list[:min(len(list), remembered-1)], 0, policy)
	return nil
}
