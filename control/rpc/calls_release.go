package rpc

import "net/netip"

// Calls by which a host confirms that it no longer delivers the addresses that projects have given up.
var (
	// GetReleases pages through the releases that some host may have yet to confirm, oldest first.
	GetReleases     = Call[ReleaseQuery, ReleasePage]{TopicChanges, "get_releases"}
	ConfirmReleases = Call[Confirmation, None]{TopicL2, "confirm_releases"}
)

// AddressReleased goes to the scope of the release's network or router, whose id it has, and to the address's own hosts.
const AddressReleased Cast = "address_released"

// Release says that an address has been taken from an object.
type Release struct {
	// ID sorts by the time of the release.
	ID      string     `json:"id"`
	VNI     uint32     `json:"vni"`
	Address netip.Addr `json:"ip_address"`
	// Prefix is set if one of a router's ScopedPrefixes has been taken. Address is then its first, and there is no VNI or InUse.
	Prefix netip.Prefix `json:"prefix,omitzero"`
	// From are the objects whose earlier versions have the address.
	From []Ref `json:"from"`
	// InUse means that the same project has the address now, so that the maps may rightly hold it.
	InUse bool `json:"in_use,omitempty"`
}

// ReleaseQuery asks for the releases after an ID, or for all.
type ReleaseQuery struct {
	After string `json:"after,omitempty"`
}

// ReleasePage holds up to MaxBatch releases.
type ReleasePage struct {
	Releases []Release `json:"releases,omitempty"`
	// Next is the next request's After. Every later release has a greater ID.
	Next  string `json:"next"`
	More  bool   `json:"more,omitempty"`
	Epoch int64  `json:"epoch"`
}

// Confirmation replaces the caller's last one. It speaks of the host's maps and of its snapshot.
type Confirmation struct {
	// Holding has the ids of the networks and routers that they hold.
	Holding []string `json:"holding,omitempty"`
	// The addresses of the releases up to the ID Through have left them, but for those in Except.
	Through string   `json:"through,omitempty"`
	Except  []string `json:"except,omitempty"`
	// Epoch is that of the pages, since a restore turns the IDs back.
	Epoch int64 `json:"epoch"`
}
