package certs

import (
	"crypto/ed25519"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"

	"software.sslmate.com/src/go-pkcs12"
)

// A bundle (RFC 7292) is opened here, because go-pkcs12 does all the work that one asks for: it runs any number
// of iterations, also those that only decryption reveals, and parses a key of any size.

const exportAgain = "run openssl pkcs12 -export with an empty export password and its default number of iterations"

var (
	errNotBundle  = errors.New("it is not a PKCS#12 bundle with a certificate and one valid RSA or ECDSA key: " + exportAgain)
	errPassword   = errors.New("the PKCS#12 bundle is damaged or has a password, and must have none: " + exportAgain)
	errIterations = fmt.Errorf("the PKCS#12 bundle asks for more than the limit of %d iterations in all: %s", maxIterations, exportAgain)
)

var (
	oidData          = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 7, 1}
	oidEncryptedData = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 7, 6}
	oidKeyBag        = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 10, 1, 1}
	oidShroudedBag   = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 10, 1, 2}
	oidSHA1          = asn1.ObjectIdentifier{1, 3, 14, 3, 2, 26}
	oidCertBag       = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 10, 1, 3}
)

// typed is a ContentInfo, a SafeBag or a CertBag. Value.Bytes is the DER of what it holds.
type typed struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue `asn1:"tag:0,explicit"`
}

type pfx struct {
	Version  int
	AuthSafe typed
	MAC      macData `asn1:"optional"`
}

func decode[T any](der []byte) (value T, err error) {
	if rest, err := asn1.Unmarshal(der, &value); err != nil || len(rest) > 0 {
		return value, errNotBundle
	}
	return value, nil
}

// bundle gathers the keys and certificates of one.
type bundle struct {
	decrypter
	blocks []*pem.Block
}

func openPKCS12(der []byte) ([]*pem.Block, error) {
	outer, err := decode[pfx](der)
	if err != nil || outer.Version != 3 || !outer.AuthSafe.Type.Equal(oidData) {
		return nil, errNotBundle
	}
	content, err := decode[[]byte](outer.AuthSafe.Value.Bytes)
	if err != nil {
		return nil, err
	}
	var b bundle
	if err := b.checkMAC(outer.MAC, content); err != nil {
		return nil, err
	}
	safes, err := decode[[]typed](content)
	for i := 0; err == nil && i < len(safes); i++ {
		err = b.addSafe(safes[i])
	}
	return b.blocks, err
}

func (b *bundle) addSafe(safe typed) error {
	content, err := decode[[]byte](safe.Value.Bytes)
	if safe.Type.Equal(oidEncryptedData) {
		var data struct {
			Version int
			Info    struct {
				Type       asn1.ObjectIdentifier
				Algorithm  pkix.AlgorithmIdentifier
				Ciphertext []byte `asn1:"tag:0"`
			}
		}
		if _, err := asn1.Unmarshal(safe.Value.Bytes, &data); err != nil {
			return errNotBundle
		} else if isRC2(data.Info.Algorithm) {
			return b.addRC2Safe(safe, data.Info.Algorithm)
		}
		content, err = b.decrypt(data.Info.Algorithm, data.Info.Ciphertext)
	}
	if err != nil {
		return err
	}
	bags, err := decode[[]typed](content)
	for i := 0; err == nil && i < len(bags); i++ {
		err = b.addBag(bags[i])
	}
	return err
}

func (b *bundle) addBag(bag typed) error {
	switch {
	case bag.Type.Equal(oidKeyBag):
		b.add(keyBlock, bag.Value.Bytes)
	case bag.Type.Equal(oidShroudedBag):
		key, err := decode[algorithmAndBytes](bag.Value.Bytes)
		if err != nil {
			return err
		}
		der, err := b.decrypt(key.Algorithm, key.Bytes)
		b.add(keyBlock, der)
		return err
	case bag.Type.Equal(oidCertBag):
		certificate, err := decode[typed](bag.Value.Bytes)
		if err != nil {
			return err
		}
		der, err := decode[[]byte](certificate.Value.Bytes)
		b.add(certificateBlock, der)
		return err
	}
	return nil
}

func (b *bundle) add(kind string, der []byte) {
	b.blocks = append(b.blocks, &pem.Block{Type: kind, Bytes: der})
}

// addRC2Safe takes OpenSSL 1.1's certificates from go-pkcs12, since Go has no RC2. The safe follows a
// dummy key, so the library refuses a key inside it as a second one, before any work on it.
func (b *bundle) addRC2Safe(safe typed, algorithm pkix.AlgorithmIdentifier) error {
	parameters, err := decode[pbeParameters](algorithm.Parameters.FullBytes)
	if err != nil {
		return err
	} else if err := b.spend(parameters.Iterations); err != nil {
		return err
	}
	dummy, _ := x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))) // it never fails
	safes := []typed{asData([]typed{wrap(oidKeyBag, dummy)}), safe}
	_, first, others, err := pkcs12.DecodeChain(encode(pfx{3, asData(safes), b.newMAC(encode(safes))}), "")
	if err != nil {
		return errNotBundle
	}
	for _, c := range append([]*x509.Certificate{first}, others...) {
		b.add(certificateBlock, c.Raw)
	}
	return nil
}

// encode gives nothing for what cannot be encoded, which its reader then refuses.
func encode(value any) []byte {
	der, _ := asn1.Marshal(value)
	return der
}

func wrap(kind asn1.ObjectIdentifier, der []byte) typed {
	return typed{kind, asn1.RawValue{Class: asn1.ClassContextSpecific, IsCompound: true, Bytes: der}}
}

func asData(items []typed) typed { return wrap(oidData, encode(encode(items))) }
