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
	*last = (struct last_segment){ key, *segment, generation };
	return &last->segment;
}

/* pkt->ethernet, l3 and vlan are set. The network that the frame is on is left in pkt->port_vni. */
INLINE enum step classify_wire(context *ctx, struct packet *pkt)
{
	const struct uplink_device *inlet = find_uplink_device(&pkt->inlet, device_ifindex(ctx));
	const struct segment *segment;
	struct address *address;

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
	if (!segment->vni)
		return TO_HOST;
	pkt->port_vni = segment->vni;
	TRACE(TRACE_FROM_WIRE, event->vni = segment->vni, event->ends = pkt->ends);
	/* XDP leaves fragments to TC, which may have to hold one, or to fragment it further. */
	if (unlikely(!pkt->is.ip_version || is_ipv6_discovery(pkt) ||
		     (!HOOK_MEETS_PORTS && pkt->is.is_fragment)))
		return ON_SEGMENT;

	/* After a takeover, the old host still steers what is sent to its own MAC. */
	address = find_address(segment->vni, &pkt->ends.destination);
	if (!address || address->kind < ADDRESS_ROUTER ||
	    !mac_equal(&address->mac, &pkt->ethernet.destination) ||
	    (address->kind == ADDRESS_ROUTER && !address->announce))
		return ON_SEGMENT;
	start_at_wire(pkt, segment->vni);
	pkt->path.vni = segment->vni;
	pkt->path.from_wire = true;
	return reach_address(pkt, address);
}
