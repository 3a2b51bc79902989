// Package certs reads what tenants give their load balancers for TLS, refuses what a proxy could not
// load or no peer would accept, and writes the rest as plain PEM. No error quotes its input,
// and no input of a secret's size takes long to read.
package certs

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Material is what a proxy loads from one file.
type Material struct {
	PEM []byte
	// Expires is when the first of its parts does. It is zero if none does.
	Expires time.Time
	// KeyType is empty unless it is a key pair.
	KeyType KeyType
}

func (m *Material) add(kind string, der []byte, expires time.Time) {
	m.PEM = append(m.PEM, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})...)
	if !expires.IsZero() && (m.Expires.IsZero() || expires.Before(m.Expires)) {
		m.Expires = expires
	}
}

const (
	certificateBlock = "CERTIFICATE"
	keyBlock         = "PRIVATE KEY"

	maxRSABits = 8192
)

func pemBlocks(text []byte) (blocks []*pem.Block) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	return blocks
}

// encodedAs returns the PEM blocks of one kind. What is not PEM is taken for DER.
func encodedAs(kind string, text []byte) [][]byte {
	if blocks := pemBlocks(text); blocks != nil {
		return ofKind(kind, blocks)
	}
	return [][]byte{text}
}

func ofKind(kind string, blocks []*pem.Block) (ders [][]byte) {
	for _, block := range blocks {
		if block.Type == kind {
			ders = append(ders, block.Bytes)
		}
	}
	return ders
}

func parseCertificates(ders [][]byte) ([]*x509.Certificate, error) {
	parsed, err := x509.ParseCertificates(slices.Concat(ders...))
	if err != nil || len(parsed) == 0 {
		return nil, errors.New("it holds no certificate, or a damaged one: store X.509 certificates as PEM")
	}
	return parsed, nil
}

// Authorities reads the certificates that a peer's must be signed by.
func Authorities(text []byte, now time.Time) (m Material, err error) {
	authorities, err := parseCertificates(encodedAs(certificateBlock, text))
	if err != nil {
		return m, err
	}
	for i, authority := range authorities {
		if err := checkCertificate(authority, isSelfSigned(authority), now); err != nil {
			return m, fmt.Errorf("certificate %d of %d %w", i+1, len(authorities), err)
		}
		m.add(certificateBlock, authority.Raw, authority.NotAfter)
	}
	return m, nil
}

func isSelfSigned(c *x509.Certificate) bool { return bytes.Equal(c.RawIssuer, c.RawSubject) }

var strongSignatures = []x509.SignatureAlgorithm{
	x509.SHA256WithRSA, x509.SHA384WithRSA, x509.SHA512WithRSA, x509.SHA256WithRSAPSS, x509.SHA384WithRSAPSS, x509.SHA512WithRSAPSS,
	x509.ECDSAWithSHA256, x509.ECDSAWithSHA384, x509.ECDSAWithSHA512,
}

// checkCertificate follows OpenSSL's security level 2, which is Debian's. Nothing checks a root's own signature.
func checkCertificate(c *x509.Certificate, isRoot bool, now time.Time) error {
	switch {
	case now.After(c.NotAfter):
		return fmt.Errorf("expired at %s: renew it", c.NotAfter.UTC().Format(time.RFC3339))
	case now.Before(c.NotBefore):
		return fmt.Errorf("is not valid before %s: attach it then", c.NotBefore.UTC().Format(time.RFC3339))
	case !isStrong(c.PublicKey):
		return errors.New("has a weak or unusual key: use RSA of 2048 to 8192 bits, or ECDSA on P-256, P-384 or P-521")
	case !isRoot && !slices.Contains(strongSignatures, c.SignatureAlgorithm):
		return errors.New("has a weak or unusual signature, such as one with SHA-1: have it signed with SHA-256, SHA-384 or SHA-512")
	}
	return nil
}

func isStrong(key crypto.PublicKey) bool {
	switch key := key.(type) {
	case *rsa.PublicKey:
		return key.N.BitLen() >= 2048 && key.N.BitLen() <= maxRSABits
	case *ecdsa.PublicKey:
		return key.Params().BitSize >= 256
	}
	return false
}
