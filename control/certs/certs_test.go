package certs

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"neutrino/control/certs/certstest"
)

// openssl runs in a folder with these files.
func openssl(t *testing.T, files map[string][]byte, arguments string) []byte {
	t.Helper()
	command := exec.CommandContext(t.Context(), "openssl", strings.Fields(arguments)...)
	command.Dir, command.Stderr = t.TempDir(), t.Output()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(command.Dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	output, err := command.Output()
	if err != nil {
		t.Fatalf("openssl %s: %v", arguments, err)
	}
	return output
}

func refuses(t *testing.T, err error, saying string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), saying) {
		t.Errorf("got the error %v, want one with %q", err, saying)
	}
}

func withRSA(bits int) func(*certstest.Issued) {
	return func(c *certstest.Issued) { c.Key, _ = rsa.GenerateKey(rand.Reader, bits) }
}

func withSHA1(c *certstest.Issued) { c.SignatureAlgorithm = x509.ECDSAWithSHA1 }

func lasting(from, until time.Duration) func(*certstest.Issued) {
	return func(c *certstest.Issued) { c.NotBefore, c.NotAfter = time.Now().Add(from), time.Now().Add(until) }
}

func TestEveryFormOfAKeyPairGivesTheSamePEM(t *testing.T) {
	root := certstest.Issue(nil, "root", withSHA1, lasting(-time.Hour, time.Hour))
	for _, leaf := range []*certstest.Issued{certstest.Issue(root, "ec"), certstest.Issue(root, "rsa", withRSA(2048))} {
		files := map[string][]byte{"key": leaf.KeyPEM(), "crt": leaf.PEM(), "ca": root.PEM()}
		const export = "pkcs12 -export -inkey key -in crt -certfile ca -passout pass:"
		for name, text := range map[string][]byte{
			"OpenSSL 3":       openssl(t, files, export),
			"OpenSSL 1.1":     openssl(t, files, export+" -legacy"),
			"unencrypted":     openssl(t, files, export+" -keypbe NONE -certpbe NONE"),
			"PEM in disorder": slices.Concat(root.PEM(), leaf.KeyPEM(), leaf.PEM()),
			"an old PEM key":  slices.Concat(leaf.PEM(), root.PEM(), openssl(t, files, "pkey -in key -traditional")),
		} {
			got, err := KeyPair(text, time.Now())
			if err != nil || !bytes.Equal(got.PEM, slices.Concat(leaf.PEM(), root.PEM(), leaf.KeyPEM())) || !got.Expires.Equal(root.NotAfter) {
				t.Errorf("%s, %s: %v, until %v:\n%s", leaf.Subject, name, err, got.Expires, got.PEM)
			}
		}
	}
}

func TestBadKeyPairsAreRefused(t *testing.T) {
	root := certstest.Issue(nil, "root")
	leaf := certstest.Issue(root, "leaf")
	files := map[string][]byte{"key": leaf.KeyPEM()}
	for _, bad := range []struct {
		says string
		text []byte
	}{
		{"not a PKCS#12 bundle", []byte("hello")},
		{"not a PKCS#12 bundle", leaf.Bundle("")[:500]},
		{"has a password", leaf.Bundle("secret")},
		{"has a password", append(leaf.PEM(), openssl(t, files, "pkey -in key -aes128 -passout pass:secret")...)},
		{"has a password", append(leaf.PEM(), openssl(t, files, "pkey -in key -aes128 -passout pass:secret -traditional")...)},
		{"0 private keys", leaf.PEM()},
		{"no certificate", leaf.KeyPEM()},
		{"does not match", append(leaf.PEM(), root.KeyPEM()...)},
		{"its certificate expired", certstest.Issue(root, "x", lasting(-time.Hour, -time.Minute)).Bundle("")},
		{"not valid before", certstest.Issue(root, "x", lasting(time.Minute, time.Hour)).Bundle("")},
		{"weak or unusual key", certstest.Issue(root, "x", withRSA(1024)).Bundle("")},
		{"SHA-1", certstest.Issue(root, "x", withSHA1).Bundle("")},
		{"1 of its chain has a weak", certstest.Issue(certstest.Issue(root, "middle", withSHA1), "x").Bundle("")},
	} {
		_, err := KeyPair(bad.text, time.Now())
		refuses(t, err, bad.says)
	}
}

