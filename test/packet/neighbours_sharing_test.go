//go:build root

package packet

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"neutrino/test/sim"
)

const policies = "rbac-policies"

var errUnwanted = errors.New("its owner could rightly change what a guest has there")

func (a *tenant) share(objectType, id, action string, with *tenant) error {
	_, err := a.create(policies, sim.Fields{"object_type": objectType, "object_id": id, "action": "access_as_" + action, "target_tenant": with.project})
	if err == nil && with == a.other {
		a.offered[id] = true
	}
	return err
}

// shareNetwork opens one of the tenant's networks to the neighbour, or to the landlord, which must let the neighbour no further in.
func (a *tenant) shareNetwork() error {
	network := a.oneOf(a.made["networks"]...)
	err := a.share("network", network, a.oneOf("shared", "shared", "external"), pick(a.w.dice, a.other, a.w.landlord))
	for _, subnet := range a.List("subnets?network_id=" + network) {
		a.offered[subnet["id"].(string)] = a.offered[network]
	}
	return err
}

// overstep sends a request that no policy allows.
func (a *tenant) overstep() error {
	w, landlord := a.w, a.w.landlord
	attempts := map[string]func() error{
		"adds a rule to a shared group": func() error {
			return second(a.TryCreate("security-group-rules", sim.Fields{"security_group_id": a.open, "direction": "ingress", "protocol": "udp"}))
		},
		"disables a shared network": func() error {
			return a.TryUpdate("networks", w.shared["networks"][1], sim.Fields{"admin_state_up": false})
		},
		"passes a network on": func() error { return a.share("network", w.shared["networks"][1], "external", a) },
		"withdraws the landlord's policy": func() error {
			return second(a.Request(http.MethodDelete, policies+"/"+a.oneOf(landlord.made[policies]...), nil))
		},
		"deletes the neighbour's workload": func() error {
			return second(a.Request(http.MethodDelete, "ports/"+a.oneOf(a.other.made["ports"]...), nil))
		},
		"joins the neighbour's club": func() error {
			if a.other.offered[a.other.club] {
				return errUnwanted
			}
			return a.TryUpdate("ports", a.oneOf(a.made["ports"]...), sim.Fields{"security_groups": []string{a.other.club}})
		},
	}
	for _, what := range slices.Sorted(maps.Keys(attempts)) {
		if attempts[what]() == nil {
			w.c.t.Errorf("%s %s", a.name, what)
		}
	}
	return nil
}

// names returns what the tenant finds under the names that both use.
func (a *tenant) names() map[string]string {
	found := map[string]string{}
	for _, query := range []string{"networks?name=home", "security-groups?name=club"} {
		for _, object := range a.List(query) {
			found[fmt.Sprint(query, " ", object["id"])] = fmt.Sprint(object["project_id"])
		}
	}
	return found
}
