package api

import (
	"strings"

	"neutrino/control/engine"
)

// missingFeatures are the parts of OpenStack that are not served, by a segment of their paths.
var missingFeatures = map[engine.Dialect]map[string]string{
	engine.Neutron: {
		"auto-allocated-topology": "auto-allocated topologies", "bgp-peers": "dynamic routing", "bgp-speakers": "dynamic routing",
		"bgpvpn": "BGP VPNs", "conntrack_helpers": "conntrack helpers", "default-security-group-rules": "templates of security group rules",
		"flavors": "router flavors", "fw": "firewalls of FWaaS v1", "lbaas": "load balancers under the networking API",
		"local_ips": "local IPs", "log": "packet logging", "metering": "metering",
		"minimum_bandwidth_rules": "guarantees of bandwidth", "alias_minimum_bandwidth_rules": "guarantees of bandwidth",
		"minimum_packet_rate_rules": "guarantees of packet rates", "alias_minimum_packet_rate_rules": "guarantees of packet rates", "ndp_proxies": "NDP proxies",
		"network_segment_ranges": "segment ranges", "segments": "routed provider networks", "service_profiles": "router flavors",
		"sfc": "service function chaining", "taas": "port mirroring", "trunks": "trunks", "vpn": "VPNs",
	},
	engine.Octavia: {
		"amphorae": "amphora machines", "availability_zone_capabilities": "availability zone profiles",
		"availabilityzoneprofiles": "availability zone profiles", "flavor_capabilities": "flavors", "flavorprofiles": "flavors", "flavors": "flavors",
	},
	engine.Barbican: {
		"cas": "certificate authorities", "consumers": "consumers", "orders": "orders for generated secrets",
		"secret-stores": "secret stores", "transport_keys": "transport keys",
	},
}

var serviceNames = map[engine.Dialect]string{engine.Neutron: "Neutron", engine.Octavia: "Octavia", engine.Barbican: "Barbican"}

// notServed is the 404 for a path that has no route.
func notServed(path string) error {
	dialect := dialectOf(path)
	for segment := range strings.SplitSeq(path, "/") {
		if feature := missingFeatures[dialect][segment]; feature != "" {
			return engine.NotFound("HTTPNotFound", "The resource could not be found: this path belongs to %s's %s, a feature that Neutrino lacks.",
				serviceNames[dialect], feature)
		}
	}
	return engine.NotFound("HTTPNotFound", "The resource could not be found: this server does not offer that path.")
}
