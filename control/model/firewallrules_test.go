package model

import (
	"encoding/json"
	"testing"
)

func TestEqualPoliciesAreDecodedOnce(t *testing.T) {
	var groups []FirewallGroup
	text := `[{"ingress_rules":[{"id":"a"}],"egress_rules":[{"id":"b"}]},{"ingress_rules":[{"id":"b"}],"egress_rules":[{"id":"a"}]}]`
	if err := json.Unmarshal([]byte(text), &groups); err != nil {
		t.Fatal(err)
	}
	first, second := groups[0], groups[1]
	if &first.IngressRules[0] != &second.EgressRules[0] || first.IngressRules[0].ID != "a" || second.IngressRules[0].ID != "b" {
		t.Errorf("the groups are %+v", groups)
	}
}
