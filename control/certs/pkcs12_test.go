package certs

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"math"
	"math/big"
	"slices"
	"testing"
	"time"

	"software.sslmate.com/src/go-pkcs12"

	"neutrino/control/certs/certstest"
)

func algorithm(oid string, parameters any) (a pkix.AlgorithmIdentifier) {
	parsed, _ := x509.ParseOID(oid)
	der, _ := parsed.MarshalBinary()
	a.Algorithm, _ = decode[asn1.ObjectIdentifier](encode(asn1.RawValue{Tag: asn1.TagOID, Bytes: der}))
	a.Parameters.FullBytes = encode(parameters)
	return a
}

func bundleOf(safes ...typed) []byte { return encode(pfx{Version: 3, AuthSafe: asData(safes)}) }

func shrouded(a pkix.AlgorithmIdentifier) typed {
	return asData([]typed{wrap(oidShroudedBag, encode(algorithmAndBytes{a, make([]byte, 16)}))})
}

func encrypted(a pkix.AlgorithmIdentifier) typed {
	ciphertext := asn1.RawValue{Class: asn1.ClassContextSpecific, Bytes: make([]byte, 16)}
	return wrap(oidEncryptedData, encode([]any{0, []any{oidData, a, ciphertext}}))
}

func TestTheIterationsOfABundleAreBounded(t *testing.T) {
	endless := pbeParameters{Salt: []byte("salt"), Iterations: math.MaxInt, KeySize: 32}
	pkcs5 := func(oid, scheme string) pkix.AlgorithmIdentifier {
		return algorithm(oid, pkcs5Parameters{algorithm(oidPBKDF2, endless), algorithm(scheme, make([]byte, 16))})
	}
	withMAC := func(a pkix.AlgorithmIdentifier) []byte {
		return encode(pfx{3, asData(nil), macData{algorithmAndBytes{Algorithm: a}, endless.Salt, endless.Iterations}})
	}
	aes, leaf := pkcs5(oidPBES2, "2.16.840.1.101.3.4.1.42"), certstest.Issue(nil, "leaf")
	together, _ := pkcs12.Modern2023.WithIterations(maxIterations/3+1).Encode(leaf.Key, leaf.Certificate, nil, "")
	for _, text := range [][]byte{
		withMAC(algorithm("1.3.14.3.2.26", asn1.NullRawValue)), withMAC(pkcs5(oidPBMAC1, "1.2.840.113549.2.9")),
		bundleOf(shrouded(aes)), bundleOf(shrouded(algorithm(oid3DES, endless))),
		bundleOf(encrypted(aes)), bundleOf(encrypted(algorithm(oidRC2x40, endless))), together,
	} {
		_, err := KeyPair(text, time.Now())
		refuses(t, err, "limit of 300000 iterations")
	}
}

func TestTheSizeOfAKeyIsBoundedBeforeItIsParsed(t *testing.T) {
	// Without its CRT values, Go would take minutes to work them out.
	huge := new(big.Int).SetBit(big.NewInt(1), 200_000, 1)
	key := encode([]any{0, 15, 65537, 3, huge, 5})
	pkcs8 := encode([]any{0, algorithm("1.2.840.113549.1.1.1", asn1.NullRawValue), key})
	for _, text := range [][]byte{
		pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: key}), pem.EncodeToMemory(&pem.Block{Type: keyBlock, Bytes: pkcs8}),
		bundleOf(asData([]typed{wrap(oidKeyBag, pkcs8)})),
	} {
		_, err := KeyPair(text, time.Now())
		refuses(t, err, "more than 8192 bits")
	}
}

func TestBundlesOfEveryEncoderAreReadAndDamageIsRefused(t *testing.T) {
	leaf := certstest.Issue(nil, "leaf")
	for _, encoder := range []*pkcs12.Encoder{pkcs12.LegacyRC2, pkcs12.LegacyDES, pkcs12.Passwordless, pkcs12.Modern2023, pkcs12.Modern2026} {
		text, _ := encoder.WithIterations(2).Encode(leaf.Key, leaf.Certificate, nil, "")
		got, err := KeyPair(text, time.Now())
		if err != nil || !slices.Equal(got.PEM, append(leaf.PEM(), leaf.KeyPEM()...)) {
			t.Fatalf("%v:\n%s", err, got.PEM)
		}
		// Without a MAC, the damage reaches every parser, none of which may panic.
		outer, _ := decode[pfx](text)
		bare := encode(pfx{Version: 3, AuthSafe: outer.AuthSafe})
		for i := range bare {
			bare[i] ^= 0x11
			_, _ = openPKCS12(bare)
			bare[i] ^= 0x11
		}
		text[len(text)/3] ^= 1
		if _, err := KeyPair(text, time.Now()); err == nil && encoder != pkcs12.Passwordless {
			t.Error("a damaged bundle was read")
		}
	}
}
