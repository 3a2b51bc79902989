package haproxy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"neutrino/control/model"
)

// sslHeaders have the formats that Octavia sends.
var sslHeaders = map[string]string{
	"X-SSL-Client-Verify": "%[ssl_c_verify]", "X-SSL-Client-Has-Cert": "%[ssl_c_used]", "X-SSL-Client-DN": "%{+Q}[ssl_c_s_dn]",
	"X-SSL-Client-CN": "%{+Q}[ssl_c_s_dn(cn)]", "X-SSL-Issuer": "%{+Q}[ssl_c_i_dn]", "X-SSL-Client-SHA1": "%{+Q}[ssl_c_sha1,hex]",
	"X-SSL-Client-Not-Before": "%{+Q}[ssl_c_notbefore]", "X-SSL-Client-Not-After": "%{+Q}[ssl_c_notafter]",
}

// headers replaces what a client sends under these names, except that X-Forwarded-For is a list.
func (c *config) headers(listener model.Listener) {
	scheme := "http"
	if tls := listener.Frontend.TLS; tls != nil {
		if scheme = "https"; tls.HSTS != "" {
			c.line("http-after-response set-header Strict-Transport-Security %s", c.literal(tls.HSTS))
		}
	}
	for _, name := range listener.Frontend.InsertHeaders {
		switch {
		case name == "X-Forwarded-For":
			c.line("option forwardfor")
		case name == "X-Forwarded-Port":
			c.line("http-request set-header %s %d", name, listener.Port)
		case name == "X-Forwarded-Proto":
			c.line("http-request set-header %s %s", name, scheme)
		case sslHeaders[name] != "":
			c.line("http-request set-header %s %s", name, sslHeaders[name])
		default:
			c.fail("the header %q is unknown: upgrade this agent", name)
		}
	}
}

// policies lets the first that matches act. HAProxy picks a backend only after all other actions, so a pool's policy leaves its name in a variable.
func (c *config) policies(f *model.Frontend) {
	if len(f.Policies) == 0 {
		return
	}
	c.line("acl decided var(txn.pool) -m found")
	if slices.ContainsFunc(f.Policies, guardsPath) {
		c.line("http-request set-var(txn.decoded) %s", word(`path,regsub("%(?![0-9a-fA-F]{2})",%25,g),url_dec`))
		c.line("acl climbs var(txn.decoded) -m reg -- %s", word(`/\.\.(/|$)`))
	}
	for i, policy := range f.Policies {
		condition := c.condition(fmt.Sprint("sent_", i), policy.Rules, "path")
		switch {
		case policy.PoolID != "":
			c.line("http-request set-var(txn.pool) str(%s) %s", c.use(policy.PoolID, f), condition)
		case policy.RedirectURL != "":
			c.line("http-request redirect code %d location %s %s", policy.RedirectCode, c.literal(policy.RedirectURL), condition)
		case policy.RedirectPrefix != "":
			// The path brings its own slash.
			c.line("http-request redirect code %d prefix %s %s", policy.RedirectCode, c.literal(strings.TrimSuffix(policy.RedirectPrefix, "/")), condition)
		case guardsPath(policy):
			// A member may read /%61dmin, //admin and /x/../admin all as /admin.
			others := slices.DeleteFunc(slices.Clone(policy.Rules), readsPath)
			c.line("http-request deny %s", condition)
			c.line("http-request deny %s", c.condition(fmt.Sprint("meant_", i), policy.Rules, "var(txn.decoded),regsub(/[./]*/,/,g),regsub(/[.]$,/)"))
			c.line("http-request deny %s climbs", c.condition(fmt.Sprint("rest_", i), others, ""))
		case policy.Reject:
			c.line("http-request deny %s", condition)
		default:
			c.fail("L7 policy %s has an unknown action: upgrade this agent", policy.ID)
		}
	}
	c.line("use_backend %%[var(txn.pool)] if decided")
}

func readsPath(rule model.L7Rule) bool { return rule.Type == "PATH" || rule.Type == "FILE_TYPE" }

func guardsPath(policy model.L7Policy) bool {
	return policy.Reject && slices.ContainsFunc(policy.Rules, readsPath)
}

// condition declares the rules, and returns the words for an undecided request that matches them all. path is the sample to take for its path.
func (c *config) condition(prefix string, rules []model.L7Rule, path string) string {
	condition := "if !decided"
	for i, rule := range rules {
		name := fmt.Sprint(prefix, "_", i)
		for _, test := range c.tests(rule, path) {
			c.line("acl %s %s", name, test)
		}
		if rule.Invert {
			name = "!" + name
		}
		condition += " " + name
	}
	return condition
}

// tests returns those of which one must pass for the rule to match.
func (c *config) tests(rule model.L7Rule, path string) (tests []string) {
	var samples []string
	switch rule.Type {
	case "SSL_CONN_HAS_CERT":
		return []string{"ssl_c_used"}
	case "SSL_VERIFY_RESULT":
		result, err := strconv.ParseUint(rule.Value, 10, 31)
		if err != nil {
			c.fail("%q is not a result of verification", rule.Value)
		}
		return []string{fmt.Sprintf("ssl_c_verify -m int %d", result)}
	case "FILE_TYPE":
		if rule.Compare == "EQUAL_TO" {
			return []string{path + " -m end -- " + c.value("."+strings.TrimPrefix(rule.Value, "."))}
		}
		withType := path + ",regsub(^.*/[^./]*$,),"
		samples = []string{withType + "regsub(^.*[.],)", withType + "regsub(^.*[.],.)"}
	case "HOST_NAME":
		samples = []string{"req.fhdr(host) -i", "req.fhdr(host),regsub([.]?:[0-9]*$|[.]$,) -i"}
	case "PATH":
		samples = []string{path}
	case "HEADER":
		// Whole, and each item of a list.
		samples = []string{"req.fhdr(" + c.argument(rule.Key) + ")", "req.hdr(" + c.argument(rule.Key) + ")"}
	case "COOKIE":
		samples = []string{"req.cook(" + c.argument(rule.Key) + ")"}
	case "SSL_DN_FIELD":
		samples = []string{"ssl_c_s_dn(" + c.argument(rule.Key) + ")"}
	default:
		c.fail("the rule type %q is unknown: upgrade this agent", rule.Type)
	}
	method, pattern := matchMethods[rule.Compare], rule.Value
	if method == "" {
		c.fail("the comparison %q is unknown: upgrade this agent", rule.Compare)
	}
	if rule.Compare == "REGEX" {
		var err error
		if pattern, err = model.PCRE(pattern); err != nil {
			c.fail("the pattern %q: %w", rule.Value, err)
		}
	}
	for _, sample := range samples {
		tests = append(tests, fmt.Sprintf("%s -m %s -- %s", sample, method, c.value(pattern)))
	}
	return tests
}

var matchMethods = map[string]string{"EQUAL_TO": "str", "STARTS_WITH": "beg", "ENDS_WITH": "end", "CONTAINS": "sub", "REGEX": "reg"}
