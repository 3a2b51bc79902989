/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Encapsulating and decapsulating at TC, in ways that keep GSO working. */
#pragma once

#include "rewrite.h"
#include "tunnel.h"

/* The receiver's kernel cannot decapsulate a payload that is shorter than an IP header. */
#define MIN_FRAME 60

INLINE long set_vlan(struct __sk_buff *skb, __u16 vlan)
{
	if (skb->vlan_present && bpf_skb_vlan_pop(skb))
		return -1;
	return vlan ? bpf_skb_vlan_push(skb, bpf_htons(ETH_P_8021Q), vlan) : 0;
}

/* Makes room for the outer headers, which set_tunnel_peer then fills in. DROP_UNSUPPORTED means
 * that the packet must be segmented first.
 */
STAGE enum drop_reason encapsulate(struct __sk_buff *skb)
{
	__u32 room = tunnel_size() + ETH_HLEN;
	__u64 flags;
	long error;

	USE_PACKET;
	if (set_vlan(skb, 0))
		return DROP_INTERNAL_ERROR;
	if (unlikely(!pkt->is.ip_version)) {
		if (skb->len < MIN_FRAME && bpf_skb_change_tail(skb, MIN_FRAME, 0))
			return DROP_INTERNAL_ERROR;
		return bpf_skb_change_head(skb, room, 0) ? DROP_INTERNAL_ERROR : DROP_NONE;
	}
	flags = BPF_F_ADJ_ROOM_FIXED_GSO | BPF_F_ADJ_ROOM_ENCAP_L2_ETH |
		BPF_F_ADJ_ROOM_ENCAP_L2(ETH_HLEN) |
		(ip_is_v4(&settings.tunnel_ip) ? BPF_F_ADJ_ROOM_ENCAP_L3_IPV4 :
						 BPF_F_ADJ_ROOM_ENCAP_L3_IPV6) |
		(settings.tunnel_type == TUNNEL_GRE ? BPF_F_ADJ_ROOM_ENCAP_L4_GRE :
						      BPF_F_ADJ_ROOM_ENCAP_L4_UDP);
	error = bpf_skb_adjust_room(skb, room, BPF_ADJ_ROOM_MAC, flags);
	/* The kernel cannot segment a tunnel within a tunnel, nor fragment a datagram there. */
	if (unlikely(error) && skb->gso_size)
		return DROP_UNSUPPORTED;
	if (unlikely(error == -EALREADY))
		error = bpf_skb_adjust_room(skb, room, BPF_ADJ_ROOM_MAC, 0);
	return error ? DROP_INTERNAL_ERROR : DROP_NONE;
}

/* Writes, or overwrites, the outer headers for the host. Notes the device in pkt->exit_ifindex. */
STAGE enum drop_reason set_tunnel_peer(struct __sk_buff *skb, __u32 host)
{
	__u32 size = ETH_HLEN + tunnel_size();
	struct ethernet *outer;
	struct host *peer;

	USE_PACKET;
	peer = find_way_to(skb, pkt, host);
	if (!peer)
		return DROP_PEER_UNREACHABLE;
	if (unlikely(linear_length(skb) < size + ETH_HLEN))
		bpf_skb_pull_data(skb, size + ETH_HLEN);
	outer = writable_at(skb, 0, sizeof(*outer));
	if (!outer)
		return DROP_INTERNAL_ERROR;
	write_ethernet(outer, &peer->next_hop, &peer->source, underlay_type());
	if (!write_tunnel(pkt, peer, skb->len - size, outer + 1, CONTEXT_POINTER(skb, data_end)) ||
	    set_vlan(skb, peer->vlan))
		return DROP_INTERNAL_ERROR;
	pkt->exit_ifindex = peer->ifindex;
	return DROP_NONE;
}

/* Follows set_tunnel_peer. */
INLINE enum drop_reason mark_passed_on(struct __sk_buff *skb)
{
	struct ipv6 *ipv6 = writable_at(skb, ETH_HLEN, sizeof(*ipv6));
	struct ipv4 *ipv4 = (void *)ipv6;

	if (!ipv6)
		return DROP_INTERNAL_ERROR;
	if (ip_is_v4(&settings.tunnel_ip)) {
		ipv4->ttl = PASSED_ON_TTL;
		ipv4->checksum =
			updated_checksum(ipv4->checksum, change16(bpf_htons(DEFAULT_TTL << 8),
								  bpf_htons(PASSED_ON_TTL << 8)));
	} else {
		ipv6->ttl = PASSED_ON_TTL;
	}
	return DROP_NONE;
}

/* With these a merged packet no longer counts as tunnelled, so a tap takes it whole. A kernel that
 * lacks them refuses, and changes nothing.
 */
#define DECAP_GRE (1 << 9)
#define DECAP_UDP (1 << 10)

INLINE long strip_room(struct __sk_buff *skb, int size, __u64 flags)
{
	return bpf_skb_adjust_room(skb, -size, BPF_ADJ_ROOM_MAC, BPF_F_ADJ_ROOM_FIXED_GSO | flags);
}

/* Strips the outer headers, leaving the inner frame, whose Ethernet header is in pkt->ethernet. */
STAGE enum drop_reason decapsulate(struct __sk_buff *skb)
{
	const int ipv6_extra = sizeof(struct ipv6) - sizeof(struct ipv4);
	__be16 inner_type;
	__u64 unmark;
	int strip;

	USE_PACKET;
	strip = pkt->inner;
	/* Stripping headers leaves skb->protocol alone; only bpf_skb_change_proto sets it. */
	inner_type = pkt->ethernet.type == bpf_htons(ETH_P_IPV6) ? bpf_htons(ETH_P_IPV6) :
								   bpf_htons(ETH_P_IP);
	if (set_vlan(skb, 0))
		return DROP_INTERNAL_ERROR;
	if (skb->protocol != inner_type) {
		if (bpf_skb_change_proto(skb, inner_type, 0))
			return DROP_INTERNAL_ERROR;
		strip += inner_type == bpf_htons(ETH_P_IPV6) ? ipv6_extra : -ipv6_extra;
	}
	unmark = settings.tunnel_type == TUNNEL_GRE ? DECAP_GRE : DECAP_UDP;
	if ((!skb->gso_size || strip_room(skb, strip, unmark)) && strip_room(skb, strip, 0))
		return DROP_MALFORMED;
	pkt->l3 = ETH_HLEN;
	return store_ethernet(skb, &pkt->ethernet) ? DROP_INTERNAL_ERROR : DROP_NONE;
}
