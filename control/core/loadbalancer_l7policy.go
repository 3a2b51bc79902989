package core

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"slices"

	"neutrino/control/engine"
)

// L7Policy acts on those of a listener's requests that match all its rules.
type L7Policy struct {
	engine.Meta
	BalancerPart
	ListenerID     string `json:"listener_id" api:"required,key"`
	Action         string `json:"action" api:"required,update,enum=REJECT|REDIRECT_TO_POOL|REDIRECT_TO_URL|REDIRECT_PREFIX"`
	PoolID         string `json:"redirect_pool_id" api:"create,update,null,key"`
	RedirectURL    string `json:"redirect_url" api:"create,update,null"`
	RedirectPrefix string `json:"redirect_prefix" api:"create,update,null"`
	RedirectCode   int    `json:"redirect_http_code" api:"create,update,null"`
	// Position is its place in Listener.PolicyIDs, from 1. A request that moves one policy thus rewrites no other.
	Position int32 `json:"position,omitempty" api:"create,update,derived,min=1"`

	// A create may give a whole pool and whole rules. Only their ids are shown.
	Pool  Object   `json:"redirect_pool,omitempty" api:"create,input"`
	Rules []Object `json:"rules,omitempty" api:"create,derived"`
}

const (
	keyPolicy       = "l7policy_id"
	keyRedirectPool = "redirect_pool_id"
)

// L7Policies are visible only to their project.
var L7Policies = engine.Declare[L7Policy](engine.Spec{
	Dialect: engine.Octavia, Singular: "l7policy", Plural: "l7policies", Path: "lbaas/l7policies", Title: "L7Policy", Quota: true,
})

var l7PolicyRules = engine.Rules[L7Policy]{
	Create:  createL7Policy,
	Created: populateL7Policy,
	Update:  func(tx *Tx, _, next *L7Policy, given Input) error { return next.check(tx, given) },
	Expand:  expandL7Policy,
}

func createL7Policy(tx *Tx, p *L7Policy, given Input) error {
	listener, err := Listeners.Owned(tx, p.ListenerID)
	if err != nil {
		return err
	}
	b, err := LoadBalancers.Get(tx, listener.BalancerID)
	if err != nil {
		return err
	}
	if err := cmp.Or(adopt(p, listener, b.ID), b.needProxy("An L7 policy"), listener.needHTTP("An L7 policy")); err != nil {
		return err
	}
	if err := p.populatePool(tx); err != nil {
		return err
	}
	return p.check(tx, given)
}

// settleTarget leaves the policy with the one target that its action takes. As in Octavia, an update
// drops the target of the previous action, and one that names only a target changes the action.
func (p *L7Policy) settleTarget(given Input) error {
	targets := []struct {
		action, attribute string
		value             *string
	}{{"REDIRECT_TO_POOL", keyRedirectPool, &p.PoolID}, {"REDIRECT_TO_URL", "redirect_url", &p.RedirectURL}, {"REDIRECT_PREFIX", "redirect_prefix", &p.RedirectPrefix}}
	for _, target := range targets {
		if !given.Has("action") && given.Has(target.attribute) && *target.value != "" {
			p.Action = target.action
		}
	}
	for _, target := range targets {
		switch isWanted, isSet := p.Action == target.action, *target.value != ""; {
		case isWanted && !isSet:
			return engine.BadRequest("An L7 policy with the action %s needs a %s.", p.Action, target.attribute)
		case !isWanted && isSet && given.Has(target.attribute):
			return engine.BadRequest("An L7 policy with the action %s takes no %s: leave it out.", p.Action, target.attribute)
		case !isWanted:
			*target.value = ""
		}
	}
	return nil
}

func (p *L7Policy) check(tx *Tx, given Input) error {
	if err := p.settleTarget(given); err != nil {
		return err
	}
	if location := cmp.Or(p.RedirectURL, p.RedirectPrefix); location != "" {
		return p.checkRedirect(location)
	} else if p.RedirectCode != 0 && given.Has("redirect_http_code") {
		return engine.BadRequest("An L7 policy with the action %s sends no redirect: leave out redirect_http_code.", p.Action)
	}
	if p.RedirectCode = 0; p.PoolID == "" {
		return nil
	}
	listener, err := Listeners.Get(tx, p.ListenerID)
	if err != nil {
		return err
	}
	return listener.checkPool(tx, p.PoolID)
}

var visibleASCII = regexp.MustCompile(`^[!-~]+$`)

func (p *L7Policy) checkRedirect(location string) error {
	parsed, err := url.Parse(location)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" || !visibleASCII.MatchString(location) {
		return engine.BadRequest("The redirect to %s is not to a URL: start it with http:// or https:// and a host, "+
			"and escape spaces and what is not ASCII.", engine.Quote(location))
	}
	if p.RedirectCode = cmp.Or(p.RedirectCode, 302); !slices.Contains([]int{301, 302, 303, 307, 308}, p.RedirectCode) {
		return engine.BadRequest("The redirect_http_code %d is not that of a redirect: use 301, 302, 303, 307 or 308.", p.RedirectCode)
	}
	return nil
}

// placeL7Policy keeps the listener's order. A position beyond the end, or none in a create, is the last.
func placeL7Policy(tx *Tx, before, after *L7Policy) error {
	if before != nil && after != nil && after.Position == 0 {
		return nil
	}
	p := cmp.Or(after, before)
	listener, err := Listeners.Maybe(tx, p.ListenerID)
	if listener == nil {
		return err
	}
	listener.PolicyIDs = slices.DeleteFunc(listener.PolicyIDs, func(id string) bool { return id == p.ID })
	if at := len(listener.PolicyIDs); after != nil {
		if after.Position > 0 {
			at = min(at, int(after.Position)-1)
		}
		listener.PolicyIDs = slices.Insert(listener.PolicyIDs, at, p.ID)
	}
	return Listeners.SaveStatus(tx, listener)
}

func removeL7Rules(tx *Tx, before, after *L7Policy) error {
	if after != nil {
		return nil
	}
	return L7Rules.RemoveAll(tx, keyPolicy, before.ID)
}

func removeL7Policies(tx *Tx, before, after *Listener) error {
	if after != nil {
		return nil
	}
	return L7Policies.RemoveAll(tx, keyListener, before.ID)
}

func expandL7Policy(tx *Tx, p *L7Policy) error {
	listener, err := Listeners.Get(tx, p.ListenerID)
	if err != nil {
		return err
	}
	rules, rulesErr := L7Rules.FindIDs(tx, keyPolicy, p.ID)
	p.Position, p.Rules = int32(slices.Index(listener.PolicyIDs, p.ID)+1), idObjects(rules...)
	_, err = p.initStatuses(tx)
	return errors.Join(rulesErr, err)
}
