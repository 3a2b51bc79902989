// Package model holds what the server tells agents about its objects, and what
// agents report back. These types are the RPC wire format: a Resource changes only
// with a new Version, and any other type only by a field that can be left out.
//
// The REST representations live with their rules in package core.
package model

// Number names an object in the dataplane. The server draws all numbers from one
// sequence and never reuses one, so state left by a deleted object cannot be
// mistaken for another's. Zero means none.
type Number = uint32

// Limits that the dataplane's tables impose. The API refuses what exceeds them.
const (
	// MaxHostNumber is the highest number that a host can be given.
	MaxHostNumber = 4095
	// MaxGroupsPerPort is how many security groups one port can have.
	MaxGroupsPerPort = 32
	// MaxRulesPerSet bounds a firewall policy, and each direction of a security group.
	MaxRulesPerSet = 1024
	// MaxMembersPerPort is how many members of one pool can share a port.
	MaxMembersPerPort = 16
	// SNATBlockSize is how many source ports a block holds. Block n starts at port n*SNATBlockSize.
	SNATBlockSize = 64
)
