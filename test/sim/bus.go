package sim

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"

	"neutrino/control/rpc"
)

var errLost = errors.New("the simulator lost it")

// Faults are the chances, from 0 to 1, of each kind of failure on a host.
type Faults struct {
	LoseCast, LoseRequest, LoseReply, FailWrite float64
	// LoseVerb is a cast that is always lost.
	LoseVerb rpc.Cast
}

// dice decides a host's failures.
type dice struct {
	mu     sync.Mutex
	random *rand.Rand
	faults Faults
}

func (d *dice) set(faults Faults) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.faults = faults
}

func (d *dice) roll(chance func(Faults) float64) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.random.Float64() < chance(d.faults)
}

// Exchange is a call and the server's answer, on its way back to the host.
type Exchange struct {
	Verb           string
	Request, Reply []byte
	Origin         rpc.Origin
	Err            error
}

// reportVerbs are the calls that change what other hosts see.
var reportVerbs = []string{
	rpc.BindDevices.Verb, rpc.UpdateDeviceUp.Verb, rpc.UpdateDeviceDown.Verb,
	rpc.UpdateFloatingIPStatuses.Verb, rpc.UpdateRouterStatus.Verb, rpc.UpdateSNATShare.Verb, rpc.LendSNATBlocks.Verb,
	rpc.PoolDeployed.Verb, rpc.PoolDestroyed.Verb, rpc.UpdateStatus.Verb, rpc.UpdatePoolStats.Verb, rpc.UnplugVIPPort.Verb,
	rpc.UpdateHARoutersStates.Verb, rpc.UpdateHALoadBalancersStates.Verb,
}

// bus implements fetch.Bus.
type bus struct {
	sim    *Sim
	caller rpc.Caller
	dice   *dice
	// mute keeps the host's reports from the server.
	mute bool

	mu        sync.Mutex
	intercept func(context.Context, *Exchange)
	calls     map[string]int
}

func (b *bus) Request(ctx context.Context, topic rpc.Topic, verb string, body []byte) ([]byte, rpc.Origin, error) {
	if b.dice.roll(func(f Faults) float64 { return f.LoseRequest }) {
		return nil, rpc.Origin{}, errLost
	}
	exchange := Exchange{Verb: verb, Request: body, Reply: []byte("{}"), Origin: b.sim.Server.Origin()}
	if !b.mute || !slices.Contains(reportVerbs, verb) {
		// A real server finishes a call whose sender has died.
		exchange.Reply, exchange.Origin, exchange.Err = b.caller.Request(context.WithoutCancel(ctx), topic, verb, body)
	}
	b.mu.Lock()
	intercept := b.intercept
	b.calls[verb]++
	b.mu.Unlock()
	if intercept != nil {
		intercept(ctx, &exchange)
	}
	if b.dice.roll(func(f Faults) float64 { return f.LoseReply }) {
		return nil, rpc.Origin{}, errLost
	}
	return exchange.Reply, exchange.Origin, exchange.Err
}

func (b *bus) Subscribe(scope rpc.Scope, heard func(rpc.Change)) (func(), error) {
	return b.sim.listen(scope, func(change rpc.Change) {
		lost := b.dice.roll(func(f Faults) float64 {
			if f.LoseVerb == change.Verb {
				return 1
			}
			return f.LoseCast
		})
		if !lost {
			heard(change)
		}
	}), nil
}
