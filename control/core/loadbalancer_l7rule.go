package core

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/store"
)

// L7Rule compares a part of a request with a value.
type L7Rule struct {
	engine.Meta
	BalancerPart
	PolicyID string `json:"l7policy_id" api:"hidden,filter,key"`
	Type     string `json:"type" api:"required,update,enum=HOST_NAME|PATH|FILE_TYPE|HEADER|COOKIE|SSL_CONN_HAS_CERT|SSL_VERIFY_RESULT|SSL_DN_FIELD"`
	Compare  string `json:"compare_type" api:"required,update,enum=EQUAL_TO|STARTS_WITH|ENDS_WITH|CONTAINS|REGEX"`
	Key      string `json:"key" api:"create,update,null"`
	Value    string `json:"value" api:"required,update,min=1,alias=rule_value"`
	Invert   bool   `json:"invert" api:"create,update"`
	// CertificateListenerID is its listener's id, if the rule is about the client's certificate.
	CertificateListenerID string `json:"certificate_listener_id,omitempty" api:"hidden,key"`
}

// maxRulesPerPolicy is Octavia's, and fits them on one line of HAProxy's configuration.
const maxRulesPerPolicy = 50

// L7Rules are below their policy.
var L7Rules = engine.Declare[L7Rule](engine.Spec{
	Dialect: engine.Octavia, Singular: "l7rule", BodyKey: "rule", Plural: "rules", Path: "lbaas/l7policies/{l7policy_id}/rules", Title: "L7Rule",
	Parent: L7Policies, ParentAttribute: keyPolicy, Omit: []string{"name", "description"}, Quota: true, QuotaUnit: "L7 rules",
})

var l7RuleRules = engine.Rules[L7Rule]{
	Create: createL7Rule,
	Update: func(tx *Tx, _, next *L7Rule, given Input) error { return next.check(tx, given) },
	Expand: func(tx *Tx, r *L7Rule) error {
		_, err := r.initStatuses(tx)
		return err
	},
}

func createL7Rule(tx *Tx, r *L7Rule, given Input) error {
	policy, err := L7Policies.Owned(tx, r.PolicyID)
	if err != nil {
		return err
	}
	if count, err := L7Rules.Count(tx, store.By(keyPolicy, policy.ID)); err != nil {
		return err
	} else if count >= maxRulesPerPolicy {
		return engine.Conflict("TooManyL7RulesOnL7Policy", "L7 policy %s already has the limit of %d rules: combine some in a REGEX.", policy.ID, count)
	}
	return cmp.Or(adopt(r, policy, policy.BalancerID), r.check(tx, given))
}

// comparisonsOf has the types of rule that do not take every comparison.
var comparisonsOf = map[string][]string{"FILE_TYPE": {"EQUAL_TO", "REGEX"}, "SSL_CONN_HAS_CERT": {"EQUAL_TO"}, "SSL_VERIFY_RESULT": {"EQUAL_TO"}}

func (r *L7Rule) check(tx *Tx, given Input) error {
	if allowed := comparisonsOf[r.Type]; allowed != nil && !slices.Contains(allowed, r.Compare) {
		return engine.BadRequest("A %s rule cannot compare by %s: use %s.", r.Type, r.Compare, strings.Join(allowed, " or "))
	}
	if err := cmp.Or(r.checkKey(given), r.checkValue()); err != nil {
		return err
	}
	if r.CertificateListenerID = ""; !strings.HasPrefix(r.Type, "SSL_") {
		return nil
	}
	policy, err := L7Policies.Get(tx, r.PolicyID)
	if err != nil {
		return err
	}
	listener, err := Listeners.Get(tx, policy.ListenerID)
	if err != nil {
		return err
	} else if !listener.asksForCertificates() {
		return engine.BadRequest("A %s rule looks at the client's certificate, and listener %s asks for none: "+
			"it needs the protocol TERMINATED_HTTPS, and a client_authentication of OPTIONAL or MANDATORY.", r.Type, listener.ID)
	}
	r.CertificateListenerID = listener.ID
	return nil
}

// checkKey drops the key that a rule's previous type had.
func (r *L7Rule) checkKey(given Input) error {
	switch isKeyed := r.Type == "HEADER" || r.Type == "COOKIE" || r.Type == "SSL_DN_FIELD"; {
	case isKeyed && !model.IsToken(r.Key):
		return engine.BadRequest("A %s rule needs a key that is a name, without spaces or separators: %s is none.", r.Type, engine.Quote(r.Key))
	case !isKeyed && r.Key != "" && given.Has("key"):
		return engine.BadRequest("A %s rule takes no key: leave it out.", r.Type)
	case !isKeyed:
		r.Key = ""
	}
	return nil
}

func (r *L7Rule) checkValue() error {
	switch {
	case strings.ContainsFunc(r.Value, unicode.IsControl):
		return engine.BadRequest("The value of an L7 rule cannot have a control character, such as a line break.")
	case r.Compare == "REGEX":
		if _, err := model.PCRE(r.Value); err != nil {
			return engine.BadRequest("The value %s is not a regular expression in RE2's syntax that a proxy can match: %v.", engine.Quote(r.Value), err)
		}
	case r.Type == "SSL_CONN_HAS_CERT" && !strings.EqualFold(r.Value, "true"):
		return engine.BadRequest("The value of an SSL_CONN_HAS_CERT rule must be True: set invert for the opposite.")
	case r.Type == "SSL_VERIFY_RESULT":
		if _, err := strconv.ParseUint(r.Value, 10, 31); err != nil {
			return engine.BadRequest("The value of an SSL_VERIFY_RESULT rule must be one of OpenSSL's numbers, such as 0 for success, not %s.", engine.Quote(r.Value))
		}
	}
	return nil
}
