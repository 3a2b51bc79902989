package core

import (
	"cmp"
	"net/http"
	"strings"

	"neutrino/control/engine"
	"neutrino/control/model"
)

// qosRuleType does what is the same for the three types of QoS rule.
type qosRuleType[T any, P interface {
	*T
	common() *QoSRule
	direction() model.Direction
	addTo(*model.QoSPolicy)
}] struct {
	*engine.Resource[T]
	// check is nil if the attributes' tags say it all.
	check      func(*T) error
	parameters []Object
}

type anyQoSRuleType interface {
	name() string
	details() Object
	register(r *engine.Registry)
	renderAll(tx *Tx, policyID string) ([]Object, error)
	removeAll(tx *Tx, policyID string) error
	view(tx *Tx, policy *model.QoSPolicy) error
}

func (t qosRuleType[T, P]) name() string { return strings.TrimSuffix(t.Kind, "_rule") }

func (t qosRuleType[T, P]) details() Object {
	return Object{"type": t.name(), "drivers": []Object{{"name": "ebpf", "supported_parameters": t.parameters}}}
}

func (t qosRuleType[T, P]) register(r *engine.Registry) {
	t.Register(r, engine.Rules[T]{
		BeforeCreate: checkQoSPolicyIsOwn,
		Create:       func(tx *Tx, rule *T, _ Input) error { return t.settle(tx, rule) },
		Update:       func(tx *Tx, _, rule *T, _ Input) error { return t.settle(tx, rule) },
		Shared: func(tx *Tx, rule *T) (engine.Access, error) {
			return accessThrough(tx, QoSPolicies, P(rule).common().PolicyID)
		},
		Locked: func(tx *Tx, rule *T) error {
			if P(rule).common().ByAdmin {
				return engine.Forbidden("QoS rule %s is an admin's: only an admin may change or delete it.", t.ID(rule))
			}
			_, err := QoSPolicies.Owned(tx, P(rule).common().PolicyID)
			return err
		},
	}).After(func(tx *Tx, before, after *T) error {
		return QoSPolicies.Touch(tx, P(cmp.Or(before, after)).common().PolicyID)
	})
	// Neutron serves the first spelling, and its API reference gives the second.
	t.serveAlias(r, strings.ReplaceAll("alias_"+t.Kind+"s", "_", "-"), "alias_"+t.Kind)
	t.serveAlias(r, "alias_"+t.Kind+"s", t.Kind)
}

// checkQoSPolicyIsOwn gives a member Neutron's 403 even for a policy that it cannot see.
func checkQoSPolicyIsOwn(tx *Tx, policyID string) error {
	_, err := QoSPolicies.Owned(tx, policyID)
	if engine.HasStatus(err, http.StatusNotFound) && !tx.Caller.IsAdmin() {
		return engine.Forbidden("Your project has no QoS policy %s: add rules to one of its own.", engine.Quote(policyID))
	}
	return err
}

func (t qosRuleType[T, P]) settle(tx *Tx, rule *T) error {
	if t.check != nil {
		if err := t.check(rule); err != nil {
			return err
		}
	}
	own := P(rule).common()
	own.ByAdmin = tx.Caller.IsAdmin()
	return t.Each(tx, keyQoSPolicy, own.PolicyID, func(other *T) error {
		if t.ID(other) == t.ID(rule) || P(other).direction() != P(rule).direction() {
			return nil
		}
		return engine.Conflict("QoSRulesConflict", "QoS policy %s already has the %s %s rule %s: change that one.", own.PolicyID, P(rule).direction(), t.name(), t.ID(other))
	})
}

// serveAlias serves a rule without its policy in the path.
func (t qosRuleType[T, P]) serveAlias(r *engine.Registry, collection, key string) {
	route := func(method string, handle func(*Tx) (Object, error)) *engine.Route {
		return r.Route(engine.Neutron, method+" qos/"+collection+"/{id}", func(tx *Tx) (any, error) {
			id := tx.PathValue("id")
			rule, err := t.Lookup(tx, id)
			if err != nil {
				return nil, err
			}
			tx.PathValue = func(name string) string {
				return map[string]string{"id": id, keyQoSPolicy: P(rule).common().PolicyID}[name]
			}
			shown, err := handle(tx)
			if shown == nil {
				return nil, err
			}
			return Object{key: shown}, err
		})
	}
	route("GET", t.ShowObject)
	route("PUT", func(tx *Tx) (Object, error) {
		for _, name := range []string{t.Kind, "alias_" + t.Kind} {
			if given, ok := tx.Body[name].(map[string]any); ok && len(tx.Body) == 1 {
				return t.UpdateObject(tx, given)
			}
		}
		return nil, engine.BadRequest(`The body must be {"%s": {...}}.`, key)
	})
	route("DELETE", func(tx *Tx) (Object, error) { return nil, t.DeleteObject(tx) }).Answers(http.StatusNoContent)
}

func (t qosRuleType[T, P]) renderAll(tx *Tx, policyID string) ([]Object, error) {
	rules, err := oldestFirst(tx, t.Resource, keyQoSPolicy, policyID)
	if err != nil {
		return nil, err
	}
	shown, err := t.RenderAll(tx, rules)
	for _, rule := range shown {
		rule["type"] = t.name()
	}
	return shown, err
}

func (t qosRuleType[T, P]) removeAll(tx *Tx, policyID string) error {
	return t.Each(tx, keyQoSPolicy, policyID, func(rule *T) error {
		if _, err := t.Owned(tx, t.ID(rule)); err != nil {
			return err
		}
		return t.Remove(tx, t.ID(rule))
	})
}

func (t qosRuleType[T, P]) view(tx *Tx, policy *model.QoSPolicy) error {
	return t.Each(tx, keyQoSPolicy, policy.ID, func(rule *T) error {
		P(rule).addTo(policy)
		return nil
	})
}

// listQoSRuleTypes gives the same answer with all_rules and all_supported, since every host has every type.
func listQoSRuleTypes(*Tx) (any, error) {
	var types []Object
	for _, kind := range qosRuleTypes {
		types = append(types, Object{"type": kind.name()})
	}
	return Object{"rule_types": types}, nil
}

func showQoSRuleType(tx *Tx) (any, error) {
	for _, kind := range qosRuleTypes {
		if kind.name() == tx.PathValue("rule_type") {
			return Object{"rule_type": kind.details()}, nil
		}
	}
	return nil, engine.NotFound("QosRuleTypeNotFound", "Neutrino lacks QoS rules of type %s: use one that qos/rule-types lists.", engine.Quote(tx.PathValue("rule_type")))
}
