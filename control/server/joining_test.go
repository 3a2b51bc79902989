package server

import (
	"errors"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"neutrino/control/core"
	"neutrino/control/identity"
	"neutrino/control/rpc"
)

// secureURL serves the API with the server's certificates, as it does off loopback.
func (c *cloud) secureURL() string {
	front := httptest.NewUnstartedServer(c.Handler)
	front.TLS = c.certificates.ServerTLS()
	front.StartTLS()
	c.Cleanup(front.Close)
	return front.URL
}

func TestJoinTokens(t *testing.T) {
	c, other := newCloud(t, Config{}), newCloud(t, Config{})
	token, url := must(c.Identity.JoinToken(t.Context(), time.Minute)), c.secureURL()
	refused := func(url, token, host, want string) {
		t.Helper()
		_, err := rpc.Join(t.Context(), url, token, host)
		if _, final := errors.AsType[*rpc.RefusedError](err); !final {
			t.Errorf("joining as %q: got %v, want a refusal", host, err)
		}
		c.fails(err, want)
	}
	must(rpc.Join(t.Context(), url, token, "h1"))
	must(rpc.Join(t.Context(), url, token+"\n", "h2.example.org"))
	refused(url, token, "h1", "has already joined")
	refused(url, token, "h 3", "printable")
	refused(url, token[:len(token)-2], "h3", "damaged")
	refused(url, "junk", "h3", "malformed")
	refused(other.secureURL(), token, "h3", "does not vouch for this server")
	refused(other.URL(), token, "h3", "another deployment's")
	refused(strings.Replace(c.URL(), "http", "https", 1), token, "h3", "plain HTTP")
	refused("ftp://localhost", token, "h3", "write https://")
	c.elapsed.Add(int64(time.Minute))
	refused(url, token, "h3", "expired")
	c.equal("hosts", len(must(c.Identity.JoinedHosts(t.Context()))), "2")
}

func TestOperatorsCertificates(t *testing.T) {
	issuer, dir := newCloud(t, Config{}), t.TempDir()
	issued := must(issuer.Identity.IssueCertificates([]string{"127.0.0.1"}))
	issued.Chain.Certificate = issued.Chain.Certificate[:1]
	chain, key, err := issued.PEM()
	config := Config{TLSCert: filepath.Join(dir, "cert"), TLSKey: filepath.Join(dir, "key"), TLSCA: issuer.settings.CAPath()}
	issuer.check(errors.Join(err, os.WriteFile(config.TLSCert, chain, 0o600), os.WriteFile(config.TLSKey, key, 0o600)))

	c := newCloud(t, config)
	credential := must(rpc.Join(t.Context(), c.secureURL(), must(c.Identity.JoinToken(t.Context(), time.Minute)), "h1"))
	if credential.CA != string(issued.CAPEM()) || credential.ServerName != "" {
		t.Errorf("the host is told to trust %q as %q", credential.CA, credential.ServerName)
	}
	_, err = identity.LoadCertificates(config.TLSCert, config.TLSKey, newCloud(t, Config{}).settings.CAPath())
	c.fails(err, "is not valid under the CA")
}

// checkHostLimits is run on the embedded bus and on a cluster.
func checkHostLimits(c *cloud) {
	client, credential := c.connect("rack.1")
	conn := must(nats.Connect(credential.BusURLs[0], nats.UserInfo(credential.User, credential.Secret),
		nats.NoReconnect(), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})))
	defer conn.Close()
	denied := func(subject string, err error) {
		c.Helper()
		c.check(errors.Join(err, conn.Flush()))
		c.fails(conn.LastError(), `"`+subject+`"`)
	}
	for _, subject := range []string{"neutrino.call.q-plugin.rack.bind_devices", rpc.ScopeAll.Subject(), rpc.InboxOfHost("rack") + ".x"} {
		denied(subject, conn.Publish(subject, nil))
	}
	for _, subject := range []string{rpc.InboxOfHost("rack") + ".>", rpc.CallsOfTopic(rpc.TopicL2), "$SYS.REQ.USER.AUTH"} {
		_, err := conn.SubscribeSync(subject)
		denied(subject, err)
	}
	for _, login := range []nats.Option{nats.Name("nobody"), nats.UserInfo(credential.User, "wrong")} {
		_, err := nats.Connect(credential.BusURLs[0], login)
		c.fails(err, "Authorization Violation")
	}

	bystander, _ := c.connect("rack")
	c.check(c.Identity.RevokeHost(c.Context(), "rack.1"))
	successor, _ := c.connect("rack.1")
	c.eventually("the revoked host is cut off", func() bool { return conn.IsClosed() && !answered(client) })
	c.equal("the others are answered", answered(bystander) && answered(successor), "true")
}

func TestAHostSpeaksOnlyAsItself(t *testing.T) {
	t.Parallel()
	checkHostLimits(newCloud(t, Config{}))
}

func TestDialOutlastsTheServer(t *testing.T) {
	t.Parallel()
	c := newCloud(t, Config{})
	credential := c.credentialFor("h1")
	connected, casts := make(chan struct{}, 8), make(chan rpc.Change, 8)
	c.check(c.Close())
	conn := must(rpc.Dial(credential, func() { connected <- struct{}{} }))
	defer conn.Close()
	client := rpc.NewClient(conn, "h1")
	defer must(client.Subscribe(rpc.ScopeAll, func(change rpc.Change) { casts <- change }))()
	for _, name := range []string{"h2", "h3"} {
		c.equal("answered with no server", answered(client), "false")
		c.start()
		<-connected
		c.eventually("a call is answered", func() bool { return answered(client) })
		call(c, name, rpc.GetDVRMACAddressByHost, rpc.None{})
		c.equal("cast", (<-casts).ID, name)
		c.check(c.Close())
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	c := newCloud(t, Config{})
	for want, config := range map[string]Config{
		"stop the server that uses it": {StateDir: c.settings.StateDir},
		"choose another --listen":      {Listen: c.settings.Listen},
		"choose another --bus-listen":  {BusListen: c.settings.BusListen},
		"write ADDRESS:PORT":           {Listen: []string{"9696"}},
		"vxlan, geneve or gre":         {Config: core.Config{TunnelType: "ipip"}},
		"--default-quota ports=5":      {Config: core.Config{DefaultQuotas: map[string]int{"ports": 5}}},
		"use 1 to 16":                  {Config: core.Config{GatewayHosts: 17}},
		"go together":                  {TLSCert: "cert.pem"},
		"--nats takes URLs":            {NATS: []string{"http://localhost"}},
	} {
		if config.StateDir == "" {
			config.StateDir = t.TempDir()
		}
		_, err := Start(t.Context(), config)
		c.fails(err, want)
	}
}
