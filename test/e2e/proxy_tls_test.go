//go:build root

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"neutrino/test/lab"
)

// authority makes certificates with openssl, as Octavia's guide does.
type authority struct {
	node *lab.Node
	dir  string
}

func newAuthority(t *testing.T, node *lab.Node) authority {
	a := authority{node, t.TempDir()}
	a.request(t, "ca")
	return a
}

func (a authority) path(name string) string { return filepath.Join(a.dir, name) }

func (a authority) request(t *testing.T, name string, options ...string) {
	a.node.Run(t, append([]string{
		"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/O=Lab/CN=" + name,
		"-keyout", a.path(name + ".key"), "-out", a.path(name + ".crt"),
	}, options...)...)
}

func (a authority) read(t *testing.T, name string) []byte {
	text, err := os.ReadFile(a.path(name))
	lab.Must(t, err)
	return text
}

// bundle returns a new certificate with its key, as PKCS#12.
func (a authority) bundle(t *testing.T, name string) []byte {
	a.request(t, name, "-CA", a.path("ca.crt"), "-CAkey", a.path("ca.key"), "-addext", "subjectAltName=DNS:"+name, "-addext", "basicConstraints=CA:FALSE")
	a.node.Run(t, "openssl", "pkcs12", "-export", "-inkey", a.path(name+".key"), "-in", a.path(name+".crt"), "-certfile", a.path("ca.crt"),
		"-passout", "pass:", "-out", a.path(name+".p12"))
	return a.read(t, name+".p12")
}

func (s *webFixture) testTLS(t *testing.T) {
	ca := newAuthority(t, s.client.Node)
	balancer, web := s.site(t, nil, s.a, s.b)
	stored := s.cloud.OpenStack("secret store --name shop -t application/octet-stream -e base64 -f value --payload " +
		base64.StdEncoding.EncodeToString(ca.bundle(t, "shop.example")))
	listener := "lbaas/listeners/" + balancer.Create("lbaas/listeners", lab.Fields{
		"loadbalancer_id": balancer.ID, "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "default_pool_id": web.ID,
		"default_tls_container_ref": strings.Fields(stored)[0], "sni_container_refs": []string{s.cloud.Secret(ca.bundle(t, "blog.example"))},
		"hsts_max_age": 60, "hsts_include_subdomains": true,
	})
	s.CatchUp(t)
	to := func(name string, options ...string) []string {
		return append(options, "--cacert", ca.path("ca.crt"), "--resolve", fmt.Sprintf("%s:443:%s", name, balancer.VIP), "https://"+name+"/")
	}
	for _, name := range []string{"shop.example", "blog.example"} {
		wantText(t, name, curl(t, s.client.Node, to(name, "-o", os.DevNull, "-w", "%{http_code} %{http_version} %header{strict-transport-security}")...),
			"200 2 max-age=60; includeSubDomains")
	}
	refused := func(what string, arguments []string) {
		if output, err := s.client.Command(t.Context(), curlCommand(arguments...)...).Output(); err == nil {
			t.Errorf("%s is served: %s", what, output)
		}
	}
	refused("TLS 1.1", to("shop.example", "--tls-max", "1.1", "--ciphers", "DEFAULT@SECLEVEL=0"))

	underLoad(t, s.client.Node, fmt.Sprintf("https://%s/", balancer.VIP), func() {
		for _, name := range []string{"new.example", "shop.example"} {
			balancer.Update(listener, lab.Fields{"default_tls_container_ref": s.cloud.Secret(ca.bundle(t, name))})
			fetch(t, s.client.Node, to(name)...)
		}
	})

	ca.bundle(t, "alice")
	balancer.Update(listener, lab.Fields{
		"client_authentication": "OPTIONAL", "client_ca_tls_container_ref": s.cloud.Secret(ca.read(t, "ca.crt")),
		"insert_headers": lab.Fields{"X-SSL-Client-CN": "true", "X-SSL-Client-Has-Cert": "true"},
		"tls_versions":   []string{"TLSv1.1", "TLSv1.2", "TLSv1.3"}, "tls_ciphers": "ECDHE-ECDSA-AES128-SHA:TLS_AES_128_GCM_SHA256",
	})
	balancer.Create("lbaas/l7policies", lab.Fields{
		"listener_id": filepath.Base(listener), "action": "REDIRECT_TO_URL", "redirect_url": "https://staff.example/", "rules": []lab.Fields{
			{"type": "SSL_CONN_HAS_CERT", "compare_type": "EQUAL_TO", "value": "True"}, {"type": "SSL_VERIFY_RESULT", "compare_type": "EQUAL_TO", "value": "0"},
			{"type": "SSL_DN_FIELD", "compare_type": "STARTS_WITH", "key": "CN", "value": "ali"}, {"type": "HEADER", "compare_type": "EQUAL_TO", "key": "Staff", "value": "1"},
		},
	})
	asAlice := func(options ...string) []string {
		return to("shop.example", append(options, "--cert", ca.path("alice.crt"), "--key", ca.path("alice.key"))...)
	}
	for want, arguments := range map[string][]string{
		"[alice] [1]": asAlice(), "[] [0]": to("shop.example", "-H", "X-SSL-Client-CN: alice", "--tls-max", "1.1", "--ciphers", "DEFAULT@SECLEVEL=0"),
	} {
		header := fetch(t, s.client.Node, arguments...)[0].Header
		wantText(t, "the client's name", fmt.Sprint(header.Values("X-SSL-Client-CN"), header.Values("X-SSL-Client-Has-Cert")), want)
	}
	wantText(t, "a policy by the client's name", curl(t, s.client.Node, asAlice("-H", "Staff: 1", "-w", "%{redirect_url}")...), "https://staff.example/")
	balancer.Update(listener, lab.Fields{"client_authentication": "MANDATORY"})
	refused("a client with no certificate", to("shop.example"))
	fetch(t, s.client.Node, asAlice()...)
	s.checkKeysStayWithProxies(t)
}

