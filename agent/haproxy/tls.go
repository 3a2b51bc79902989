package haproxy

import (
	"path"
	"slices"
	"strings"

	"neutrino/control/model"
)

func certificateName(id string) string { return id + ".pem" }

func (c *config) file(keyword, id string) string {
	if id == "" {
		return ""
	}
	return " " + keyword + " " + c.value(path.Join(jailHome, certificateName(id)))
}

func (c *config) bindTLS(tls *model.FrontendTLS) string {
	switch {
	case tls == nil:
		return ""
	case tls.CAID == "":
		return c.tlsOptions(tls.TLS)
	case tls.OptionalCertificate:
		return c.tlsOptions(tls.TLS) + " verify optional"
	}
	return c.tlsOptions(tls.TLS) + " verify required"
}

func (c *config) serverTLS(tls *model.TLS, http bool) string {
	if tls == nil {
		return ""
	}
	own := *tls
	if !http {
		own.ALPN = nil // The member would expect a protocol that the client has not chosen.
	}
	if tls.CAID == "" {
		return c.tlsOptions(own) + " verify none"
	}
	return c.tlsOptions(own) + " verify required"
}

var tlsVersions = map[string]string{"TLSv1": "TLSv1.0", "TLSv1.1": "TLSv1.1", "TLSv1.2": "TLSv1.2", "TLSv1.3": "TLSv1.3"}

func (c *config) tlsOptions(tls model.TLS) string {
	if len(tls.Versions) == 0 {
		c.fail("no version of TLS is allowed")
		return ""
	}
	oldest := tlsVersions[tls.Versions[0]]
	options := " ssl ssl-min-ver " + c.value(oldest) + " ssl-max-ver " + c.value(tlsVersions[tls.Versions[len(tls.Versions)-1]])
	for _, id := range tls.CertificateIDs {
		options += c.file("crt", id)
	}
	options += c.file("ca-file", tls.CAID) + c.file("crl-file", tls.CRLID)
	// OpenSSL keeps those of TLS 1.3 in a list of their own.
	isSuite := func(name string) bool { return strings.HasPrefix(name, "TLS_") }
	ciphers := slices.DeleteFunc(slices.Clone(tls.Ciphers), isSuite)
	suites := slices.DeleteFunc(slices.Clone(tls.Ciphers), func(name string) bool { return !isSuite(name) })
	if oldest < "TLSv1.2" {
		// It refuses the signatures of those versions at any other level.
		if len(ciphers) == 0 {
			ciphers = []string{"DEFAULT"}
		}
		ciphers = append(ciphers, "@SECLEVEL=0")
	}
	return options + list("ciphers", ciphers, ":") + list("ciphersuites", suites, ":") + list("alpn", tls.ALPN, ",")
}

func list(keyword string, items []string, separator string) string {
	if len(items) == 0 {
		return ""
	}
	return " " + keyword + " " + word(strings.Join(items, separator))
}
