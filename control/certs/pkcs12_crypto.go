package certs

import (
	"bytes"
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/des"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509/pkix"
	"hash"
	"slices"
)

// maxIterations take a fraction of a second. OpenSSL asks for 2,048 three times, and Java for 10,000.
const maxIterations = 300_000

const (
	oid3DES   = "1.2.840.113549.1.12.1.3"
	oidRC2    = "1.2.840.113549.1.12.1.5"
	oidRC2x40 = "1.2.840.113549.1.12.1.6"
	oidPBKDF2 = "1.2.840.113549.1.5.12"
	oidPBES2  = "1.2.840.113549.1.5.13"
	oidPBMAC1 = "1.2.840.113549.1.5.14"
)

var (
	digests = map[string]func() hash.Hash{oidSHA1.String(): sha1.New, "2.16.840.1.101.3.4.2.1": sha256.New, "2.16.840.1.101.3.4.2.3": sha512.New}
	// hmacs has SHA-1 as the default.
	hmacs       = map[string]func() hash.Hash{"": sha1.New, "1.2.840.113549.2.7": sha1.New, "1.2.840.113549.2.9": sha256.New, "1.2.840.113549.2.11": sha512.New}
	aesKeySizes = map[string]int{"2.16.840.1.101.3.4.1.2": 16, "2.16.840.1.101.3.4.1.22": 24, "2.16.840.1.101.3.4.1.42": 32}
)

func isRC2(a pkix.AlgorithmIdentifier) bool {
	return a.Algorithm.String() == oidRC2 || a.Algorithm.String() == oidRC2x40
}

type (
	// algorithmAndBytes is a DigestInfo or an EncryptedPrivateKeyInfo.
	algorithmAndBytes struct {
		Algorithm pkix.AlgorithmIdentifier
		Bytes     []byte
	}
	macData struct {
		Digest     algorithmAndBytes
		Salt       []byte
		Iterations int `asn1:"optional"`
	}
	// pbeParameters are those of PKCS#12's own derivation, which has only the first two, or of PBKDF2.
	pbeParameters struct {
		Salt       []byte
		Iterations int
		KeySize    int                      `asn1:"optional"`
		PRF        pkix.AlgorithmIdentifier `asn1:"optional"`
	}
	// pkcs5Parameters are those of PBES2 or PBMAC1.
	pkcs5Parameters struct{ KDF, Scheme pkix.AlgorithmIdentifier }
)

// decrypter derives one bundle's keys from the empty password.
type decrypter struct {
	iterations int
	// noTerminator means that the bundle's maker wrote the empty password as no bytes, and not as two zeros.
	noTerminator bool
}

func (d *decrypter) spend(iterations int) error {
	if iterations < 1 {
		return errNotBundle
	} else if iterations > maxIterations-d.iterations {
		return errIterations
	}
	d.iterations += iterations
	return nil
}

// checkMAC also finds out how the password was written.
func (d *decrypter) checkMAC(mac macData, content []byte) error {
	matches := func(h func() hash.Hash, key []byte) bool {
		return hmac.Equal(hmacOf(h, key, content), mac.Digest.Bytes)
	}
	switch name := mac.Digest.Algorithm.Algorithm.String(); {
	case name == "":
		return nil
	case name == oidPBMAC1:
		scheme, key, err := d.pkcs5Key(mac.Digest.Algorithm)
		if h := hmacs[scheme.Algorithm.String()]; err != nil || h != nil && matches(h, key) {
			return err
		}
	case digests[name] == nil:
		return errNotBundle
	default:
		h, parameters := digests[name], pbeParameters{Salt: mac.Salt, Iterations: max(mac.Iterations, 1)}
		if err := d.spend(parameters.Iterations); err != nil {
			return err
		}
		for _, noTerminator := range []bool{false, true} {
			if d.noTerminator = noTerminator; matches(h, d.derive(h, parameters, forMAC, h().Size())) {
				return nil
			}
		}
	}
	return errPassword
}

// newMAC tells another reader how the password was written.
func (d *decrypter) newMAC(content []byte) macData {
	key := d.derive(sha1.New, pbeParameters{Iterations: 1}, forMAC, sha1.Size)
	return macData{Digest: algorithmAndBytes{pkix.AlgorithmIdentifier{Algorithm: oidSHA1}, hmacOf(sha1.New, key, content)}}
}

