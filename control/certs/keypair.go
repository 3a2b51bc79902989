package certs

import (
	"crypto"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"
)

// KeyPair reads a certificate, its chain and its key, from a PKCS#12 bundle without a password or from PEM.
func KeyPair(text []byte, now time.Time) (m Material, err error) {
	blocks := pemBlocks(text)
	if blocks == nil {
		if blocks, err = openPKCS12(text); err != nil {
			return m, err
		}
	}
	key, err := parseKey(blocks)
	if err != nil {
		return m, err
	}
	chain, err := parseCertificates(ofKind(certificateBlock, blocks))
	if err != nil {
		return m, err
	}
	at := slices.IndexFunc(chain, func(c *x509.Certificate) bool { return isKeyOf(key, c) })
	if at < 0 {
		return m, errors.New("its private key does not match its certificate: store the key that the certificate was issued for")
	}
	for i, c := range slices.Concat(chain[at:at+1], chain[:at], chain[at+1:]) {
		if err := checkCertificate(c, i > 0 && isSelfSigned(c), now); err != nil && i == 0 {
			return m, fmt.Errorf("its certificate %w", err)
		} else if err != nil {
			return m, fmt.Errorf("certificate %d of its chain %w", i, err)
		}
		m.add(certificateBlock, c.Raw, c.NotAfter)
	}
	m.KeyType = KeyType(chain[at].PublicKeyAlgorithm.String())
	der, err := x509.MarshalPKCS8PrivateKey(key)
	m.add(keyBlock, der, time.Time{})
	return m, err
}

func isKeyOf(key any, c *x509.Certificate) bool {
	signer, canSign := key.(crypto.Signer)
	public, canCompare := c.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	return canSign && canCompare && public.Equal(signer.Public())
}

func parseKey(blocks []*pem.Block) (key any, err error) {
	keys := slices.DeleteFunc(slices.Clone(blocks), func(block *pem.Block) bool { return !strings.HasSuffix(block.Type, keyBlock) })
	if len(keys) != 1 {
		return nil, fmt.Errorf("it holds %d private keys: store one with its certificate, as a PKCS#12 bundle or as PEM", len(keys))
	}
	switch block := keys[0]; {
	case block.Type == "ENCRYPTED PRIVATE KEY" || block.Headers["DEK-Info"] != "":
		return nil, errors.New("its private key has a password, and must have none: remove it with openssl pkey")
	case isHugeRSA(block.Bytes):
		return nil, fmt.Errorf("its private key has more than %d bits: use a smaller one", maxRSABits)
	case block.Type == "RSA PRIVATE KEY":
		key, err = x509.ParsePKCS1PrivateKey(block.Bytes)
	case block.Type == "EC PRIVATE KEY":
		key, err = x509.ParseECPrivateKey(block.Bytes)
	default:
		key, err = x509.ParsePKCS8PrivateKey(block.Bytes)
	}
	if err != nil {
		return nil, errors.New("its private key is damaged or of an unusual kind: store an RSA or ECDSA key")
	}
	return key, nil
}

// isHugeRSA looks at a key in PKCS#1 or PKCS#8 before x509 does, whose work grows with the cube of a prime's length.
func isHugeRSA(der []byte) bool {
	var pkcs8 struct {
		Version   int
		Algorithm asn1.RawValue
		Key       []byte
	}
	if _, err := asn1.Unmarshal(der, &pkcs8); err == nil {
		der = pkcs8.Key
	}
	var key struct{ Version, N, E, D, P, Q *big.Int }
	_, err := asn1.Unmarshal(der, &key)
	return err == nil && max(key.N.BitLen(), key.P.BitLen(), key.Q.BitLen()) > maxRSABits
}
