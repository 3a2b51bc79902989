/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* ARP and IPv6 neighbour discovery: reading, answering and learning. */
#pragma once

#include "punt.h"
#include "reply.h"

#define MAX_DISCOVERY_OPTIONS 4
#define DISCOVERY_TTL	      255

INLINE enum drop_reason read_arp(struct __sk_buff *skb, struct packet *pkt)
{
	HEADER(struct arp, arp, skb, pkt->l3);

	if (!arp || arp->hardware != bpf_htons(ARP_ETHERNET) ||
	    arp->protocol != bpf_htons(ETH_P_IP) || arp->hardware_length != ETH_ALEN ||
	    arp->protocol_length != sizeof(__be32))
		return DROP_MALFORMED;
	if (arp->sender_ip)
		ip_from_v4(&pkt->claim.ip, arp->sender_ip);
	ip_from_v4(&pkt->claim.wanted, arp->target_ip);
	pkt->claim.mac = arp->sender_mac;
	pkt->claim.asks =
		arp->operation == bpf_htons(ARP_REQUEST) && arp->sender_ip != arp->target_ip;
	return DROP_NONE;
}

INLINE enum drop_reason read_ipv6_discovery(struct __sk_buff *skb, struct packet *pkt)
{
	__u32 offset = pkt->is.l4 + sizeof(struct discovery), end = pkt->l3 + pkt->is.length;
	HEADER(struct discovery, message, skb, pkt->is.l4);

	if (!message || offset > end || pkt->is.ttl != DISCOVERY_TTL || ip_is_v4(&message->target))
		return DROP_MALFORMED;
	pkt->claim.asks = message->type == ICMP6_NEIGHBOR_SOLICITATION;
	pkt->claim.wanted = message->target;
	pkt->claim.ip = pkt->claim.asks ? pkt->sender : pkt->claim.wanted;
	pkt->claim.mac = pkt->ethernet.source;
	for (int i = 0; i < MAX_DISCOVERY_OPTIONS && offset < end; i++) {
		HEADER(struct discovery_option, option, skb, offset);

		if (!option || !option->length)
			return DROP_MALFORMED;
		if (option->type == (pkt->claim.asks ? OPTION_SOURCE_MAC : OPTION_TARGET_MAC)) {
			pkt->claim.mac = option->mac;
			return DROP_NONE;
		}
		offset += option->length * 8;
	}
	/* More options than we read could hide a forged MAC. */
	return offset < end ? DROP_MALFORMED : DROP_NONE;
}

/* Fills pkt->claim from a packet for which is_discovery holds. */
STAGE enum drop_reason read_claim(struct __sk_buff *skb)
{
	USE_PACKET;
	__builtin_memset(&pkt->claim, 0, sizeof(pkt->claim));
	return pkt->is.is_arp ? read_arp(skb, pkt) : read_ipv6_discovery(skb, pkt);
}

/* Notes where the claim came from, if its MAC is no one port's. Both are 0 for a physical network.
 */
STAGE bool learn_station(__u32 host, __u32 ifindex)
{
	struct station here = { host, ifindex };
	struct endpoint_key key = {};

	USE_PACKET;
	key.vni = pkt->port_vni;
	key.mac = pkt->claim.mac;
	if (bpf_map_lookup_elem(&endpoints, &key))
		return false;
	return !(host || ifindex ? bpf_map_update_elem(&stations, &key, &here, BPF_ANY) :
				   bpf_map_delete_elem(&stations, &key));
}

/* Learns the MAC, if we have asked for the address or it is an allowed address pair. */
STAGE bool learn(struct __sk_buff *skb, __u32 host, __u32 ifindex)
{
	struct neighbor *known, was = {};
	__u32 *moves;

	USE_PACKET;
	if (ip_is_zero(&pkt->claim.ip) || mac_is_group(&pkt->claim.mac) || mark_of(&pkt->claim.mac))
		return false;
	learn_station(host, ifindex);
	pkt->neighbor = (struct address_key){ pkt->port_vni, pkt->claim.ip };
	known = bpf_map_lookup_elem(&neighbors, &pkt->neighbor);
	if (known) {
		was = *known;
	} else {
		struct address *address = bpf_map_lookup_elem(&addresses, &pkt->neighbor);

		if (!address || address->kind != ADDRESS_SHARED)
			return false;
	}
	bpf_map_update_elem(&neighbors, &pkt->neighbor,
			    &(struct neighbor){ pkt->claim.mac, true, was.used, now_seconds() },
			    BPF_ANY);
	moves = lookup(signals, SIGNAL_NEIGHBORS);
	if (moves && was.resolved && !mac_equal(&was.mac, &pkt->claim.mac))
		__sync_fetch_and_add(moves, 1);
	if (known && !was.resolved)
		punt(skb, PUNT_NEIGHBOR_LEARNT, false);
	return true;
}

INLINE enum step answer_arp(struct __sk_buff *skb, struct packet *pkt)
{
	struct ethernet *ethernet = writable_at(skb, 0, ETH_HLEN + sizeof(struct arp));
	struct arp *arp = (void *)(ethernet + 1);

	if (!ethernet)
		return drop(pkt, DROP_INTERNAL_ERROR);
	write_ethernet(ethernet, &pkt->ethernet.source, &pkt->path.source, pkt->ethernet.type);
	arp->operation = bpf_htons(ARP_REPLY);
	arp->target_mac = arp->sender_mac;
	arp->target_ip = arp->sender_ip;
	arp->sender_mac = pkt->path.source;
	arp->sender_ip = WORDS(&pkt->claim.wanted)[3];
	return ANSWERED;
}

/* Replies that claim.wanted is at the address's MAC. */
STAGE enum step answer_for(struct __sk_buff *skb, const struct address *address)
{
	struct discovery_option *option;
	struct discovery *advert;

	USE_PACKET;
	if (!address)
		return drop(pkt, DROP_INTERNAL_ERROR);
	pkt->path.source = address->mac;
	if (pkt->is.is_arp)
		return answer_arp(skb, pkt);
	advert = start_reply(pkt);
	advert->type = ICMP6_NEIGHBOR_ADVERTISEMENT;
	advert->flags = ADVERT_SOLICITED | ADVERT_OVERRIDE |
			(address->kind == ADDRESS_ROUTER ? ADVERT_ROUTER : 0);
	advert->target = pkt->claim.wanted;
	option = (void *)(advert + 1);
	*option = (struct discovery_option){ OPTION_TARGET_MAC, 1, pkt->path.source };
	pkt->out.source = pkt->claim.wanted;
	return finish_reply(skb, IPPROTO_ICMPV6, sizeof(*advert) + sizeof(*option), DISCOVERY_TTL);
}