func hmacOf(h func() hash.Hash, key, content []byte) []byte {
	mac := hmac.New(h, key)
	mac.Write(content)
	return mac.Sum(nil)
}

func (d *decrypter) decrypt(algorithm pkix.AlgorithmIdentifier, ciphertext []byte) ([]byte, error) {
	block, iv, err := d.cipherFor(algorithm)
	if err != nil {
		return nil, err
	} else if len(iv) != block.BlockSize() || len(ciphertext) == 0 || len(ciphertext)%len(iv) != 0 {
		return nil, errNotBundle
	}
	plain := make([]byte, len(ciphertext))
	cipher.NewCBCDecrypter(block, iv).CryptBlocks(plain, ciphertext)
	last := plain[len(plain)-1]
	if plain, padded := bytes.CutSuffix(plain, bytes.Repeat([]byte{last}, int(last))); padded && last > 0 {
		return plain, nil
	}
	return nil, errPassword
}

func (d *decrypter) cipherFor(algorithm pkix.AlgorithmIdentifier) (block cipher.Block, iv []byte, err error) {
	switch algorithm.Algorithm.String() {
	case oidPBES2:
		scheme, key, err := d.pkcs5Key(algorithm)
		if err != nil {
			return nil, nil, err
		} else if aesKeySizes[scheme.Algorithm.String()] == 0 {
			return nil, nil, errNotBundle
		}
		block, err = aes.NewCipher(key)
		return block, scheme.Parameters.Bytes, err
	case oid3DES:
		parameters, err := decode[pbeParameters](algorithm.Parameters.FullBytes)
		if err != nil {
			return nil, nil, err
		} else if err := d.spend(parameters.Iterations); err != nil {
			return nil, nil, err
		}
		block, err = des.NewTripleDESCipher(d.derive(sha1.New, parameters, forKey, 3*des.BlockSize))
		return block, d.derive(sha1.New, parameters, forIV, des.BlockSize), err
	}
	return nil, nil, errNotBundle
}

// pkcs5Key returns the cipher or the MAC that PBES2 or PBMAC1 names, and its key.
func (d *decrypter) pkcs5Key(algorithm pkix.AlgorithmIdentifier) (scheme pkix.AlgorithmIdentifier, key []byte, err error) {
	outer, err := decode[pkcs5Parameters](algorithm.Parameters.FullBytes)
	if err != nil || outer.KDF.Algorithm.String() != oidPBKDF2 {
		return scheme, nil, errNotBundle
	}
	kdf, err := decode[pbeParameters](outer.KDF.Parameters.FullBytes)
	prf, size := hmacs[kdf.PRF.Algorithm.String()], cmp.Or(aesKeySizes[outer.Scheme.Algorithm.String()], kdf.KeySize)
	if err != nil || prf == nil || size < 1 || size > sha512.Size {
		return scheme, nil, errNotBundle
	} else if err := d.spend(kdf.Iterations); err != nil {
		return scheme, nil, err
	}
	key, err = pbkdf2.Key(prf, "", kdf.Salt, kdf.Iterations, size)
	return outer.Scheme, key, err
}

// What derive's result is for.
const (
	forKey = 1 + iota
	forIV
	forMAC
)

// derive is appendix B.2 of RFC 7292.
func (d *decrypter) derive(newHash func() hash.Hash, p pbeParameters, purpose byte, size int) (key []byte) {
	h := newHash()
	v := h.BlockSize()
	fillBlocks := func(pattern []byte) []byte { return bytes.Repeat(pattern, v)[:(len(pattern)+v-1)/v*v] }
	input := fillBlocks(p.Salt)
	if !d.noTerminator {
		input = append(input, make([]byte, v)...)
	}
	for len(key) < size {
		sum := slices.Concat(fillBlocks([]byte{purpose}), input)
		for range p.Iterations {
			h.Reset()
			h.Write(sum)
			sum = h.Sum(sum[:0])
		}
		key = append(key, sum...)
		for block := range slices.Chunk(input, v) {
			for i, carry := v-1, 1; i >= 0; i, carry = i-1, carry>>8 {
				carry += int(block[i]) + int(sum[i%len(sum)])
				block[i] = byte(carry)
			}
		}
	}
	return key[:size]
}
