// Package core holds the rules of every resource: what a request may ask for, what
// it changes, and which hosts must hear of it.
//
// A resource is a struct that embeds Meta and tags its attributes (see attributes.go),
// one call of Declare, and Rules given to Serve in an init function. Package api then
// serves it, with filters, paging, tags, quotas and revisions.
package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"neutrino/control/model"
	"neutrino/control/store"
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
	// DefaultQuotas limits projects that have no quota of their own, by the singular
	// name of the resource. What it leaves out is unlimited.
	DefaultQuotas map[string]int
	// SNATPorts are the source ports of a router's address that may be lent.
	SNATPorts model.PortRange
	// An agent is dead after AgentDownTime of silence, and loses its work RescheduleAfter later.
	AgentDownTime, RescheduleAfter time.Duration
	// Now is time.Now by default.
	Now func() time.Time
}

// Core applies the rules to one store.
type Core struct {
	Store  *store.Store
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
	if err := checkSNATPorts(config.SNATPorts); err != nil {
		return nil, err
	}
	if config.Now == nil {
		config.Now = time.Now
	}
	if !slices.Contains([]model.TunnelType{model.TunnelVXLAN, model.TunnelGeneve, model.TunnelGRE}, config.TunnelType) {
		return nil, fmt.Errorf("tunnel type %q is unknown: use vxlan, geneve or gre", config.TunnelType)
	}
	for _, mtu := range []int{config.UnderlayMTU, config.PhysicalMTU} {
		if mtu < 576 || mtu > 65535 {
			return nil, fmt.Errorf("an MTU of %d is out of range: use 576 to 65535", mtu)
		}
	}
	return &Core{Store: s, Config: config}, nil
}

// The roles. Each includes those after it.
const (
	RoleAdmin  = "admin"
	RoleMember = "member"
	RoleReader = "reader"
)

// Caller is who a request comes from.
type Caller struct {
	UserID    string
	ProjectID string
	// Roles are the user's in that project. An admin of any project is an admin of all.
	Roles []string
}

// System is the caller of what the server does on its own or for an agent.
var System = Caller{Roles: []string{RoleAdmin}}

// IsAdmin reports whether the caller may do anything.
func (c Caller) IsAdmin() bool { return slices.Contains(c.Roles, RoleAdmin) }

// CanWrite reports whether the caller may change its project's objects.
func (c Caller) CanWrite() bool {
	return c.IsAdmin() || c.ProjectID != "" && slices.Contains(c.Roles, RoleMember)
}

// CanRead reports whether the caller may see its project's objects.
func (c Caller) CanRead() bool {
	return c.CanWrite() || c.ProjectID != "" && slices.Contains(c.Roles, RoleReader)
}

// Owns reports whether the caller acts for a project.
func (c Caller) Owns(projectID string) bool {
	return c.IsAdmin() || projectID != "" && c.ProjectID == projectID
}

// Tx is a transaction on behalf of a caller.
type Tx struct {
	*store.Tx
	Caller Caller
	Config *Config
	// Now is when the transaction began, in UTC.
	Now time.Time
	// Query is the query string of the request being served, if there is one.
	Query url.Values
}

var errNeedsWrite = errors.New("the transaction must be repeated as a write")

// Read runs a function on a snapshot.
func (c *Core) Read(ctx context.Context, caller Caller, read func(*Tx) error) error {
	err := c.Store.Read(ctx, c.as(caller, read))
	if errors.Is(err, errNeedsWrite) {
		return c.Write(ctx, caller, read)
	}
	return err
}

// Write runs a function as the only writer, and keeps nothing if it returns an error.
func (c *Core) Write(ctx context.Context, caller Caller, write func(*Tx) error) error {
	return c.Store.Write(ctx, c.as(caller, write))
}

func (c *Core) as(caller Caller, run func(*Tx) error) func(*store.Tx) error {
	return func(tx *store.Tx) error {
		return run(&Tx{Tx: tx, Caller: caller, Config: &c.Config, Now: c.Config.Now().UTC()})
	}
}

// needWrite lets a read create something on first use: in a Read it returns the error
// that makes Read start again as a Write.
func (tx *Tx) needWrite() error {
	if tx.Sequence() == 0 {
		return errNeedsWrite
	}
	return nil
}

// AsSystem is the same transaction without the caller's restrictions.
func (tx *Tx) AsSystem() *Tx {
	system := *tx
	system.Caller = System
	return &system
}
