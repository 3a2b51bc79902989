package core

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"neutrino/control/certs"
	"neutrino/control/engine"
)

// Handshake is what a listener and a pool may offer the other end.
type Handshake struct {
	// Ciphers are OpenSSL's names, joined by colons.
	Ciphers  string   `json:"tls_ciphers,omitempty" api:"create,update,null,max=2048"`
	Versions []string `json:"tls_versions,omitempty" api:"create,update,null,max=8,enum=TLSv1|TLSv1.1|TLSv1.2|TLSv1.3"`
	ALPN     []string `json:"alpn_protocols,omitempty" api:"create,update,null,max=8,enum=h2|http/1.1|http/1.0"`
}

// ListenerTLS is how a TERMINATED_HTTPS listener ends TLS. Any other has none of it.
type ListenerTLS struct {
	CertificateRef       string   `json:"default_tls_container_ref,omitempty" api:"create,update,null"`
	SNIRefs              []string `json:"sni_container_refs,omitempty" api:"create,update,max=64"`
	CARef                string   `json:"client_ca_tls_container_ref,omitempty" api:"create,update,null"`
	CRLRef               string   `json:"client_crl_container_ref,omitempty" api:"create,update,null"`
	ClientAuthentication string   `json:"client_authentication,omitempty" api:"create,update,null,enum=NONE|OPTIONAL|MANDATORY"`
	// HSTSMaxAge is in seconds. Zero tells browsers to forget, and nil sends no header.
	HSTSMaxAge     *int64 `json:"hsts_max_age,omitempty" api:"create,update,min=0,max=2147483647"`
	HSTSSubdomains bool   `json:"hsts_include_subdomains,omitempty" api:"create,update"`
	HSTSPreload    bool   `json:"hsts_preload,omitempty" api:"create,update"`
	Handshake
}

// PoolTLS is how proxies speak TLS to a pool's members, while it is enabled.
type PoolTLS struct {
	TLSEnabled     bool   `json:"tls_enabled,omitempty" api:"create,update"`
	CertificateRef string `json:"tls_container_ref,omitempty" api:"create,update,null"`
	CARef          string `json:"ca_tls_container_ref,omitempty" api:"create,update,null"`
	CRLRef         string `json:"crl_container_ref,omitempty" api:"create,update,null"`
	Handshake
}

// firstSet names the first attribute of a struct that asks for anything. Clients send the others empty.
func firstSet(attributes any) string {
	whole := reflect.ValueOf(attributes)
	for _, field := range reflect.VisibleFields(whole.Type()) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		value := reflect.Indirect(whole.FieldByIndex(field.Index))
		isEmpty := !value.IsValid() || value.IsZero() || value.Kind() == reflect.Slice && value.Len() == 0
		if !field.Anonymous && !isEmpty && (name != "client_authentication" || value.String() != "NONE") {
			return name
		}
	}
	return ""
}

// settle fills in Octavia's defaults.
func (h *Handshake) settle() error {
	if h.Ciphers = cmp.Or(h.Ciphers, certs.DefaultCiphers); len(h.Versions) == 0 {
		h.Versions = []string{"TLSv1.2", "TLSv1.3"}
	}
	if len(h.ALPN) == 0 {
		h.ALPN = []string{"h2", "http/1.1", "http/1.0"}
	}
	if twice, found := firstDuplicate(slices.Concat(h.Versions, h.ALPN)); found {
		return engine.BadRequest("%s is listed twice.", twice)
	}
	if err := certs.CheckHandshake(strings.Split(h.Ciphers, ":"), sortedSet(h.Versions)); err != nil {
		return engine.BadRequest("Invalid input: %v.", err)
	}
	return nil
}

func (l *Listener) asksForCertificates() bool {
	return l.ClientAuthentication == "OPTIONAL" || l.ClientAuthentication == "MANDATORY"
}

func (l *Listener) checkTLS(tx *Tx, b *LoadBalancer) error {
	if l.Protocol != terminatedHTTPS {
		if name := firstSet(l.ListenerTLS); name != "" {
			return cmp.Or(b.needProxy("The attribute "+name),
				engine.BadRequest("Only a TERMINATED_HTTPS listener takes %s, and this one is %s.", name, l.Protocol))
		}
		return nil
	}
	l.ClientAuthentication = cmp.Or(l.ClientAuthentication, "NONE")
	switch err := b.needProxy("The protocol " + l.Protocol); {
	case err != nil:
		return err
	case l.CertificateRef == "" && len(l.SNIRefs) == 0:
		return engine.BadRequest("A TERMINATED_HTTPS listener needs a certificate: give a default_tls_container_ref.")
	case slices.Contains(l.SNIRefs, ""):
		return engine.BadRequest("An entry of sni_container_refs is empty: leave it out.")
	case l.CARef == "" && (l.asksForCertificates() || l.CRLRef != ""):
		return engine.BadRequest("Client authentication and a client_crl_container_ref need a client_ca_tls_container_ref.")
	case l.HSTSMaxAge == nil && (l.HSTSSubdomains || l.HSTSPreload):
		return engine.BadRequest("hsts_include_subdomains and hsts_preload need an hsts_max_age.")
	}
	rule, err := L7Rules.First(tx, "certificate_listener_id", l.ID)
	if rule != nil && !l.asksForCertificates() {
		return engine.BadRequest("Rule %s of L7 policy %s looks at clients' certificates: delete it before you turn client_authentication off.", rule.ID, rule.PolicyID)
	}
	return cmp.Or(err, l.settle())
}

// refuseUnsuitedCiphers is a hook that follows keepCertificates, which learns the types of the keys.
func refuseUnsuitedCiphers(tx *Tx, before, l *Listener) error {
	if l == nil || l.Protocol != terminatedHTTPS || onlyStatus(before, l) {
		return nil
	}
	var keyType certs.KeyType
	for _, id := range viewFrontendTLS(l).CertificateIDs {
		held, err := certificateCopies.Get(tx, id)
		if err != nil || held.KeyType.CanServe(strings.Split(l.Ciphers, ":"), l.Versions) {
			return err
		}
		keyType = held.KeyType
	}
	return engine.BadRequest("The certificates of the listener on port %d have %s keys, which none of its tls_ciphers works with in %s: "+
		"add an ECDHE-%[2]s cipher that does, or allow TLSv1.3.", l.Port, keyType, strings.Join(l.Versions, " or "))
}

func (p *Pool) checkTLS(b *LoadBalancer) error {
	name := firstSet(p.PoolTLS)
	if name == "" {
		return nil
	}
	switch err := b.needProxy("The attribute " + name); {
	case ipProtocol(p.Protocol) != protocolTCP:
		return engine.BadRequest("A %s pool has no TLS: leave out %s.", p.Protocol, name)
	case err != nil:
		return err
	case p.CARef == "" && p.CRLRef != "":
		return engine.BadRequest("A crl_container_ref needs a ca_tls_container_ref.")
	}
	return p.settle()
}
