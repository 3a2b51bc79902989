package core

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"neutrino/control/certs"
	"neutrino/control/engine"
	"neutrino/control/sealing"
	"neutrino/control/store"
)

// A listener or a pool gets a sealed copy of each secret when it first names it, and is checked then
// and never again. So the secret may be deleted, and a certificate that expires fails no later request.

// CertificateCopy describes one such copy, whose PEM is sealed under its id.
type CertificateCopy struct {
	ID         string `json:"id"`
	BalancerID string `json:"loadbalancer_id"`
	// UserID is the listener's or the pool's, and SourceID the secret's or the container's.
	UserID   string         `json:"user_id"`
	SourceID string         `json:"source_id"`
	Use      CertificateUse `json:"use"`
	Expires  time.Time      `json:"expires,omitzero"`
	KeyType  certs.KeyType  `json:"key_type,omitempty"`
}

// CertificateUse is what a proxy does with a copy.
type CertificateUse string

const (
	useKeyPair CertificateUse = "certificate"
	useCA      CertificateUse = "ca"
	useCRL     CertificateUse = "crl"
)

const (
	// maxCertificateCopies bounds what one load balancer's hosts fetch.
	maxCertificateCopies = 256
	// certificateTime is how long a request may have spent on certificates and still read another, while other writes wait.
	certificateTime = 2 * time.Second
)

var certificateCopies = store.Table[CertificateCopy]{
	Kind: "certificate",
	ID:   func(c *CertificateCopy) string { return c.ID },
	Keys: func(c *CertificateCopy) []store.Key { return []store.Key{store.By(keyBalancer, c.BalancerID)} },
}

// certificateRefs are the secrets that a listener or a pool names.
type certificateRefs struct {
	userID   string
	keyPairs []string
	ca, crl  string
}

func (l *Listener) certificateRefs() certificateRefs {
	if l == nil {
		return certificateRefs{}
	}
	return certificateRefs{l.ID, append([]string{l.CertificateRef}, l.SNIRefs...), l.CARef, l.CRLRef}
}

func (p *Pool) certificateRefs() certificateRefs {
	if p == nil {
		return certificateRefs{}
	}
	return certificateRefs{p.ID, []string{p.CertificateRef}, p.CARef, p.CRLRef}
}

// copyID is empty for no reference. Neither secrets nor typed containers change, so the same id means the same PEM.
func (r certificateRefs) copyID(use CertificateUse, ref string) string {
	if ref == "" {
		return ""
	}
	return uuid.NewSHA1(uuid.NameSpaceOID, fmt.Append(nil, r.userID, "/", use, "/", referredID(ref))).String()
}

type certificateRef struct {
	copyID, ref string
	use         CertificateUse
}

// all has each copy once, and the CA before the list that is checked against it.
func (r certificateRefs) all() (refs []certificateRef) {
	add := func(use CertificateUse, ref string) {
		if id := r.copyID(use, ref); id != "" && !hasCopy(refs, id) {
			refs = append(refs, certificateRef{id, ref, use})
		}
	}
	for _, ref := range r.keyPairs {
		add(useKeyPair, ref)
	}
	add(useCA, r.ca)
	add(useCRL, r.crl)
	return refs
}

func hasCopy(refs []certificateRef, id string) bool {
	return slices.ContainsFunc(refs, func(r certificateRef) bool { return r.copyID == id })
}

// keepCertificates makes the hook that follows a listener's or a pool's references.
func keepCertificates[T any](refsOf func(*T) certificateRefs) engine.Hook[T] {
	return func(tx *Tx, before, after *T) error {
		old, next := refsOf(before), refsOf(after)
		held, wanted := old.all(), next.all()
		for _, r := range held {
			if !hasCopy(wanted, r.copyID) {
				if err := errors.Join(certificateCopies.Delete(tx, r.copyID), sealing.Delete(tx, r.copyID)); err != nil {
					return err
				}
			}
		}
		for _, r := range wanted {
			// A list that stays must suit a new CA.
			if isNew := !hasCopy(held, r.copyID); isNew || r.use == useCRL && referredID(old.ca) != referredID(next.ca) {
				if err := next.attach(tx, partOf(after).BalancerID, r, isNew); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

func (r certificateRefs) attach(tx *Tx, balancerID string, wanted certificateRef, isNew bool) (err error) {
	key := ConfigOf(tx).SecretsKey
	var text, authorities []byte
	if isNew {
		text, err = readReference(tx, wanted)
	} else {
		text, err = key.Open(tx, wanted.copyID)
	}
	if err == nil && wanted.use == useCRL {
		authorities, err = key.Open(tx, r.copyID(useCA, r.ca))
	}
	if err != nil {
		return withoutKey(asValidationFailure(err))
	}
	material, err := wanted.use.read(tx, text, authorities)
	if err != nil {
		return engine.BadRequest("The secret %s cannot be used: %v.", wanted.ref, err)
	}
	if count, err := certificateCopies.Count(tx, store.By(keyBalancer, balancerID)); err != nil || !isNew {
		return err
	} else if count >= maxCertificateCopies {
		return engine.BadRequest("The listeners and pools of load balancer %s would name more than the limit of %d secrets: "+
			"use certificates with several names.", balancerID, maxCertificateCopies)
	}
	return cmp.Or(withoutKey(key.Seal(tx, wanted.copyID, material.PEM)), certificateCopies.Put(tx, &CertificateCopy{
		ID: wanted.copyID, BalancerID: balancerID, UserID: r.userID, SourceID: referredID(wanted.ref), Use: wanted.use,
		Expires: material.Expires, KeyType: material.KeyType,
	}))
}

// readReference returns a secret's payload, or those of a certificate container's secrets one after the other.
func readReference(tx *Tx, wanted certificateRef) ([]byte, error) {
	container, err := Containers.Maybe(tx, referredID(wanted.ref))
	if err != nil {
		return nil, err
	}
	refs := []string{wanted.ref}
	if container != nil && tx.Caller.Owns(container.ProjectID) {
		if container.Type != "certificate" {
			return nil, engine.BadRequest("Container %s is of type %s: give one of type certificate, or a secret.", container.ID, container.Type)
		}
		refs = []string{container.refOf("certificate"), container.refOf("intermediates"), container.refOf("private_key")}
	} else if !refersTo(wanted.ref, "secrets") {
		return nil, engine.BadRequest("%s is not the reference of one of the project's secrets or containers.", wanted.ref)
	}
	var payloads [][]byte
	for _, ref := range slices.DeleteFunc(refs, func(ref string) bool { return ref == "" }) {
		secret, err := Secrets.Lookup(tx, referredID(ref))
		if err != nil {
			return nil, err
		}
		payload, err := secret.open(tx)
		if err != nil {
			return nil, err
		}
		payloads = append(payloads, payload)
	}
	return bytes.Join(payloads, []byte("\n")), nil
}

// read counts its own time, since the store's deadlines see only the database's work.
func (use CertificateUse) read(tx *Tx, text, authorities []byte) (certs.Material, error) {
	spent, _ := engine.Once(tx, "certificates", func() (*time.Duration, error) { return new(time.Duration), nil })
	if *spent > certificateTime {
		return certs.Material{}, errors.New("the request's certificates take too long to read: send fewer in one request")
	}
	defer func(began time.Time) { *spent += time.Since(began) }(time.Now())
	switch use {
	case useCA:
		return certs.Authorities(text, tx.Now)
	case useCRL:
		return certs.Revocations(text, authorities, tx.Now)
	}
	return certs.KeyPair(text, tx.Now)
}
