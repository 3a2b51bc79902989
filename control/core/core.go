// Package core holds the rules of every resource: what a request may ask for, what
// it changes, and which hosts must hear of it.
//
// Each resource has a file, and register.go lists them all with their hooks and routes.
// What is the same for every resource is in package engine.
package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/sealing"
	"neutrino/control/store"
)

type (
	// Tx is a transaction on behalf of a caller.
	Tx = engine.Tx
	// Input is a JSON object from a request.
	Input = engine.Input
	// Object is a JSON object in a reply.
	Object = engine.Object
)

// Config is what a deployment chooses. All its servers must have the same.
type Config struct {
	// TunnelType is VXLAN by default.
	TunnelType model.TunnelType
	// UnderlayMTU is 1500 by default. Tunnelled networks get this less the overhead.
	UnderlayMTU  int
	IPv6Underlay bool
	// PhysicalMTU is the most that a flat or VLAN network may have; UnderlayMTU by default.
	PhysicalMTU int
	// DefaultQuotas are for the projects that have no quota of their own.
	DefaultQuotas map[string]int
	// SNATPorts are the source ports of a router's address that may be lent.
	SNATPorts model.PortRange
	// An agent is dead after AgentDownTime of silence, and its work moves RescheduleAfter later.
	AgentDownTime, RescheduleAfter time.Duration
	// GatewayHosts is how many hosts a router or a load balancer is scheduled to.
	GatewayHosts int
	// DefaultProvider is that of a load balancer whose create names none.
	DefaultProvider string
	// SecretsKey seals secrets and certificates.
	SecretsKey sealing.KeyFile
}

// Core applies the rules to one store.
type Core struct {
	*engine.Engine
	Config Config
}

// New checks a configuration and fills in its defaults.
func New(s *store.Store, config Config) (*Core, error) {
	config.TunnelType = cmp.Or(config.TunnelType, model.TunnelVXLAN)
	config.UnderlayMTU = cmp.Or(config.UnderlayMTU, 1500)
	config.PhysicalMTU = cmp.Or(config.PhysicalMTU, config.UnderlayMTU)
	config.SNATPorts = cmp.Or(config.SNATPorts, DefaultSNATPorts)
	config.AgentDownTime = cmp.Or(config.AgentDownTime, DefaultAgentDownTime)
	config.RescheduleAfter = cmp.Or(config.RescheduleAfter, DefaultRescheduleAfter)
	config.GatewayHosts = cmp.Or(config.GatewayHosts, DefaultGatewayHosts)
	if err := CheckGatewayHosts(config.GatewayHosts); err != nil {
		return nil, err
	}
	config.DefaultProvider = cmp.Or(config.DefaultProvider, model.ProviderEBPF)
	if err := checkDefaultProvider(config.DefaultProvider); err != nil {
		return nil, err
	}
	if err := checkSNATPorts(config.SNATPorts); err != nil {
		return nil, err
	}
	if !slices.Contains([]model.TunnelType{model.TunnelVXLAN, model.TunnelGeneve, model.TunnelGRE}, config.TunnelType) {
		return nil, fmt.Errorf("tunnel type %q is unknown: use vxlan, geneve or gre", config.TunnelType)
	}
	for _, mtu := range []int{config.UnderlayMTU, config.PhysicalMTU} {
		if mtu < 576 || mtu > 65535 {
			return nil, fmt.Errorf("an MTU of %d is out of range: use 576 to 65535", mtu)
		}
	}
	c := &Core{Config: config}
	c.Engine = &engine.Engine{Registry: Register(), Store: s, Now: time.Now, DefaultQuotas: config.DefaultQuotas, Config: &c.Config}
	return c, nil
}

// ConfigOf returns the configuration of the Core that began a transaction.
func ConfigOf(tx *Tx) *Config { return tx.Config.(*Config) }

// logObject logs a change in the object's own scope, which the hosts that hold it listen to.
func logObject(tx *Tx, verb rpc.Cast, id string) { tx.Log(rpc.ObjectScope(id), verb, id) }

// verbFor picks the verb that describes a hook's change.
func verbFor[T any](before, after *T, created, updated, deleted rpc.Cast) rpc.Cast {
	if before == nil {
		return created
	} else if after == nil {
		return deleted
	}
	return updated
}
