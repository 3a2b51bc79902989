package core

// SecurityGroup is a set of rules that allow traffic.
type SecurityGroup struct {
	Meta
	Stateful bool `json:"stateful" api:"create,update"`
	// DefaultOf is the project whose default group this is, if any.
	DefaultOf string   `json:"default_of,omitempty" api:"hidden,key"`
	Shared    bool     `json:"shared,omitempty"`
	Rules     []Object `json:"security_group_rules,omitempty" api:"derived"`
}

// SecurityGroups are visible only to their project.
var SecurityGroups = Declare[SecurityGroup](Spec{Singular: "security_group", Quota: true})
