// Package rpctest lets tests make agents' calls without a bus.
package rpctest

import (
	"context"
	"errors"

	"neutrino/control/rpc"
)

// Caller makes a host's calls straight to a server's Mux.
func Caller(mux *rpc.Mux, origin func() rpc.Origin, host string) rpc.Caller {
	return caller{mux, origin, host}
}

type caller struct {
	mux    *rpc.Mux
	origin func() rpc.Origin
	host   string
}

func (c caller) Request(ctx context.Context, _ rpc.Topic, verb string, body []byte) ([]byte, rpc.Origin, error) {
	reply, err := c.mux.Dispatch(ctx, c.host, verb, body)
	if err != nil && !errors.Is(err, rpc.ErrNoDatabase) {
		err = &rpc.RefusedError{Reason: err.Error()}
	}
	return reply, c.origin(), err
}
