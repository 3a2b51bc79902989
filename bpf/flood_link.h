/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The flood link: the veth between br-int and the tunnels. Pins and devices call it the trunk. */
#pragma once

#include "discovery.h"
#include "to_port.h"

/* Hosts that only route into the network must also hear when an allowed address pair moves. */
INLINE bool announces_move(struct __sk_buff *skb, const struct packet *pkt, __u32 vni)
{
	return is_discovery(pkt) && !read_claim(skb) && !ip_is_zero(&pkt->claim.ip) &&
	       !find_static_address(vni, &pkt->claim.ip);
}

/* OVS has flooded the frame, tagged with its network's local VLAN. */
OWN_FRAME verdict handle_flooded(struct __sk_buff *skb)
{
	__u32 *vni = lookup(local_vlans, skb->vlan_present ? skb->vlan_tci & VLAN_ID_MASK : 0);
	enum drop_reason reason;

	USE_PACKET;
	if (!vni || !*vni)
		return stop(skb, DROP_UNKNOWN_VLAN);
	reason = set_vlan(skb, 0) ? DROP_INTERNAL_ERROR : parse(skb, pkt);
	if (reason)
		return stop(skb, reason);
	if (is_tagged(skb, pkt))
		return stop(skb, DROP_VLAN_TAGGED);
	if (is_marked(pkt))
		return stop(skb, DROP_RESERVED_MAC);
	start_path(pkt);
	pkt->path.to.vni = *vni;
	return stop(skb, flood_hosts(skb, announces_move(skb, pkt, *vni)));
}

/* Delivers a complete frame from the agent, or a fragment, on the network in its mark. */
INLINE verdict handle_injected(struct __sk_buff *skb, __u32 vni)
{
	struct network *network = find_network(vni);
	enum drop_reason reason;

	USE_PACKET;
	reason = parse(skb, pkt);
	skb->mark = 0;
	if (reason || !network)
		return stop(skb, reason ?: DROP_UNKNOWN_VNI);
	pkt->arrival = ARRIVAL_WIRE;
	pkt->at_ingress = false;
	pkt->port_vni = vni;
	start_path(pkt);
	pkt->path.to.vni = vni;
	if (mark_of(&pkt->ethernet.source) == MARK_RELAYED)
		return send(skb, to_relay(pkt));
	return send(skb, switch_frame(pkt, network));
}
