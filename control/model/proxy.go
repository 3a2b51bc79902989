package model

import (
	"net/netip"
	"regexp"
)

// MaxProxySubnets is how many subnets the members behind one load balancer's proxies can be on.
const MaxProxySubnets = 16

// Proxy is one host's HAProxy for a load balancer.
type Proxy struct {
	Host string `json:"host"`
	// PortID is its port on the VIP's network, which has no address: the programs send it packets that still bear the VIP.
	PortID string `json:"port_id"`
	// MemberPorts are those that it connects from, in order of their subnets' ids.
	MemberPorts []MemberPort `json:"member_ports,omitempty"`
}

// MemberPort is a proxy's port on a subnet that has members.
type MemberPort struct {
	PortID   string     `json:"port_id"`
	SubnetID string     `json:"subnet_id"`
	Address  netip.Addr `json:"ip_address"`
}

// Frontend is what a proxy does with a listener's connections.
type Frontend struct {
	// HTTP means that it reads requests. Otherwise it passes bytes, and has neither headers nor policies.
	HTTP bool `json:"http,omitempty"`
	// These are Octavia's timeouts, in milliseconds. Zero is none.
	ClientData    int64 `json:"timeout_client_data,omitempty"`
	MemberConnect int64 `json:"timeout_member_connect,omitempty"`
	MemberData    int64 `json:"timeout_member_data,omitempty"`
	TCPInspect    int64 `json:"timeout_tcp_inspect,omitempty"`
	// InsertHeaders are names from InsertableHeaders, sorted.
	InsertHeaders []string     `json:"insert_headers,omitempty"`
	TLS           *FrontendTLS `json:"tls,omitempty"`
	// Policies are the enabled ones that have an enabled rule, in order of position.
	Policies []L7Policy `json:"l7policies,omitempty"`
}

// InsertableHeaders are Octavia's. Those that start with X-SSL need TLS.
var InsertableHeaders = []string{
	"X-Forwarded-For", "X-Forwarded-Port", "X-Forwarded-Proto", "X-SSL-Client-CN", "X-SSL-Client-DN", "X-SSL-Client-Has-Cert",
	"X-SSL-Client-Not-After", "X-SSL-Client-Not-Before", "X-SSL-Client-SHA1", "X-SSL-Client-Verify", "X-SSL-Issuer",
}

// TLS is what clients' and members' connections have in common. Its ids are of Certificates.
type TLS struct {
	// CertificateIDs are what the proxy shows: to clients the first, unless they name another, and to members at most one.
	CertificateIDs []string `json:"certificate_ids,omitempty"`
	// The other end's certificate is checked only if there is a CA.
	CAID  string `json:"ca_id,omitempty"`
	CRLID string `json:"crl_id,omitempty"`
	// Ciphers are OpenSSL's names, for any version. None leaves its defaults.
	Ciphers []string `json:"ciphers,omitempty"`
	// Versions are among TLSv1, TLSv1.1, TLSv1.2 and TLSv1.3, oldest first and with no gap. There is at least one.
	Versions []string `json:"versions"`
	// ALPN has some of h2, http/1.1 and http/1.0, the most wanted first.
	ALPN []string `json:"alpn_protocols,omitempty"`
}

// FrontendTLS is how a proxy ends its clients' TLS.
type FrontendTLS struct {
	TLS
	// OptionalCertificate admits a client that shows none, although there is a CA.
	OptionalCertificate bool `json:"optional_certificate,omitempty"`
	// HSTS is the value of the header Strict-Transport-Security, or empty.
	HSTS string `json:"hsts,omitempty"`
}

// Backend is how a proxy speaks to a pool's members.
type Backend struct {
	// ProxyProtocol is the version of the PROXY header that starts each connection, or zero.
	ProxyProtocol int  `json:"proxy_protocol,omitempty"`
	TLS           *TLS `json:"tls,omitempty"`
}

// Certificate is key material that a load balancer uses. It never changes under its id, and is no part of any replica or snapshot.
type Certificate struct {
	ID string `json:"id"`
	// PEM has a certificate with its chain and then its key, or CA certificates, or revocation lists.
	PEM []byte `json:"pem"`
}

// L7Policy acts on the requests that match all its rules. One of its four actions is set.
type L7Policy struct {
	ID             string `json:"id"`
	Reject         bool   `json:"reject,omitempty"`
	PoolID         string `json:"redirect_pool_id,omitempty"`
	RedirectURL    string `json:"redirect_url,omitempty"`
	RedirectPrefix string `json:"redirect_prefix,omitempty"`
	// RedirectCode is for the last two.
	RedirectCode int      `json:"redirect_http_code,omitempty"`
	Rules        []L7Rule `json:"rules"`
}

// L7Rule compares a part of a request with a value.
type L7Rule struct {
	// Type is HOST_NAME, PATH, FILE_TYPE, HEADER, COOKIE, SSL_CONN_HAS_CERT, SSL_VERIFY_RESULT or SSL_DN_FIELD.
	Type string `json:"type"`
	// Compare is EQUAL_TO, STARTS_WITH, ENDS_WITH, CONTAINS or REGEX.
	Compare string `json:"compare_type"`
	// Key names the header, the cookie or the field, and is a token.
	Key string `json:"key,omitempty"`
	// Value is never empty. A REGEX's passes PCRE, and an SSL_VERIFY_RESULT's is a decimal number.
	Value  string `json:"value"`
	Invert bool   `json:"invert,omitempty"`
}

// IsToken reports whether HTTP allows the text as the name of a header or a cookie.
var IsToken = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$").MatchString

// CertificateIDs lists all that the load balancer's proxies need, some perhaps twice.
func (b *LoadBalancer) CertificateIDs() (ids []string) {
	for _, listener := range b.Listeners {
		if listener.Frontend != nil && listener.Frontend.TLS != nil {
			ids = append(ids, listener.Frontend.TLS.ids()...)
		}
	}
	for _, pool := range b.Pools {
		if pool.Backend != nil && pool.Backend.TLS != nil {
			ids = append(ids, pool.Backend.TLS.ids()...)
		}
	}
	return ids
}

func (t TLS) ids() (ids []string) {
	for _, id := range append([]string{t.CAID, t.CRLID}, t.CertificateIDs...) {
		if id != "" {
			ids = append(ids, id)
		}
	}
	return ids
}
