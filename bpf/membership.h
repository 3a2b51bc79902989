/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Whether a flow's remote end, pkt->query.address, is a member of a security group. A member's
 * fixed address counts unless it turns out to be another project's, since projects reuse ranges.
 * Its address pair may be as wide as the world, so it counts only at that port. The remote end's
 * place is worked out only if the rules have met one or the other.
 */
#pragma once

#include "epoch.h"
#include "multipath.h"
#include "neighbor.h"

/* Starts a query about a remote end whose place is not known. */
INLINE void set_remote(struct packet *pkt, const struct ip *address, __u16 port)
{
	struct query *query = &pkt->query;

	query->address = *address;
	query->destination_port = port;
	query->peer = (struct pair_key){
		.bits = WHOLE_KEY(struct pair_key),
		.ip_version = pkt->is.ip_version,
		.address = *address,
	};
	query->owner = 0;
	query->by_fixed_address = query->needs_place = false;
	query->from_stranger = query->is_probe = false;
}

INLINE void set_place(struct query *query, __u32 vni, const struct mac *mac)
{
	query->peer.vni = vni;
	query->peer.mac = *mac;
}

INLINE bool in_address_group(struct packet *pkt, __u32 group)
{
	if (!in_prefix_set(group, &pkt->query.address))
		return false;
	depend_on(pkt, group);
	return true;
}

/* Sets needs_place if the answer could change once more of the place is known. */
INLINE bool in_remote_group(struct packet *pkt, __u32 group)
{
	struct query *query = &pkt->query;
	struct group_project owner = { group, query->owner };

	if (query->from_stranger)
		return false;
	if (in_prefix_set(group, &query->address)) {
		query->by_fixed_address = true;
		depend_on(pkt, group);
		if (!owner.project || bpf_map_lookup_elem(&group_projects, &owner))
			return true;
	}
	query->peer.group = group;
	if (!bpf_map_lookup_elem(&group_pairs, &query->peer))
		return false;
	query->needs_place = mac_is_zero(&query->peer.mac);
	return !query->needs_place;
}

/* Follows one of a router's routes as follow_route would, and returns the next router, or 0. If the
 * way ends at a neighbour, that is left in pkt->neighbor.
 */
INLINE __u32 place_by_route(struct packet *pkt, __u32 router)
{
	struct query *query = &pkt->query;
	struct route *route = find_path(router, &query->address, BY_FLOW, 0);
	struct address *address = NULL;

	if (!route || route->kind == ROUTE_LOCAL)
		return 0;
	if (route->kind == ROUTE_CONNECTED || route->external)
		address = find_static_address(route->vni, &query->address);
	query->is_probe = address && address->kind == ADDRESS_PROBE;
	if (address || route->kind == ROUTE_CONNECTED)
		query->owner = address ? address->project : route->project;
	if (!address && route->kind == ROUTE_VIA) {
		address = find_static_address(route->vni, &route->next_hop);
		if (address && address->kind == ADDRESS_ROUTER)
			return address->router;
	}
	if (address) {
		set_place(query, route->vni, &address->mac);
		return 0;
	}
	query->peer.vni = pkt->neighbor.vni = route->vni;
	pkt->neighbor.ip = route->kind == ROUTE_VIA ? route->next_hop : query->address;
	return 0;
}

/* Finds the network and MAC of pkt->flow's remote end: those of its frames if it is switched, and
 * otherwise those to which the routes lead. Returns false if the MAC is yet to be resolved.
 */
STAGE bool place_remote(void)
{
	struct neighbor *neighbor;
	struct address *sender;
	struct query *query;
	__u32 router;

	USE_PACKET;
	query = &pkt->query;
	router = pkt->flow.router;
	if (!router) {
		sender = find_address(pkt->port_vni, &query->address);
		query->is_probe = sender && sender->kind == ADDRESS_PROBE;
		query->owner = sender ? sender->project : 0;
		set_place(query, pkt->port_vni, &pkt->flow.peer);
		return true;
	}
	for (int i = 0; i < MAX_ROUTERS && router; i++)
		router = place_by_route(pkt, router);
	if (!query->peer.vni || !mac_is_zero(&query->peer.mac))
		return true;
	neighbor = bpf_map_lookup_elem(&neighbors, &pkt->neighbor);
	if (!neighbor || !neighbor->resolved)
		return false;
	neighbor->used = true;
	query->peer.mac = neighbor->mac;
	return true;
}
