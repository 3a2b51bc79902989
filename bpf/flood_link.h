/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The flood link: the veth between br-int and the tunnels. Pins and devices call it the trunk. */
#pragma once

#include "discovery.h"
#include "to_port.h"

/* Hosts that only route into the network must also hear answers, and of a shared address's moves.
 */
INLINE bool concerns_routers(struct __sk_buff *skb, const struct packet *pkt, __u32 vni)
{
	return is_discovery(pkt) && !read_claim(skb) && !ip_is_zero(&pkt->claim.ip) &&
	       (!pkt->claim.asks || !find_static_address(vni, &pkt->claim.ip));
}

/* OVS has flooded the frame, tagged with its network's local VLAN. */
OWN_FRAME verdict handle_flooded(struct __sk_buff *skb)
{
	__u32 *vni = lookup(local_vlans, skb->vlan_present ? skb->vlan_tci & VLAN_ID_MASK : 0);
	enum drop_reason reason;

	USE_PACKET;
	if (!vni || !*vni)
		return stop(skb, DROP_UNKNOWN_VLAN);
	reason = parse(skb, pkt);
	if (!reason && may_be_tunnel_gso(skb, pkt))
		return finish(skb, SKB_AGAIN | skb->ifindex);
	if (!reason && set_vlan(skb, 0))
		reason = DROP_INTERNAL_ERROR;
	if (reason)
		return stop(skb, reason);
	if (is_tagged(skb, pkt))
		return stop(skb, DROP_VLAN_TAGGED);
	if (is_marked(pkt))
		return stop(skb, DROP_RESERVED_MAC);
	start_path(pkt);
	pkt->path.to.vni = *vni;
	return stop(skb, flood_hosts(skb, concerns_routers(skb, pkt, *vni)));
}

/* Finds again where a committed frame was going, by its MACs. */
INLINE enum step find_way_on(struct packet *pkt, const struct network *network)
{
	const struct mac *to = &pkt->ethernet.destination;
	__u8 mark = mark_of(&pkt->ethernet.source);

	if (mark == MARK_RELAYED)
		return to_relay(pkt);
	if (is_for_slice(&pkt->ethernet)) {
		pkt->path.vni = pkt->port_vni;
		return reach_slice(mac_number(to), slice_of_mac(to));
	}
	if (mark != MARK_OUTBOUND)
		return switch_frame(pkt, network);
	pkt->path.to.host = host_of_mac(to);
	return pkt->path.to.host ? TO_PLACE : drop(pkt, DROP_NO_GATEWAY);
}

/* For a frame from the agent or the finisher, or a fragment, on the network in its mark. */
STAGE enum step receive_injected(struct __sk_buff *skb, __u32 vni)
{
	struct network *network = find_network(vni);
	enum drop_reason reason;

	USE_PACKET;
	reason = parse(skb, pkt);
	skb->mark = 0;
	if (reason || !network)
		return drop(pkt, reason ?: DROP_UNKNOWN_VNI);
	pkt->arrival = ARRIVAL_WIRE;
	pkt->at_ingress = false;
	pkt->port_vni = vni;
	start_path(pkt);
	pkt->path.to.vni = vni;
	pkt->path.to.mtu = network->mtu;
	return find_way_on(pkt, network);
}

/* For a fragment that the agent has held. */
INLINE verdict receive_again(struct __sk_buff *skb, __u32 vni)
{
	struct network *network = find_network(vni);
	struct segment_key key;
	struct segment *segment;

	if (!network || !network->uplink_ifindex || set_vlan(skb, network->vlan))
		return stop(skb, DROP_NO_GATEWAY);
	/* It may have come by another uplink, for that one's MAC. */
	key = (struct segment_key){ network->uplink_ifindex, network->vlan };
	segment = network->routed ? bpf_map_lookup_elem(&segments, &key) : NULL;
	if (segment && store(skb, 0, segment->mac))
		return stop(skb, DROP_INTERNAL_ERROR);
	skb->mark = 0;
	return bpf_redirect(network->uplink_ifindex, BPF_F_INGRESS);
}