func (s *webFixture) checkKeysStayWithProxies(t *testing.T) {
	var holders []string
	for _, dir := range []string{"nodes", "logs"} {
		lab.Must(t, filepath.WalkDir(s.Path(dir), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() || strings.HasPrefix(path, s.Server().Path()) {
				return nil //nolint:nilerr // Files come and go.
			}
			if text, _ := os.ReadFile(path); strings.Contains(string(text), "PRIVATE KEY") {
				holders = append(holders, path)
			}
			return nil
		}))
	}
	// Each host keeps the two that are in use, and none that has been replaced.
	if len(holders) != 2*len(s.Hosts()) || slices.ContainsFunc(holders, func(path string) bool { return filepath.Base(filepath.Dir(path)) != "home" }) {
		t.Errorf("keys are in %q", holders)
	}
}

func (s *webFixture) testMemberTLS(t *testing.T) {
	const securePort = 8443
	ca, stranger := newAuthority(t, s.client.Node), newAuthority(t, s.client.Node)
	clients := x509.NewCertPool()
	clients.AppendCertsFromPEM(ca.read(t, "ca.crt"))
	ca.bundle(t, "member")
	own, err := tls.LoadX509KeyPair(ca.path("member.crt"), ca.path("member.key"))
	lab.Must(t, err)
	serveMirror(t, s.b.Node, securePort, &tls.Config{Certificates: []tls.Certificate{own}, ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert})
	balancer, web := s.site(t, lab.Fields{
		"tls_enabled": true, "tls_container_ref": s.cloud.Secret(ca.bundle(t, "proxy")), "ca_tls_container_ref": s.cloud.Secret(ca.read(t, "ca.crt")),
	})
	member := web.MemberPath(web.Add(s.b, securePort))
	web.Monitor("HTTP", patientProbes)
	s.cloud.Await(member, "operating_status", "ONLINE")
	seen := fetch(t, s.client.Node, urlOf(balancer.VIP, "/"))[0]
	wantText(t, "what the member saw", seen.Client+" "+seen.Protocol, "proxy HTTP/2.0")
	balancer.Update(web.Path(), lab.Fields{"ca_tls_container_ref": s.cloud.Secret(stranger.read(t, "ca.crt"))})
	wantText(t, "a member that another CA has signed", curl(t, s.client.Node, "-o", os.DevNull, "-w", "%{http_code}", urlOf(balancer.VIP, "/")), "503")
}
