package connsync

import (
	"context"
	"crypto/hmac"
	"encoding/gob"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"neutrino/agent/worker"
	"neutrino/loader"
)

// serve answers other hosts' subscriptions.
func (e *Exchange) serve(ctx context.Context) {
	for warned := false; ctx.Err() == nil; {
		if err := e.listen(ctx, e.Fabric().Self.TunnelIP); ctx.Err() == nil && !warned {
			warned = true
			e.Log.Warn("cannot tell other hosts of this one's connections: free the port", "error", err)
		}
		worker.Sleep(ctx, time.Second, nil)
	}
}

func (e *Exchange) listen(ctx context.Context, address netip.Addr) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", netip.AddrPortFrom(address, loader.ProbePort).String())
	if err != nil {
		return err
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		workers.Go(func() {
			defer conn.Close()
			if peer := e.peerAt(conn.RemoteAddr()); peer != "" {
				e.Log.Debug("a host has stopped following this one's connections", "peer", peer, "error", e.answer(ctx, conn, peer))
			}
		})
	}
}

func (e *Exchange) peerAt(remote net.Addr) (name string) {
	address, _ := netip.ParseAddrPort(remote.String()) // an invalid one is no host's
	for _, host := range e.Fabric().Hosts {
		if host.TunnelIP == address.Addr() {
			return host.Name
		}
	}
	return ""
}

func (e *Exchange) answer(ctx context.Context, conn net.Conn, peer string) error {
	ctx, stop := context.WithCancel(ctx)
	var reading sync.WaitGroup
	defer reading.Wait()
	defer stop()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	encoder, decoder, self := gob.NewEncoder(conn), gob.NewDecoder(conn), e.Fabric().Self
	var first subscription
	if err := errors.Join(conn.SetReadDeadline(time.Now().Add(timeout)), decoder.Decode(&first), conn.SetReadDeadline(time.Time{})); err != nil {
		return err
	} else if !hmac.Equal(first.Proof, proof(self, "subscribe", first.Nonce)) {
		return errors.New("it does not know this host's secret, or is of the first release")
	}
	subscriptions, signed := make(chan subscription, 1), proof(self, "update", first.Nonce)
	if first.Claim != nil {
		parcel := e.Yield(ctx, peer, *first.Claim)
		parcel.Proof = signed
		return errors.Join(conn.SetWriteDeadline(time.Now().Add(timeout)), encoder.Encode(parcel))
	}
	subscriptions <- first
	reading.Go(func() {
		defer stop()
		for next := (subscription{}); decoder.Decode(&next) == nil; next = (subscription{}) {
			replace(subscriptions, next)
		}
	})
	return e.publish(ctx, subscriptions, func(next update) error {
		next.Proof, signed = signed, nil
		return errors.Join(conn.SetWriteDeadline(time.Now().Add(timeout)), encoder.Encode(next))
	})
}
