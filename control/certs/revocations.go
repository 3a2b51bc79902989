package certs

import (
	"crypto/x509"
	"errors"
	"fmt"
	"time"
)

const (
	revocationBlock = "X509 CRL"
	// maxSignatureChecks bounds the search for a list that an authority has signed.
	maxSignatureChecks = 256
)

// Revocations reads revocation lists, of which one must be by one of the authorities. The others
// may be by intermediates that peers send. OpenSSL refuses every peer once a list is out of date.
//
//nolint:staticcheck // Only the deprecated functions read version 1, which openssl ca writes unless it numbers its lists.
func Revocations(text, authorities []byte, now time.Time) (m Material, err error) {
	issuers, err := parseCertificates(encodedAs(certificateBlock, authorities))
	if err != nil {
		return m, err
	}
	isSigned, checks := false, 0
	for _, der := range encodedAs(revocationBlock, text) {
		list, err := x509.ParseDERCRL(der)
		if err != nil {
			return m, errors.New("it holds no revocation list, or a damaged one: store X.509 CRLs as PEM")
		}
		issued, next := list.TBSCertList.ThisUpdate, list.TBSCertList.NextUpdate
		if !next.IsZero() && now.After(next) {
			return m, fmt.Errorf("its revocation list expired at %s: issue a new one", next.UTC().Format(time.RFC3339))
		} else if now.Before(issued) {
			return m, fmt.Errorf("its revocation list is not valid before %s: attach it then", issued.UTC().Format(time.RFC3339))
		}
		for i := 0; !isSigned && i < len(issuers); i++ {
			if checks++; checks > maxSignatureChecks {
				return m, errors.New("it holds too many revocation lists that the CA has not signed: put the CA's own list first")
			}
			isSigned = issuers[i].CheckCRLSignature(list) == nil
		}
		m.add(revocationBlock, der, next)
	}
	if !isSigned {
		return m, errors.New("it holds no revocation list that the CA has signed: give a CA and its own list together")
	}
	return m, nil
}
