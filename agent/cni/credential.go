package cni

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"io"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// credential is an entry of a clouds.yaml. gophercloud's own reader would mix in the runtime's OS_* variables, and take a password.
type credential struct {
	Auth struct {
		URL      string `yaml:"auth_url"`
		ID       string `yaml:"application_credential_id"`
		Secret   string `yaml:"application_credential_secret"`
		Password string `yaml:"password"`
	} `yaml:"auth"`
	AuthType   string `yaml:"auth_type"`
	CACert     string `yaml:"cacert"`
	Region     string `yaml:"region_name"`
	Interface  string `yaml:"interface"`
	APIVersion string `yaml:"identity_api_version"`
	// roots is nil for the system's.
	roots *x509.CertPool
}

func readCredential(path string) (c credential, err error) {
	if !filepath.IsAbs(path) {
		return c, badConfig("credential is %q: give the absolute path of a clouds.yaml that has an application credential", path)
	}
	info, err := os.Stat(path)
	if err != nil {
		return c, badConfig("read the credential: %w", err)
	}
	if !info.Mode().IsRegular() {
		return c, badConfig("the credential %s is not a file: name a clouds.yaml", path)
	} else if info.Mode().Perm()&0o077 != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return c, badConfig("others than root can use the credential %[1]s: run `chown root %[1]s; chmod 600 %[1]s`", path)
	}
	text, err := readText(path)
	if err == nil {
		c, err = parseCredential(text)
	}
	if err == nil && c.CACert != "" {
		c.roots, err = readRoots(c.CACert, filepath.Dir(path))
	}
	if err != nil {
		return c, badConfig("the credential %s: %w", path, err)
	}
	return c, nil
}

// readText undoes what Windows editors do: a byte-order mark, and UTF-16.
func readText(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	return text, err
}

func parseCredential(text []byte) (c credential, err error) {
	var file struct{ Clouds map[string]credential }
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	err = decoder.Decode(&file)
	entries := slices.Collect(maps.Values(file.Clouds))
	switch {
	case slices.ContainsFunc(entries, func(c credential) bool { return c.Auth.Password != "" }):
		return c, errors.New("it has a password, which no host should hold: use `openstack application credential create`")
	case err != nil && !errors.Is(err, io.EOF):
		// The parser's own words may quote the secret, and runtimes log errors.
		place := cmp.Or(regexp.MustCompile(`line \d+`).FindString(err.Error()), "its text")
		return c, errors.New(place + " is not understood: indent with spaces, and give a cloud only auth_type, cacert, region_name, interface, " +
			"identity_api_version and an auth with auth_url, application_credential_id and application_credential_secret")
	case len(entries) != 1:
		return c, errors.New("it must have exactly one entry under clouds")
	}
	c = entries[0]
	for _, value := range []*string{&c.Auth.URL, &c.Auth.ID, &c.Auth.Secret} {
		if *value = strings.TrimSpace(*value); *value == "" {
			return c, errors.New("its auth needs auth_url, application_credential_id and application_credential_secret")
		}
	}
	switch {
	case c.AuthType != "" && c.AuthType != "v3applicationcredential":
		return c, errors.New("auth_type must be v3applicationcredential")
	case c.APIVersion != "" && c.APIVersion != "3":
		return c, errors.New("identity_api_version must be 3")
	case !isConfidential(c.Auth.URL):
		return c, errors.New("auth_url must be like https://SERVER:9696/identity/v3, and may be http only on loopback")
	}
	return c, nil
}

func isConfidential(text string) bool {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Host == "" {
		return false
	}
	address, _ := netip.ParseAddr(parsed.Hostname())
	return parsed.Scheme == "https" || parsed.Scheme == "http" && (address.IsLoopback() || parsed.Hostname() == "localhost")
}

func readRoots(path, folder string) (*x509.CertPool, error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(folder, path)
	}
	text, err := readText(path)
	if err != nil {
		return nil, badConfig("cacert (copy the server's ca.pem there): %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return nil, badConfig("cacert %s holds no certificate: copy the server's ca.pem there", path)
	}
	return roots, nil
}
