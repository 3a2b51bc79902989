package server

import (
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"slices"
	"testing"
	"time"

	"neutrino/control/certs/certstest"
	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

func (c *cloud) certificatesOn(host string) map[string]string {
	byID := map[string]string{}
	for _, certificate := range call(c, host, rpc.GetCertificates, rpc.ID{ID: c.ids["lb"]}) {
		byID[certificate.ID] = string(certificate.PEM)
	}
	return byID
}

func (c *cloud) sealedRecords() (count int) {
	c.check(c.Core.Read(c.Context(), engine.System, func(tx *core.Tx) (err error) {
		count, err = store.Table[struct{}]{Kind: "sealed"}.Count(tx, store.Key{})
		return err
	}))
	return count
}

func TestProxiesGetTheirCertificates(t *testing.T) {
	c, _ := proxied(t, Config{})
	site, ca := c.secured(), certstest.Issue(nil, "ca")
	blog, list := certstest.Issue(ca, "blog"), ca.CRL(time.Now().Add(time.Hour))
	for name, content := range map[string][]byte{"ca": ca.PEM(), "crl": list, "crt": blog.PEM(), "key": blog.KeyPEM()} {
		c.keep(name, secrets, payload(content))
	}
	c.keep("blog", containers, `'type':'certificate','secret_refs':[{'name':'certificate','secret_ref':'$crt_ref'},
		{'name':'private_key','secret_ref':'$key_ref'},{'name':'intermediates','secret_ref':'$ca_ref'}]`)
	c.shows(listeners+"/$https", "tls_versions", "[TLSv1.2 TLSv1.3]", "alpn_protocols", "[h2 http/1.1 http/1.0]", "client_authentication", "NONE")
	c.set(listeners+"/$https", `'sni_container_refs':['$blog_ref','$site_ref'],'client_ca_tls_container_ref':'$ca_ref','client_crl_container_ref':'$crl_ref',
		'tls_versions':['TLSv1.2','TLSv1.1'],'tls_ciphers':'AES128-SHA:ECDHE-ECDSA-AES256-SHA','alpn_protocols':['http/1.1'],'hsts_max_age':60,'hsts_preload':true`)
	c.equal("a CA that checks no one", c.balancer("lb").Listeners[1].Frontend.TLS.CAID, "")
	c.set(listeners+"/$https", `'client_authentication':'OPTIONAL'`)
	c.set(pools+"/$pool", `'tls_enabled':true,'tls_container_ref':'$site','ca_tls_container_ref':'$ca_ref'`)

	lb, pems := c.balancer("lb"), c.certificatesOn("h2")
	front, back := lb.Listeners[1].Frontend.TLS, lb.Pools[0].Backend.TLS
	c.equal("settings", []any{len(front.CertificateIDs), front.Versions, front.Ciphers, front.ALPN, front.OptionalCertificate, front.HSTS},
		"[2 [TLSv1.1 TLSv1.2] [AES128-SHA ECDHE-ECDSA-AES256-SHA] [http/1.1] true max-age=60; preload]")
	for id, want := range map[string][]byte{
		front.CertificateIDs[0]: append(site.PEM(), site.KeyPEM()...), front.CertificateIDs[1]: slices.Concat(blog.PEM(), ca.PEM(), blog.KeyPEM()),
		front.CAID: ca.PEM(), front.CRLID: list, back.CertificateIDs[0]: append(site.PEM(), site.KeyPEM()...), back.CAID: ca.PEM(),
	} {
		c.equal("certificate "+id, pems[id], string(want))
	}
	_, err := rpc.GetCertificates.Do(t.Context(), c.caller("h3"), rpc.ID{ID: c.ids["lb"]})
	c.fails(err, "has no proxy")
	c.equal("the metric", c.hasMetric(fmt.Sprintf(`certificate_expiry_timestamp_seconds{loadbalancer=%q,secret=%q,use="certificate",user=%q} %v`,
		c.ids["lb"], c.ids["site"], c.ids["https"], float64(site.NotAfter.Unix()))), "true")

	c.make("policy", policies, `'listener_id':'$https','action':'REJECT','rules':[{'type':'SSL_DN_FIELD','compare_type':'EQUAL_TO','key':'CN','value':'x'}]`)
	c.keep("stranger", secrets, payload(site.PEM()))
	c.refuses(400, "PUT "+listeners+"/$https", `'client_authentication':'NONE'`, "delete it before")
	c.refuses(400, "PUT "+listeners+"/$https", `'client_ca_tls_container_ref':'$stranger_ref'`, "that the CA has signed")

	c.equal("six secrets and six copies", c.sealedRecords(), "12")
	c.set(listeners+"/$https", `'sni_container_refs':[]`)
	c.equal("with one name less", c.sealedRecords(), "11")
	c.expect(204, "DELETE "+balancers+"/$lb?cascade=true", "")
	c.equal("without the load balancer", []int{c.sealedRecords(), len(must(c.Core.TakeCensus(t.Context())).Certificates)}, "[6 0]")
}

func TestACertificateIsCheckedOnlyWhenItIsAttached(t *testing.T) {
	c, _ := proxied(t, Config{TokenLifetime: 100 * time.Hour})
	c.secured()
	c.keep("late", secrets, payload(certstest.Issue(nil, "late").Bundle("")))
	before := c.certificatesOn("h1")
	c.expect(204, "DELETE "+secrets+"/$site", "")
	c.elapsed.Add(int64(48 * time.Hour))
	c.set(listeners+"/$https", `'name':'renamed','default_tls_container_ref':'$site_ref'`)
	c.equal("certificates", c.certificatesOn("h1"), fmt.Sprint(before))
	c.refuses(400, "PUT "+listeners+"/$https", `'default_tls_container_ref':'$late_ref'`, "expired")
}

func TestBadTLSIsRefused(t *testing.T) {
	c, admin := proxied(t, Config{})
	site := c.secured()
	c.keep("locked", secrets, payload(site.Bundle("secret")))
	c.keep("empty", secrets, ``)
	c.keep("generic", containers, `'type':'generic'`)
	alice := c.token
	c.token = admin
	c.keep("foreign", secrets, payload(site.Bundle("")))
	c.keep("foreign_container", containers, `'type':'generic'`)
	c.token = alice
	for _, bad := range [][2]string{
		{`'default_tls_container_ref':null`, "needs a certificate"},
		{`'default_tls_container_ref':null,'sni_container_refs':['']`, "empty"},
		{`'default_tls_container_ref':'$locked_ref'`, "has a password"},
		{`'default_tls_container_ref':'$empty_ref'`, "no payload"},
		{`'default_tls_container_ref':'$generic_ref'`, "of type generic"},
		{`'sni_container_refs':['$foreign_ref']`, "could not be found"},
		{`'sni_container_refs':['$foreign_container_ref']`, "not the reference"},
		{`'client_authentication':'MANDATORY'`, "need a client_ca"},
		{`'client_ca_tls_container_ref':'$site_ref'`, "no certificate"},
		{`'hsts_preload':true`, "need an hsts_max_age"},
		{`'tls_ciphers':'HIGH:!aNULL'`, "not a cipher"},
		{`'tls_versions':['SSLv3']`, "not one of"},
		{`'tls_versions':['TLSv1.1','TLSv1.3']`, "gap"},
		{`'alpn_protocols':['h2','h2']`, "twice"},
	} {
		c.refuses(400, "PUT "+listeners+"/$https", bad[0], bad[1])
	}
	c.refuses(400, "PUT "+pools+"/$pool", `'tls_enabled':true,'crl_container_ref':'$site_ref'`, "needs a ca_")
}

func TestAListenersCiphersMustSuitOneOfItsCertificates(t *testing.T) {
	c, _ := proxied(t, Config{})
	c.secured()
	c.keep("rsa", secrets, payload(certstest.Issue(nil, "site", func(i *certstest.Issued) { i.Key = must(rsa.GenerateKey(rand.Reader, 2048)) }).Bundle("")))
	const https, forRSA, forECDSA = listeners + "/$https", "ECDHE-RSA-AES128-GCM-SHA256", "ECDHE-ECDSA-AES128-GCM-SHA256"
	c.set(https, `'tls_ciphers':'`+forRSA+`'`)
	c.refuses(400, "PUT "+https, `'tls_versions':['TLSv1.2']`, "add an ECDHE-ECDSA cipher")
	c.refuses(400, "PUT "+https, `'tls_versions':['TLSv1.1'],'tls_ciphers':'AES128-SHA:`+forECDSA+`'`, "in TLSv1.1")
	c.set(https, `'tls_versions':['TLSv1.2'],'sni_container_refs':['$rsa_ref']`)
	c.refuses(400, "PUT "+https, `'sni_container_refs':[]`, "have ECDSA keys")
	c.refuses(400, "POST "+listeners, `'loadbalancer_id':'$lb','protocol':'TERMINATED_HTTPS','protocol_port':8443,
		'default_tls_container_ref':'$rsa_ref','tls_versions':['TLSv1.2'],'tls_ciphers':'`+forECDSA+`'`, "have RSA keys")
}
