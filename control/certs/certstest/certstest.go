// Package certstest issues certificates for tests.
package certstest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"time"

	"software.sslmate.com/src/go-pkcs12"
)

// Issued is a certificate with its key. Each can issue others.
type Issued struct {
	*x509.Certificate
	Key    crypto.Signer
	Issuer *Issued
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Issue returns a certificate that lasts a day, unless an edit changes that or its key. A nil issuer makes a root.
func Issue(issuer *Issued, name string, edits ...func(*Issued)) *Issued {
	c := &Issued{Issuer: issuer, Key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), Certificate: &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
	}}
	for _, edit := range edits {
		edit(c)
	}
	if issuer == nil {
		issuer = c
	}
	c.Certificate = must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, c.Certificate, issuer.Certificate, c.Key.Public(), issuer.Key))))
	return c
}

// PEM is the certificate alone.
func (c *Issued) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})
}

// KeyPEM is the key alone.
func (c *Issued) KeyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(c.Key))})
}

// Bundle is PKCS#12, with the whole chain.
func (c *Issued) Bundle(password string) []byte {
	var chain []*x509.Certificate
	for issuer := c.Issuer; issuer != nil; issuer = issuer.Issuer {
		chain = append(chain, issuer.Certificate)
	}
	return must(pkcs12.Modern2023.Encode(c.Key, c.Certificate, chain, password))
}

// CRL is an empty revocation list, as PEM.
func (c *Issued) CRL(expires time.Time) []byte {
	list := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: expires.Add(-48 * time.Hour), NextUpdate: expires}
	return pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: must(x509.CreateRevocationList(rand.Reader, list, c.Certificate, c.Key))})
}
