/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* ARP and IPv6 neighbour discovery: reading, answering and learning. */
#pragma once

#include "punt.h"
#include "reply.h"

#define MAX_DISCOVERY_OPTIONS 4
#define DISCOVERY_TTL	      255

INLINE int read_arp(struct __sk_buff *skb, struct packet *pkt)
{
	HEADER(struct arp, arp, skb, pkt->l3);

	if (!arp || arp->hardware != bpf_htons(ARP_ETHERNET) ||
	    arp->protocol != bpf_htons(ETH_P_IP) || arp->hardware_length != ETH_ALEN ||
	    arp->protocol_length != sizeof(__be32))
		return -DROP_MALFORMED;
	if (arp->sender_ip)
		ip_from_v4(&pkt->claim.ip, arp->sender_ip);
	ip_from_v4(&pkt->claim.wanted, arp->target_ip);
	pkt->claim.mac = arp->sender_mac;
	pkt->claim.asks =
		arp->operation == bpf_htons(ARP_REQUEST) && arp->sender_ip != arp->target_ip;
	return GO_ON;
}

INLINE int read_ipv6_discovery(struct __sk_buff *skb, struct packet *pkt)
{
	__u32 offset = pkt->is.l4 + sizeof(struct discovery), end = pkt->l3 + pkt->is.length;
	HEADER(struct discovery, message, skb, pkt->is.l4);

	if (!message || offset > end || pkt->is.ttl != DISCOVERY_TTL || ip_is_v4(&message->target))
		return -DROP_MALFORMED;
	pkt->claim.asks = message->type == ICMP6_NEIGHBOR_SOLICITATION;
	pkt->claim.wanted = message->target;
	pkt->claim.ip = pkt->claim.asks ? pkt->sender : pkt->claim.wanted;
	pkt->claim.mac = pkt->ethernet.source;
	for (int i = 0; i < MAX_DISCOVERY_OPTIONS && offset < end; i++) {
		HEADER(struct discovery_option, option, skb, offset);

		if (!option || !option->length)
			return -DROP_MALFORMED;
		if (option->type == (pkt->claim.asks ? OPTION_SOURCE_MAC : OPTION_TARGET_MAC)) {
			pkt->claim.mac = option->mac;
			return GO_ON;
		}
		offset += option->length * 8;
	}
	/* More options than we read could hide a forged MAC. */
	return offset < end ? -DROP_MALFORMED : GO_ON;
}

/* Fills pkt->claim from a packet for which is_discovery holds. */
STAGE int read_claim(struct __sk_buff *skb)
{
	USE_PACKET;
	__builtin_memset(&pkt->claim, 0, sizeof(pkt->claim));
	return pkt->is.is_arp ? read_arp(skb, pkt) : read_ipv6_discovery(skb, pkt);
}

/* Learns the MAC, if we have asked for the address or it is an allowed address pair. */
STAGE int learn(struct __sk_buff *skb, __u32 vni)
{
	struct neighbor *known, heard = { .resolved = true };
	bool awaited;

	USE_PACKET;
	if (ip_is_zero(&pkt->claim.ip) || mac_is_group(&pkt->claim.mac) || mark_of(&pkt->claim.mac))
		return GO_ON;
	pkt->neighbor = (struct address_key){ vni, pkt->claim.ip };
	known = bpf_map_lookup_elem(&neighbors, &pkt->neighbor);
	if (!known) {
		struct address *address = bpf_map_lookup_elem(&addresses, &pkt->neighbor);

		if (!address || address->kind != ADDRESS_SHARED)
			return GO_ON;
	}
	awaited = known && !known->resolved;
	heard.mac = pkt->claim.mac;
	heard.used = known && known->used;
	heard.heard = now_seconds();
	bpf_map_update_elem(&neighbors, &pkt->neighbor, &heard, BPF_ANY);
	if (awaited)
		punt(skb, PUNT_NEIGHBOR_LEARNT, false);
	return GO_ON;
}

INLINE int answer_arp(struct __sk_buff *skb, const struct packet *pkt)
{
	struct ethernet ethernet = { pkt->ethernet.source, pkt->path.source, bpf_htons(ETH_P_ARP) };
	struct arp arp = {
		.hardware = bpf_htons(ARP_ETHERNET),
		.protocol = bpf_htons(ETH_P_IP),
		.hardware_length = ETH_ALEN,
		.protocol_length = sizeof(__be32),
		.operation = bpf_htons(ARP_REPLY),
		.sender_mac = pkt->path.source,
		.sender_ip = WORDS(&pkt->claim.wanted)[3],
		.target_mac = pkt->claim.mac,
		.target_ip = WORDS(&pkt->claim.ip)[3],
	};

	return store(skb, 0, ethernet) || store(skb, ETH_HLEN, arp) ? -DROP_INTERNAL_ERROR :
								      ANSWERED;
}

/* Replies that claim.wanted is at path.source. */
STAGE int answer_claim(struct __sk_buff *skb, __u32 is_router)
{
	struct discovery_option *option;
	struct discovery *advert;

	USE_PACKET;
	if (pkt->is.is_arp)
		return answer_arp(skb, pkt);
	advert = start_reply(pkt);
	advert->type = ICMP6_NEIGHBOR_ADVERTISEMENT;
	advert->flags = ADVERT_SOLICITED | ADVERT_OVERRIDE | (is_router ? ADVERT_ROUTER : 0);
	advert->target = pkt->claim.wanted;
	option = (void *)(advert + 1);
	*option = (struct discovery_option){ OPTION_TARGET_MAC, 1, pkt->path.source };
	pkt->out.source = pkt->claim.wanted;
	return finish_reply(skb, IPPROTO_ICMPV6, sizeof(*advert) + sizeof(*option), DISCOVERY_TTL);
}

INLINE int answer_for(struct __sk_buff *skb, struct packet *pkt, const struct address *address)
{
	pkt->path.source = address->mac;
	return answer_claim(skb, address->kind == ADDRESS_ROUTER);
}
