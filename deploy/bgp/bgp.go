// Package bgp has the routing daemons' configurations, so that a lab runs the very files that users copy.
package bgp

import _ "embed"

// BIRD is bird.conf.
//
//go:embed bird.conf
var BIRD string

// FRR is frr.conf.
//
//go:embed frr.conf
var FRR string
