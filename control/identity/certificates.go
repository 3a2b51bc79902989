package identity

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"neutrino/control/rpc"
)

const (
	authorityLifetime = 30 * 365 * 24 * time.Hour
	// Certificates are dated back, for hosts whose clocks are behind.
	clockSlack = 48 * time.Hour
)

// Certificates are what a server shows over TLS, and what others check it against.
type Certificates struct {
	// Chain ends with CA, since a joining host knows only its fingerprint.
	Chain tls.Certificate
	CA    *x509.Certificate
	// ServerName is the name for hosts to expect, or empty for the one that they dial.
	ServerName string
}

// ServerTLS configures a listener.
func (c Certificates) ServerTLS() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{c.Chain}}
}

// ClientTLS configures a connection to the deployment's own servers or bus.
func (c Certificates) ClientTLS() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(c.CA)
	return &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, ServerName: c.ServerName}
}

// CAPEM is the CA as clients read it from a file.
func (c Certificates) CAPEM() []byte { return certificatePEM(c.CA.Raw) }

// PEM returns the chain and its key as a server reads them from files.
func (c Certificates) PEM() (chain, key []byte, err error) {
	for _, der := range c.Chain.Certificate {
		chain = append(chain, certificatePEM(der)...)
	}
	der, err := x509.MarshalPKCS8PrivateKey(c.Chain.PrivateKey)
	return chain, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// LoadCertificates reads the operator's PEM files. With no caFile, the CA is the last
// certificate of the chain.
func LoadCertificates(chainFile, keyFile, caFile string) (Certificates, error) {
	chain, err := tls.LoadX509KeyPair(chainFile, keyFile)
	if err != nil {
		return Certificates{}, fmt.Errorf("load --tls-cert %q with --tls-key %q: %w", chainFile, keyFile, err)
	}
	if caFile != "" {
		text, err := os.ReadFile(caFile)
		if err != nil {
			return Certificates{}, fmt.Errorf("read --tls-ca: %w", err)
		}
		block, _ := pem.Decode(text)
		if block == nil {
			return Certificates{}, fmt.Errorf("--tls-ca %q holds no PEM certificate", caFile)
		}
		isCA := func(der []byte) bool { return slices.Equal(der, block.Bytes) }
		chain.Certificate = append(slices.DeleteFunc(chain.Certificate, isCA), block.Bytes)
	}
	parsed, err := x509.ParseCertificates(slices.Concat(chain.Certificate...))
	if err != nil {
		return Certificates{}, fmt.Errorf("read the certificates of --tls-cert and --tls-ca: %w", err)
	}
	certificates := Certificates{Chain: chain, CA: parsed[len(parsed)-1]}
	options := x509.VerifyOptions{Roots: certificates.ClientTLS().RootCAs, Intermediates: x509.NewCertPool()}
	for _, certificate := range parsed[1:] {
		options.Intermediates.AddCert(certificate)
	}
	if _, err := parsed[0].Verify(options); err != nil {
		return Certificates{}, fmt.Errorf("--tls-cert %q is not valid under the CA %q: %w", chainFile, certificates.CA.Subject, err)
	}
	return certificates, nil
}

// authority is the deployment's own CA, in DER.
type authority struct {
	Certificate []byte `json:"certificate"`
	Key         []byte `json:"key"`
}

func newAuthority() (made authority, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return made, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Neutrino CA " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-clockSlack), NotAfter: time.Now().Add(authorityLifetime),
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	if made.Certificate, err = x509.CreateCertificate(rand.Reader, template, template, key.Public(), key); err != nil {
		return made, err
	}
	made.Key, err = x509.MarshalECPrivateKey(key)
	return made, err
}

// issue signs a new key for these host names and addresses, and for rpc.ServerName.
func (a authority) issue(names []string) (Certificates, error) {
	ca, err := x509.ParseCertificate(a.Certificate)
	if err != nil {
		return Certificates{}, err
	}
	caKey, err := x509.ParseECPrivateKey(a.Key)
	if err != nil {
		return Certificates{}, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Certificates{}, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: rpc.ServerName},
		NotBefore: ca.NotBefore, NotAfter: ca.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature,
		// The nodes of a NATS cluster are each other's clients.
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{rpc.ServerName},
	}
	for _, name := range names {
		if address := net.ParseIP(name); address != nil {
			template.IPAddresses = append(template.IPAddresses, address)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	leaf, err := x509.CreateCertificate(rand.Reader, template, ca, key.Public(), caKey)
	if err != nil {
		return Certificates{}, err
	}
	return Certificates{tls.Certificate{Certificate: [][]byte{leaf, ca.Raw}, PrivateKey: key}, ca, rpc.ServerName}, nil
}
