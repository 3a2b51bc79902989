/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Classifies an uplink's frame, at XDP or TC: a tunnel's, a frontend's or the host's own. */
#pragma once

#include "route.h"
#include "tunnel.h"

INLINE void start_at_wire(struct packet *pkt, __u32 vni)
{
	pkt->port_vni = vni;
	read_clock(pkt);
	if (HOOK_MEETS_PORTS && unlikely(pkt->is.is_fragment))
		match_fragments(vni);
	start_path(pkt);
}

CALLED int search_uplinks(__u32 ifindex)
{
	for (int place = 1; place < MAX_UPLINK_DEVICES; place++)
		if (uplinks.devices[place].ifindex == ifindex)
			return place;
	return 0;
}

INLINE const struct uplink_device *uplink_device_at(__u64 place)
{
	OPAQUE(place);
	return &uplinks.devices[place % MAX_UPLINK_DEVICES];
}

/* A NIC delivers frames in batches, so this looks first where the previous one's device was. */
INLINE const struct uplink_device *find_uplink_device(__u8 *place, __u32 ifindex)
{
	if (unlikely(uplink_device_at(*place)->ifindex != ifindex))
		*place = search_uplinks(ifindex);
	return uplink_device_at(*place);
}

/* Adds to a counter of the uplink that classify_wire has found. */
#define COUNT_AT_UPLINK(pkt, counter, packets)                                        \
	do {                                                                          \
		struct uplink_counts *counts =                                        \
			lookup(uplink_counts, uplink_device_at((pkt)->inlet)->place); \
		if (counts)                                                           \
			counts->counter += (packets);                                 \
	} while (0)

/* For the same reason, each CPU caches the segment of its previous frame. */
INLINE const struct segment *find_segment(struct packet *pkt, __u32 ifindex)
{
	struct segment_key key = { .ifindex = ifindex, .vlan = pkt->vlan };
	__u32 generation = read_signal(SIGNAL_GENERATION);
	struct last_segment *last = &pkt->last_segment;
	struct segment *segment;

	if (likely(last->key.ifindex == key.ifindex && last->key.vlan == key.vlan &&
		   last->generation == generation))
		return &last->segment;
	segment = bpf_map_lookup_elem(&segments, &key);
	if (!segment)
		return NULL;
	*last = (struct last_segment){ key, *segment, generation,
				       last->generation == generation ? last->routed_vni : 0 };
	return &last->segment;
}

/* Finds the routed network of the packet's destination, and notes it in pkt->last_segment. Returns
 * the kind of its route, and for a scoped prefix leaves the router's address in pkt->neighbor.
 */
CALLED enum route_kind find_routed_network(void)
{
	struct route *route;

	USE_PACKET;
	route = find_route(FABRIC_TABLE, &pkt->ends.destination);
	if (!route || route->kind == ROUTE_LOCAL)
		return ROUTE_NONE;
	pkt->last_segment.routed_vni = route->vni;
	pkt->neighbor.ip = route->kind == ROUTE_VIA ? route->next_hop : pkt->ends.destination;
	return route->kind;
}

/* Returns the frontend that a routed packet is for, or the gateway of the router that has its
 * prefix. Most hosts have one routed network, so this tries that of the previous packet first.
 */
INLINE struct address *find_routed_address(struct packet *pkt, bool *for_prefix)
{
	struct address *address =
		find_address(pkt->last_segment.routed_vni, &pkt->ends.destination);

	if (unlikely(!address)) {
		enum route_kind kind = find_routed_network();

		*for_prefix = kind == ROUTE_VIA;
		if (kind)
			address = find_address(pkt->last_segment.routed_vni, &pkt->neighbor.ip);
	}
	return address && address->kind >= ADDRESS_ROUTER ? address : NULL;
}

/* After a takeover, the old host still steers what is sent to its own MAC. */
INLINE struct address *find_bridged_address(const struct packet *pkt)
{
	struct address *address = find_address(pkt->port_vni, &pkt->ends.destination);

	if (!address || address->kind < ADDRESS_ROUTER ||
	    !mac_equal(&address->mac, &pkt->ethernet.destination) ||
	    (address->kind == ADDRESS_ROUTER && !address->announce))
		return NULL;
	return address;
}

/* pkt->ethernet, l3 and vlan are set. The network that the frame is on is left in pkt->port_vni. */
INLINE enum step classify_wire(context *ctx, struct packet *pkt)
{
	const struct uplink_device *inlet = find_uplink_device(&pkt->inlet, device_ifindex(ctx));
	const struct segment *segment;
	struct address *address = NULL;
	bool for_prefix = false;

	if (unlikely(is_marked(pkt)))
		return drop(pkt, DROP_RESERVED_MAC);
	segment = find_segment(pkt, inlet->uplink ?: device_ifindex(ctx));
	if (!segment)
		return TO_HOST;
	pkt->arrival = ARRIVAL_WIRE;
	/* A frame that we cannot parse may still be the host's, so it is not dropped. */
	if (unlikely(parse_payload(ctx)))
		__builtin_memset(&pkt->is, 0, sizeof(pkt->is));
	if (segment->underlay && pkt->is.ip_version && !pkt->is.later_fragment && is_tunnel(pkt))
		return classify_tunnel(ctx, pkt);
	if (segment->routed && pkt->is.ip_version &&
	    mac_equal(&segment->mac, &pkt->ethernet.destination))
		address = find_routed_address(pkt, &for_prefix);
	pkt->port_vni = address ? pkt->last_segment.routed_vni : segment->vni;
	if (!pkt->port_vni)
		return TO_HOST;
	TRACE(TRACE_FROM_WIRE, event->vni = pkt->port_vni, event->ends = pkt->ends);
	/* XDP leaves fragments to TC, which may have to hold one, or to fragment it further. */
	if (unlikely(!HOOK_MEETS_PORTS && (pkt->is.is_fragment || for_prefix)))
		return ON_SEGMENT;
	if (!address && likely(pkt->is.ip_version && !is_ipv6_discovery(pkt)))
		address = find_bridged_address(pkt);
	if (!address)
		return ON_SEGMENT;
	start_at_wire(pkt, pkt->port_vni);
	pkt->path.from_wire = true;
	if (unlikely(for_prefix)) {
		pkt->path.router = address->router;
		return FOR_PREFIX;
	}
	pkt->path.vni = pkt->port_vni;
	/* XDP leaves limits to TC, or a packet that it then passed on would be charged twice. */
	if (unlikely(address->qos & QOS_ON_ARRIVAL))
		return TO_ROUTE;
	return reach_address(pkt, address);
}
