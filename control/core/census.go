package core

import (
	"context"
	"errors"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/sealing"
	"neutrino/control/store"
)

// Census counts what an operator would watch.
type Census struct {
	Transactions int64
	Agents       map[AgentGroup]int
	// Objects and Unscheduled are by the singular name of the resource.
	Objects, Unscheduled map[string]int
	PortsWithoutSNAT     int
	Certificates         []*CertificateCopy
	// LacksSecretsKey means that this server cannot open what is sealed.
	LacksSecretsKey bool
}

// AgentGroup is the agents of one type that are "alive", "dead" or "disabled".
type AgentGroup struct {
	Type  model.AgentType
	State string
}

// keyUnserved is on the placements without a host, the leases without a block, and the shares that are short.
var keyUnserved = store.By("wanting", "true")

// TakeCensus reads one snapshot.
func (c *Core) TakeCensus(ctx context.Context) (Census, error) {
	census := Census{Agents: map[AgentGroup]int{}, Objects: map[string]int{}, Unscheduled: map[string]int{}}
	err := c.Read(ctx, engine.System, func(tx *Tx) error {
		clock, err := tx.Clock()
		census.Transactions = clock.Sequence
		counted := func(count int, countErr error) int {
			err = errors.Join(err, countErr)
			return count
		}
		for _, collection := range c.Collections {
			kind := collection.Spec().Singular
			census.Objects[kind] = counted(store.Table[struct{}]{Kind: kind}.Count(tx, store.Key{}))
		}
		census.Unscheduled[Routers.Kind] = counted(placementsOf(model.AgentL3).Count(tx, keyUnserved))
		census.Unscheduled[LoadBalancers.Kind] = counted(placementsOf(model.AgentLB).Count(tx, keyUnserved))
		census.PortsWithoutSNAT = counted(countWithoutSNAT(tx))
		certificates, certificatesErr := certificateCopies.All(tx)
		census.Certificates, census.LacksSecretsKey = certificates, errors.Is(c.Config.SecretsKey.Check(tx), sealing.ErrNoKey)
		return errors.Join(err, certificatesErr, census.countAgents(tx))
	})
	return census, err
}

func (c Census) countAgents(tx *Tx) error {
	for _, agentType := range agentTypes {
		for _, state := range []string{"alive", "dead", "disabled"} {
			c.Agents[AgentGroup{agentType, state}] = 0
		}
	}
	agents, err := Agents.All(tx)
	for _, agent := range agents {
		switch err := expandAgent(tx, agent); {
		case err != nil:
			return err
		case !agent.AdminStateUp:
			c.Agents[AgentGroup{agent.Type, "disabled"}]++
		case agent.Alive:
			c.Agents[AgentGroup{agent.Type, "alive"}]++
		default:
			c.Agents[AgentGroup{agent.Type, "dead"}]++
		}
	}
	return err
}
