package identity

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"neutrino/control/rpc"
)

// tryJoin posts a join request to a server whose bus is at a URL.
func (f *fixture) tryJoin(status int, busURL string, request rpc.JoinRequest) (credential rpc.Credential) {
	f.Helper()
	r := httptest.NewRequestWithContext(f.Context(), "POST", rpc.JoinPath, bytes.NewReader(must(json.Marshal(request))))
	r.RemoteAddr = f.from + ":1234"
	w := httptest.NewRecorder()
	f.JoinHandler(must(f.IssueCertificates(nil)), func(string) []string { return []string{busURL} }).ServeHTTP(w, r)
	if w.Code != status {
		f.Fatalf("joining as %q: got %d %s, want %d", request.Host, w.Code, w.Body, status)
	} else if status == 201 {
		f.check(json.Unmarshal(w.Body.Bytes(), &credential))
	}
	return credential
}

const remoteBus = "tls://192.0.2.9:4222"

func (f *fixture) joinRequest(host string) rpc.JoinRequest {
	f.check(f.Trust(f.Context(), must(f.IssueCertificates(nil))))
	token := must(rpc.ParseJoinToken(must(f.JoinToken(f.Context(), time.Minute))))
	return rpc.JoinRequest{Proof: token.Proof, Host: host, Secret: rand.Text()}
}

func TestAJoinTokenPinsTheCAInUse(t *testing.T) {
	f := newFixture(t)
	if token, err := f.JoinToken(t.Context(), time.Minute); err == nil {
		t.Errorf("before any server has run, there is the token %s", token)
	}
	for _, issuer := range []*fixture{f, newFixture(t)} {
		certificates := must(issuer.IssueCertificates(nil))
		f.check(f.Trust(t.Context(), certificates))
		f.equal("the pin", must(rpc.ParseJoinToken(must(f.JoinToken(t.Context(), time.Minute)))).CAFingerprint, rpc.Fingerprint(certificates.CA))
	}
}

func TestAHostsNameIsHeldUntilItIsRevoked(t *testing.T) {
	f := newFixture(t)
	first, second := f.joinRequest("h1"), f.joinRequest("h1")
	user := f.tryJoin(201, remoteBus, first).User
	f.equal("a repeat, after a lost reply", f.tryJoin(201, remoteBus, first).User, user)
	f.tryJoin(409, remoteBus, second)
	verified := func(user, secret string) string {
		host, err := f.VerifyHost(t.Context(), user, secret)
		if err != nil {
			return "refused"
		}
		return host
	}
	f.equal("its secret, and another", []string{verified(user, first.Secret), verified(user, second.Secret)}, "[h1 refused]")

	f.check(f.RevokeHost(t.Context(), "h1"))
	successor := f.tryJoin(201, remoteBus, second).User
	f.equal("the old credential, and the new", []string{verified(user, first.Secret), verified(successor, second.Secret)}, "[refused h1]")
	f.equal("the bus's users", must(f.HostUsers(t.Context())), "map["+successor+":true]")
}

func TestRefusedJoinsLeaveNoHost(t *testing.T) {
	f := newFixture(t)
	good := f.joinRequest("h1")
	f.tryJoin(401, remoteBus, rpc.JoinRequest{Proof: f.token("root", "beta"), Host: "h1", Secret: good.Secret})
	f.tryJoin(400, remoteBus, rpc.JoinRequest{Proof: good.Proof, Host: "h1", Secret: "short"})
	f.tryJoin(409, "nats://127.0.0.1:4222", good)
	f.now = f.now.Add(time.Minute)
	f.tryJoin(401, remoteBus, good)
	f.equal("hosts", must(f.JoinedHosts(t.Context())), "[]")
}

func TestACertificateIsGoodForItsNamesUnderItsOwnCA(t *testing.T) {
	f := newFixture(t)
	issued := must(f.IssueCertificates([]string{"api.example.org", "192.0.2.9"}))
	valid := func(under *Service, name string, at time.Time) bool {
		roots := must(under.IssueCertificates(nil)).ClientTLS().RootCAs
		_, err := must(x509.ParseCertificate(issued.Chain.Certificate[0])).Verify(x509.VerifyOptions{Roots: roots, DNSName: name, CurrentTime: at})
		return err == nil
	}
	restarted, now := must(Open(t.Context(), f.store, f.Options)), time.Now()
	for name, want := range map[string]string{"api.example.org": "true", "192.0.2.9": "true", rpc.ServerName: "true", "192.0.2.8": "false"} {
		f.equal("valid for "+name, valid(restarted, name, now), want)
	}
	f.equal("valid on a host whose clock is a day behind", valid(restarted, rpc.ServerName, now.Add(-24*time.Hour)), "true")
	f.equal("valid under another deployment's CA", valid(newFixture(t).Service, rpc.ServerName, now), "false")
}

func TestAnOperatorsChainEndsWithItsCA(t *testing.T) {
	f := newFixture(t)
	issued, dir := must(f.IssueCertificates(nil)), t.TempDir()
	chain, key, err := issued.PEM()
	_, otherKey, otherErr := must(f.IssueCertificates(nil)).PEM()
	f.check(errors.Join(err, otherErr))
	file := func(name string, content []byte) string {
		f.check(os.WriteFile(filepath.Join(dir, name), content, 0o600))
		return filepath.Join(dir, name)
	}
	chainFile, keyFile := file("chain", chain), file("key", key)
	for _, caFile := range []string{"", file("ca", issued.CAPEM())} {
		loaded := must(LoadCertificates(chainFile, keyFile, caFile))
		f.equal("the chain's length, and whether the CA is right", []any{len(loaded.Chain.Certificate), loaded.CA.Equal(issued.CA)}, "[2 true]")
	}
	for _, files := range [][2]string{{file("other", otherKey), ""}, {keyFile, file("empty", nil)}} {
		if _, err := LoadCertificates(chainFile, files[0], files[1]); err == nil {
			t.Errorf("the key and CA %q were accepted", files)
		}
	}
}
