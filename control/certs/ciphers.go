package certs

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Versions are those of TLS that a proxy can be asked for, oldest first.
var Versions = []string{"TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"}

// DefaultCiphers are Octavia's, and two for ECDSA certificates, which would otherwise work only with TLS 1.3.
const DefaultCiphers = "TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256:TLS_AES_128_GCM_SHA256:" +
	"ECDHE-ECDSA-AES256-GCM-SHA384:ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-RSA-AES256-GCM-SHA384:ECDHE-RSA-AES128-GCM-SHA256:" +
	"DHE-RSA-AES256-GCM-SHA384:DHE-RSA-AES128-GCM-SHA256:DHE-RSA-AES256-SHA256:DHE-RSA-AES128-SHA256:" +
	"ECDHE-RSA-AES256-SHA384:ECDHE-RSA-AES128-SHA256"

// cipherFamilies have OpenSSL's names, with the versions that they work in.
var cipherFamilies = []struct{ versions, names []string }{
	{Versions[3:], strings.Fields(`TLS_AES_256_GCM_SHA384 TLS_CHACHA20_POLY1305_SHA256 TLS_AES_128_GCM_SHA256 TLS_AES_128_CCM_SHA256`)},
	{Versions[2:3], strings.Fields(`
		ECDHE-ECDSA-AES256-GCM-SHA384 ECDHE-ECDSA-AES128-GCM-SHA256 ECDHE-ECDSA-CHACHA20-POLY1305 ECDHE-ECDSA-AES256-SHA384 ECDHE-ECDSA-AES128-SHA256
		ECDHE-ECDSA-AES256-CCM ECDHE-ECDSA-AES128-CCM
		ECDHE-RSA-AES256-GCM-SHA384 ECDHE-RSA-AES128-GCM-SHA256 ECDHE-RSA-CHACHA20-POLY1305 ECDHE-RSA-AES256-SHA384 ECDHE-RSA-AES128-SHA256
		DHE-RSA-AES256-GCM-SHA384 DHE-RSA-AES128-GCM-SHA256 DHE-RSA-CHACHA20-POLY1305 DHE-RSA-AES256-SHA256 DHE-RSA-AES128-SHA256
		AES256-GCM-SHA384 AES128-GCM-SHA256 AES256-SHA256 AES128-SHA256`)},
	{Versions[:3], strings.Fields(`
		ECDHE-ECDSA-AES256-SHA ECDHE-ECDSA-AES128-SHA ECDHE-RSA-AES256-SHA ECDHE-RSA-AES128-SHA DHE-RSA-AES256-SHA DHE-RSA-AES128-SHA
		AES256-SHA AES128-SHA`)},
}

// CheckHandshake refuses ciphers and versions with which no connection could be made. The versions must be sorted, and among Versions.
func CheckHandshake(ciphers, versions []string) error {
	if first := slices.Index(Versions, versions[0]); !slices.Equal(versions, Versions[first:first+len(versions)]) {
		return errors.New("tls_versions has a gap: name every version from the oldest to the newest")
	}
	var sure []string
	for _, name := range ciphers {
		if versionsOf(name) == nil {
			return fmt.Errorf("tls_ciphers has %.80q, which is not a cipher that is offered: join OpenSSL's names of AES or ChaCha20 suites, "+
				"such as ECDHE-RSA-AES128-GCM-SHA256, with colons, and use no keyword such as HIGH", name)
		} else if !isDHE(name) {
			sure = append(sure, versionsOf(name)...)
		}
	}
	// Some builds of OpenSSL lack DHE, and none loads a list for the older versions of which it knows no name.
	if slices.ContainsFunc(ciphers, isDHE) && !slices.Contains(sure, "TLSv1.2") {
		return errors.New("tls_ciphers has only DHE ciphers for TLS 1.2 and earlier, which a host may lack: add an ECDHE one")
	}
	if !slices.ContainsFunc(versions, func(version string) bool { return slices.Contains(sure, version) }) {
		return fmt.Errorf("none of tls_ciphers works with %s: add one that does, or change tls_versions", strings.Join(versions, " or "))
	}
	return nil
}

// KeyType is RSA or ECDSA.
type KeyType string

// CanServe reports whether a server with such a key can make any connection, with settings that CheckHandshake accepts.
// Before TLS 1.3, each cipher is for one type of key.
func (k KeyType) CanServe(ciphers, versions []string) bool {
	return slices.Contains(versions, "TLSv1.3") || slices.ContainsFunc(ciphers, func(name string) bool {
		inUse := slices.ContainsFunc(versionsOf(name), func(version string) bool { return slices.Contains(versions, version) })
		return inUse && !isDHE(name) && strings.Contains(name, "-ECDSA-") == (k == "ECDSA")
	})
}

func isDHE(cipher string) bool { return strings.HasPrefix(cipher, "DHE-") }

func versionsOf(cipher string) []string {
	for _, family := range cipherFamilies {
		if slices.Contains(family.names, cipher) {
			return family.versions
		}
	}
	return nil
}
