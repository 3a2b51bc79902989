package calls

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/rpc"
)

// witnessCount is how many other hosts are asked about one.
const witnessCount = 8

var errFound = errors.New("found")

// isReached reports whether some host other than the asker reaches the one named.
func (h handlers) isReached(ctx context.Context, asker string, host rpc.ID) (bool, error) {
	var others map[string]string
	err := h.core.Read(ctx, engine.System, func(tx *core.Tx) (err error) {
		others, err = core.MachineIDs(tx)
		return err
	})
	if err != nil {
		return false, err
	}
	delete(others, asker)
	delete(others, host.ID)
	maps.DeleteFunc(others, func(string, string) bool { return len(others) > witnessCount })
	return h.anySays(ctx, others, rpc.AskReaches, host.ID)
}

// anySays reports whether one of the machines answers the question with true.
func (h handlers) anySays(ctx context.Context, machines map[string]string, verb string, request any) (bool, error) {
	body, _ := json.Marshal(request) // of a plain type
	err := h.asker.Ask(ctx, machines, rpc.Question{Verb: verb, Request: body}, func(part rpc.Part) error {
		if slices.ContainsFunc(part.Items, func(item json.RawMessage) bool { return string(item) == "true" }) {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return true, nil
	}
	return false, err
}