func TestAuthoritiesAndTheirLists(t *testing.T) {
	ca, other, now := certstest.Issue(nil, "ca"), certstest.Issue(nil, "other"), time.Now()
	for _, text := range [][]byte{ca.Raw, slices.Concat([]byte("a remark\n"), ca.KeyPEM(), ca.PEM())} {
		if got, err := Authorities(text, now); err != nil || !bytes.Equal(got.PEM, ca.PEM()) {
			t.Errorf("%v:\n%s", err, got.PEM)
		}
	}
	_, err := Authorities(ca.Bundle(""), now)
	refuses(t, err, "no certificate")
	_, err = Authorities(append(ca.PEM(), other.PEM()...), now.Add(48*time.Hour))
	refuses(t, err, "1 of 2 expired")

	unnumbered := openssl(t, map[string][]byte{
		"key": ca.KeyPEM(), "crt": ca.PEM(), "index": nil, "conf": []byte("[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256\n"),
	}, "ca -gencrl -config conf -keyfile key -cert crt -crldays 1")
	for _, list := range [][]byte{ca.CRL(now.Add(time.Hour)), unnumbered} {
		if got, err := Revocations(list, ca.PEM(), time.Now()); err != nil || !bytes.Equal(got.PEM, list) || got.Expires.IsZero() {
			t.Errorf("%v, until %v:\n%s", err, got.Expires, got.PEM)
		}
	}
	for says, list := range map[string][]byte{
		"expired": ca.CRL(now.Add(-time.Hour)), "not valid before": ca.CRL(now.Add(72 * time.Hour)),
		"that the CA has signed": other.CRL(now.Add(time.Hour)), "damaged": []byte("hello"),
		"too many": bytes.Repeat(other.CRL(now.Add(time.Hour)), maxSignatureChecks+1),
	} {
		_, err := Revocations(list, ca.PEM(), now)
		refuses(t, err, says)
	}
}

func TestHandshakes(t *testing.T) {
	const modern = "TLSv1.2 TLSv1.3"
	for _, c := range []struct{ ciphers, versions, says string }{
		{DefaultCiphers, modern, ""},
		{"AES128-SHA", "TLSv1", ""},
		{"AES128-SHA", "TLSv1 TLSv1.2", "gap"},
		{DefaultCiphers, "TLSv1 TLSv1.1", "none of"},
		{"AES128-SHA", "TLSv1.3", "none of"},
		{"HIGH", modern, "not a cipher"},
		{"AES128-SHA:", modern, "not a cipher"},
		{"TLS_AES_128_GCM_SHA256:DHE-RSA-AES128-SHA", modern, "only DHE"},
	} {
		if err := CheckHandshake(strings.Split(c.ciphers, ":"), strings.Fields(c.versions)); err != nil && c.says == "" {
			t.Errorf("%s: %v", c.ciphers, err)
		} else if c.says != "" {
			refuses(t, err, c.says)
		}
	}
}

func TestOpenSSLHasEveryCipherAtSecurityLevelTwo(t *testing.T) {
	known := string(openssl(t, nil, fmt.Sprintf("ciphers -s -ciphersuites %s ALL:@SECLEVEL=2", strings.Join(cipherFamilies[0].names, ":"))))
	for _, family := range cipherFamilies {
		for _, name := range family.names {
			if !isDHE(name) && !slices.Contains(strings.Split(strings.TrimSpace(known), ":"), name) {
				t.Errorf("OpenSSL lacks %s", name)
			}
		}
	}
}
