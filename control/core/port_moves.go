package core

import (
	"context"
	"fmt"
	"slices"
	"time"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// Move is a port's way between hosts. Only a bound port has a Destination or an Origin, and neither is its Host.
type Move struct {
	// Count, Destination and Origin are as in model.Port.
	Count       uint32    `json:"count,omitempty"`
	Destination string    `json:"destination,omitempty"`
	Origin      string    `json:"origin,omitempty"`
	LeftAt      time.Time `json:"left_at,omitzero"`
	// Requested means that the bindings API has named the Destination, which then needs no device. Profile is that binding's.
	Requested bool           `json:"requested,omitempty"`
	Profile   map[string]any `json:"profile,omitempty"`
	// Former is the host that the port has left for such a binding, until the binding there is deleted.
	Former string `json:"former,omitempty"`
}

// longestForwarding ends a move whose new host never settles it.
const longestForwarding = 2 * time.Minute

// keyMovingHost finds the ports that have a host as their Destination or their Origin.
const keyMovingHost = "moving_host"

var keyHasOrigin = store.By("has_origin", "yes")

func (m *Move) keys() []store.Key {
	keys := []store.Key{store.By(keyMovingHost, m.Destination)}
	if m.Origin != "" {
		keys = append(keys, store.By(keyMovingHost, m.Origin), keyHasOrigin)
	}
	return keys
}

func (m *Move) dropDestination() { m.Destination, m.Requested, m.Profile = "", false, nil }

func (m *Move) dropOrigin() { m.Origin, m.LeftAt = "", time.Time{} }

// isPinned reports whether an admin has bound the port.
func (p *Port) isPinned() bool { return p.Host != "" && !p.BoundImplicitly && !p.IsService() }

// hosts returns those that model.Port.Involves.
func (p *Port) hosts() []string {
	return slices.DeleteFunc([]string{p.Host, p.Move.Destination, p.Move.Origin}, func(host string) bool { return host == "" })
}

func (p *Port) unbind() { p.Host, p.BoundImplicitly, p.Status = "", false, model.StatusDown }

// countMove sees every change of host. Each ends the move before it, and has an origin only if its maker has named the host that it leaves.
func countMove(tx *Tx, before, after *Port) error {
	if before == nil || before.Host == after.Host {
		return nil
	}
	made := after.Move
	if after.Move = (Move{Count: before.Move.Count + 1}); before.Host == "" || after.Host == "" {
		return nil
	}
	if made.Origin == before.Host {
		after.Move.Origin, after.Move.LeftAt = before.Host, tx.Now
	}
	if made.Requested && made.Destination == after.Host {
		after.Profile, after.Move.Former = made.Profile, before.Host
	} else if made.Former == before.Host {
		after.Move.Former = before.Host
	}
	return nil
}

// forwardFrom makes the host that a port is leaving through the API its origin, if that host can be one.
func (p *Port) forwardFrom(tx *Tx, host string) error {
	able, err := takesPartInMoves(tx, host)
	if able {
		p.Move.Origin = host
	}
	return err
}

// takesPartInMoves reports whether a host's agent is alive, and has model.FeatureMoves.
func takesPartInMoves(tx *Tx, host string) (bool, error) {
	agent, err := agentOn(tx, host, model.AgentL2)
	if agent == nil || !slices.Contains(agent.Features, model.FeatureMoves) {
		return false, err
	}
	err = expandAgent(tx, agent)
	return agent.Alive, err
}

// PrepareDevices makes a host the destination of those of the ports that their hosts could hand over.
func PrepareDevices(tx *Tx, host string, request rpc.IDs) error {
	ports, err := Ports.GetMany(tx, sortedSet(request.IDs))
	for _, port := range ports {
		if !port.BoundImplicitly || port.Host == host || port.Move.Destination == host {
			continue
		}
		if agent, err := agentOn(tx, port.Host, model.AgentL2); err != nil {
			return err
		} else if agent == nil || !slices.Contains(agent.Features, model.FeatureMoves) {
			continue
		}
		port.Move.dropDestination()
		port.Move.Destination = host
		if err := Ports.SaveStatus(tx, port); err != nil {
			return err
		}
	}
	return err
}

// HandOverDevice does not ask for the destination, since the new host has opened the port already.
func HandOverDevice(tx *Tx, host string, handover rpc.Handover) error {
	if handover.To == "" || handover.To == host {
		return fmt.Errorf("port %.80s cannot be handed over to %q: name another host", handover.ID, handover.To)
	}
	return eachPortOn(tx, host, []string{handover.ID}, func(port *Port) error {
		if !port.BoundImplicitly || port.Move.Count != handover.Moves {
			return nil
		}
		if to, err := hosts.Maybe(tx, handover.To); err != nil {
			return err
		} else if to == nil { // It has been deleted meanwhile, and would have lost the port then.
			port.unbind()
			return Ports.Save(tx, port)
		}
		if err := moveSlices(tx, port, handover); err != nil {
			return err
		}
		port.Host, port.Move.Origin, port.movesLive = handover.To, host, true
		return Ports.Save(tx, port)
	})
}

// SettleDevices releases the origins of a host's ports.
func SettleDevices(tx *Tx, host string, request rpc.IDs) error {
	return eachPortOn(tx, host, request.IDs, func(port *Port) error {
		if port.Move.Origin == "" {
			return nil
		}
		port.Move.dropOrigin()
		return Ports.SaveStatus(tx, port)
	})
}

// unplugDevice takes any host's report that it has no device for a port.
func unplugDevice(tx *Tx, host string, port *Port, status model.Status) error {
	if port.Host == host && port.BoundImplicitly {
		port.unbind()
		return Ports.Save(tx, port)
	}
	before := *port
	// The old device may go before a tool activates the binding that it has requested.
	if !port.Move.Requested && (port.Host == host || port.Move.Destination == host) {
		port.Move.dropDestination()
	}
	if port.Host == host {
		port.Move.dropOrigin()
		port.Status = status
	}
	if port.Status == before.Status && slices.Equal(port.hosts(), before.hosts()) {
		return nil
	}
	return Ports.SaveStatus(tx, port)
}

// forgetMoves takes a host out of other hosts' ports.
func forgetMoves(tx *Tx, host string) error {
	return Ports.Each(tx, keyMovingHost, host, func(port *Port) error {
		if port.Move.Destination == host {
			port.Move.dropDestination()
		}
		if port.Move.Origin == host {
			port.Move.dropOrigin()
		}
		return Ports.SaveStatus(tx, port)
	})
}

// SettleOldMoves releases the origins that have forwarded for longestForwarding.
func (c *Core) SettleOldMoves(ctx context.Context) error {
	// It becomes a write only if there is one.
	return c.Read(ctx, engine.System, func(tx *Tx) error {
		return Ports.Each(tx, keyHasOrigin.Name, keyHasOrigin.Value, func(port *Port) error {
			if tx.Now.Sub(port.Move.LeftAt) < longestForwarding {
				return nil
			} else if err := tx.NeedWrite(); err != nil {
				return err
			}
			port.Move.dropOrigin()
			return Ports.SaveStatus(tx, port)
		})
	})
}
