package cni

import (
	"os"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	"golang.org/x/text/encoding/unicode"
)

const cleanCredential = `clouds:
  neutrino:
    auth_type: v3applicationcredential
    identity_api_version: 3
    auth:
      auth_url: https://192.0.2.1:9696/identity/v3
      application_credential_id: 0123
      application_credential_secret: hush
`

func saved(t *testing.T, text string) string {
	t.Helper()
	path := t.TempDir() + "/clouds.yaml"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestACredentialReadsAlikeHoweverItWasSaved(t *testing.T) {
	windows := strings.ReplaceAll(cleanCredential, "\n", "\r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		cleanCredential, "\ufeff" + windows, wide, strings.TrimSpace(cleanCredential), cleanCredential + "\n\n", strings.Replace(cleanCredential, "hush", `"hush "`, 1),
	} {
		if c, err := readCredential(saved(t, text)); err != nil || c.Auth.ID != "0123" || c.Auth.Secret != "hush" {
			t.Errorf("%q gave %+v and %v", text, c, err)
		}
	}
}

func TestABadCredentialIsExplainedWithoutItsSecret(t *testing.T) {
	for _, c := range []struct{ old, with, words string }{
		{cleanCredential, "", "exactly one entry"},
		{cleanCredential, "hush", "line 1"},
		{"clouds:\n", "clouds:\n  other: {}\n", "exactly one entry"},
		{"application_credential_secret", "username: me\n      password", "has a password"},
		{"secret: hush", "secret:hush: x", "line 8"},
		{"    auth:", "\tauth:", "indent with spaces"},
		{"0123", "", "needs auth_url"},
		{"https:", "http:", "only on loopback"},
		{"v3applicationcredential", "token", "auth_type"},
		{"    auth:", "    cacert: ca.pem\n    auth:", "copy the server's ca.pem"},
		{"    auth:", "    cacert: clouds.yaml\n    auth:", "holds no certificate"},
	} {
		_, err := readCredential(saved(t, strings.Replace(cleanCredential, c.old, c.with, 1)))
		if wantFailure(t, err, types.ErrInvalidNetworkConfig, c.words); err != nil && strings.Contains(err.Error(), "hush") {
			t.Errorf("the secret is in: %v", err)
		}
	}
	path := saved(t, cleanCredential)
	if err := os.Chmod(path, 0o640); err != nil {
		t.Fatal(err)
	}
	_, err := readCredential(path)
	wantFailure(t, err, types.ErrInvalidNetworkConfig, "chmod 600")
}
