package connsync

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"time"

	"neutrino/control/model"
	"neutrino/loader"
)

// Claim asks a host to let a port go. Hosts of different versions exchange it, and a Parcel, so no field may be renamed.
type Claim struct {
	PortID string
	// Moves is the port's before this move.
	Moves uint32
	// Silence is how long its device must answer nothing. With none, this only asks whether the host is ready.
	Silence time.Duration
	// Carrier means that the asker's device has one. A host whose own has none lets the port go, even with no Silence.
	Carrier bool
}

// Outcome is what has become of a Claim.
type Outcome uint8

const (
	// NotReady means that the host does not know the asker as the port's destination.
	NotReady Outcome = iota
	// Ready answers a Claim with no Silence.
	Ready
	// InUse means that the device has spoken.
	InUse
	// LetGo means that the host has closed the port for good.
	LetGo
)

// Parcel is the answer. After LetGo it has all that the host knew of the port's connections, with times that count from now.
type Parcel struct {
	Proof   []byte
	Outcome Outcome
	// Flows are as loader.PackFlows writes them.
	Flows []byte
	// Slices are by router.
	Slices map[model.Number]model.SliceSet
	// Affinities are the port's as a load balancer's client.
	Affinities map[loader.AffinityKey]loader.Affinity
}

// Claim asks the host that has a port, or has just had it.
func (e *Exchange) Claim(ctx context.Context, host model.Host, claim Claim) (parcel Parcel, err error) {
	if e.Fabric() == nil {
		return parcel, errors.New("this host has yet to hear of itself from the server")
	}
	conn, err := e.dial(ctx, host)
	if err != nil {
		return parcel, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	nonce := rand.Text()
	err = errors.Join(
		conn.SetDeadline(time.Now().Add(claim.Silence+timeout)),
		gob.NewEncoder(conn).Encode(subscription{Nonce: nonce, Proof: proof(host, "subscribe", nonce), Claim: &claim}),
		gob.NewDecoder(conn).Decode(&parcel),
	)
	if err == nil && !hmac.Equal(parcel.Proof, proof(host, "update", nonce)) {
		return Parcel{}, impostor(conn, host)
	}
	return parcel, err
}
