/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Turning a packet into the answer to its sender: an echo reply, an ICMP error or a TCP reset. */
#pragma once

#include "groups.h"
#include "punt.h"
#include "rewrite.h"

#define ERRORS_PER_SECOND 100

#define REPLY_ETHERNET 2
#define REPLY_IP       (REPLY_ETHERNET + ETH_HLEN)
/* The transport header is built after room for IPv6; an IPv4 header is built just before it. */
#define REPLY_PAYLOAD (REPLY_IP + sizeof(struct ipv6))
#define MAX_REPLY     (sizeof(struct icmp) + MAX_QUOTE)

INLINE void *start_reply(struct packet *pkt)
{
	__builtin_memset(pkt->build, 0, sizeof(pkt->build));
	return pkt->build + REPLY_PAYLOAD;
}

#define MAX_ROOM_CHANGE 0xfff

/* bpf_skb_change_tail refuses a packet that was ever in a tunnel. The kernel will still add or
 * remove bytes after the Ethernet header.
 */
INLINE long resize_at_head(struct __sk_buff *skb, __u32 length)
{
	if (skb->gso_size)
		return -EINVAL;
	for (int i = 0; i < 2 && skb->len > length + MAX_ROOM_CHANGE; i++)
		bpf_skb_adjust_room(skb, -MAX_ROOM_CHANGE, BPF_ADJ_ROOM_MAC, 0);
	return bpf_skb_adjust_room(skb, length - skb->len, BPF_ADJ_ROOM_MAC, 0);
}

/* Replaces the frame with length bytes. The old packet's checksum may have been left for the device
 * to finish, which would spoil the new one; cutting off its start makes the kernel forget that.
 */
INLINE long replace_frame(struct __sk_buff *skb, const struct packet *pkt, const void *frame,
			  __u32 length)
{
	__u32 cut = pkt->is.l4 + 2;
	long error;

	if (bpf_skb_change_tail(skb, length + cut, 0))
		error = resize_at_head(skb, length);
	else
		error = bpf_skb_adjust_room(skb, -cut, BPF_ADJ_ROOM_MAC, 0);
	return error ?: bpf_skb_store_bytes(skb, 0, frame, length, 0);
}

/* Wraps the payload from start_reply in IP, from pkt->out.source and path.source to the sender. */
STAGE enum step finish_reply(struct __sk_buff *skb, __u32 protocol, __u64 size, __u32 hop_limit)
{
	struct ethernet *ethernet;
	__u32 header;
	__u64 sum;
	void *payload;

	USE_PACKET;
	OPAQUE(size);
	if (size > MAX_REPLY)
		return drop(pkt, DROP_INTERNAL_ERROR);
	payload = pkt->build + REPLY_PAYLOAD;
	sum = (__u32)bpf_csum_diff(NULL, 0, payload, MAX_REPLY, 0);
	if (pkt->is.ip_version == 6) {
		struct ipv6 *ip = payload - sizeof(*ip);

		header = sizeof(*ip);
		*ip = (struct ipv6){ bpf_htonl(6U << 28), bpf_htons(size), protocol,
				     hop_limit,		  pkt->out.source, pkt->sender };
		sum += (__u64)(__u32)bpf_csum_diff(NULL, 0, WORDS(&ip->source),
						   2 * sizeof(ip->source), 0) +
		       bpf_htons(size) + bpf_htons(protocol);
	} else {
		struct ipv4 *ip = payload - sizeof(*ip);

		header = sizeof(*ip);
		write_ipv4(ip, &pkt->out.source, &pkt->sender, 0, protocol, size);
		if (protocol == IPPROTO_TCP)
			sum += (__u64)ip->source + ip->destination + bpf_htons(size) +
			       bpf_htons(protocol);
	}
	if (protocol == IPPROTO_TCP)
		((struct tcp *)payload)->checksum = ~fold(sum);
	else
		((struct icmp *)payload)->checksum = ~fold(sum);
	ethernet = payload - header - ETH_HLEN;
	write_ethernet(ethernet, &pkt->ethernet.source, &pkt->path.source, pkt->ethernet.type);
	return replace_frame(skb, pkt, ethernet, ETH_HLEN + header + size) ?
		       drop(pkt, DROP_INTERNAL_ERROR) :
		       ANSWERED;
}

INLINE enum step reply_reset(struct __sk_buff *skb, struct packet *pkt)
{
	__u32 data = pkt->l3 + pkt->is.length - pkt->is.l4 - pkt->is.l4_header;
	__u8 flags = pkt->is.tcp_flags;
	struct tcp *tcp = start_reply(pkt);

	tcp->source_port = bpf_htons(pkt->ends.destination_port);
	tcp->destination_port = bpf_htons(pkt->ends.source_port);
	tcp->words = sizeof(*tcp) / 4 << 4;
	if (flags & TCP_ACK) {
		tcp->flags = TCP_RST;
		tcp->sequence = bpf_htonl(pkt->acknowledged);
	} else {
		tcp->flags = TCP_RST | TCP_ACK;
		tcp->acknowledged =
			bpf_htonl(pkt->sequence + data + !!(flags & TCP_SYN) + (flags & TCP_FIN));
	}
	return finish_reply(skb, IPPROTO_TCP, sizeof(*tcp), DEFAULT_TTL);
}

/* The ICMP type * 256 + code that tells a sender of the drop, or 0 if it is to be silent. */
INLINE __u16 error_for(__u32 reason, bool ipv6)
{
	switch (reason) {
	case DROP_TTL_EXCEEDED:
		return (ipv6 ? ICMP6_TIME_EXCEEDED : ICMP4_TIME_EXCEEDED) << 8;
	case DROP_TOO_BIG:
		return ipv6 ? ICMP6_TOO_BIG << 8 : ICMP4_UNREACHABLE << 8 | 4;
	case DROP_NO_ROUTE:
		return (ipv6 ? ICMP6_UNREACHABLE : ICMP4_UNREACHABLE) << 8;
	case DROP_NO_NEIGHBOR:
		return ipv6 ? ICMP6_UNREACHABLE << 8 | 3 : ICMP4_UNREACHABLE << 8 | 1;
	case DROP_PORT_CLOSED:
	case DROP_FIREWALL_REJECTED:
	case DROP_NO_MEMBER:
	case DROP_CONNECTION_LIMIT:
		return ipv6 ? ICMP6_UNREACHABLE << 8 | 4 : ICMP4_UNREACHABLE << 8 | 3;
	default:
		return 0;
	}
}

INLINE enum step reply_error(struct __sk_buff *skb, struct packet *pkt, __u16 error)
{
	struct icmp *icmp = start_reply(pkt);
	__u32 quoted = pkt->is.length < MAX_QUOTE ? pkt->is.length : MAX_QUOTE;

	icmp->type = error >> 8;
	icmp->code = error;
	icmp->mtu = bpf_htons(pkt->path.mtu);
	if (load_some(skb, pkt->l3, icmp + 1, quoted, MAX_QUOTE))
		return drop(pkt, DROP_INTERNAL_ERROR);
	return finish_reply(skb, pkt->is.ip_version == 6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP,
			    sizeof(*icmp) + quoted, DEFAULT_TTL);
}

INLINE bool is_unicast(const struct ip *ip)
{
	if (ip_is_v4(ip))
		return ip->bytes[12] != 0 && ip->bytes[12] < 224;
	return ip->bytes[0] != 0xff && !ip_is_zero(ip);
}

/* Counts a drop and, where a router or a closed port would, answers it. */
STAGE enum step refuse(struct __sk_buff *skb, enum drop_reason reason)
{
	bool refused = reason == DROP_NO_MEMBER || reason == DROP_CONNECTION_LIMIT;
	struct counter *counter;
	struct counts *counts;
	struct route *back;
	__u16 error;

	USE_PACKET;
	if (hold_fragment(skb, pkt, reason))
		return CONSUMED;
	record_drop(skb, reason);
	if (!pkt->is.ip_version || pkt->is.is_error || pkt->is.later_fragment ||
	    pkt->is.tcp_flags & TCP_RST || mac_is_group(&pkt->ethernet.destination) ||
	    !is_unicast(&pkt->sender) || !is_unicast(&pkt->ends.destination))
		return CONSUMED;
	counter = refused ? find_counter(pkt->path.listener, 0) : NULL;
	if (counter)
		counter->connections++;
	pkt->out.source = pkt->ends.destination;
	pkt->path.source = pkt->ethernet.destination;
	if (pkt->is.protocol == IPPROTO_TCP &&
	    (refused || (reason == DROP_NO_FLOW && pkt->path.picked_up)))
		return reply_reset(skb, pkt) == ANSWERED ? ANSWERED : CONSUMED;

	error = error_for(reason, pkt->is.ip_version == 6);
	if (!error || (reason == DROP_TOO_BIG && !pkt->path.mtu))
		return CONSUMED;
	counts = find_rate_limits(pkt);
	if (!counts || !within_limit(reason == DROP_TOO_BIG ? &counts->too_big : &counts->errors,
				     ERRORS_PER_SECOND))
		return CONSUMED;
	/* An error about forwarding comes from the router's interface that faces the sender. */
	back = refused || reason == DROP_PORT_CLOSED ? NULL :
						       find_route(pkt->path.speaker, &pkt->sender);
	if (back && !ip_is_zero(&back->local))
		pkt->out.source = back->local;
	return reply_error(skb, pkt, error) == ANSWERED ? ANSWERED : CONSUMED;
}

/* In place, so that a ping of any size works, a fragment at a time. */
STAGE enum step reply_ping(struct __sk_buff *skb, __u32 of_vip)
{
	__u8 request, reply;

	USE_PACKET;
	if (of_vip && !vip_allows(pkt))
		return drop(pkt, DROP_VIP_DENIED);
	request = pkt->is.service_port >> 8;
	reply = pkt->is.ip_version == 4 ? ICMP4_ECHO_REPLY : ICMP6_ECHO_REPLY;
	if (turn_round(skb, pkt, true) || rewrite_ttl(skb, pkt, DEFAULT_TTL))
		return drop(pkt, DROP_INTERNAL_ERROR);
	if (!pkt->is.later_fragment &&
	    (store(skb, pkt->is.l4, reply) ||
	     bpf_l4_csum_replace(skb, pkt->is.l4 + offsetof(struct icmp, checksum),
				 bpf_htons(request << 8), bpf_htons(reply << 8), sizeof(__u16))))
		return drop(pkt, DROP_INTERNAL_ERROR);
	return ANSWERED;
}

/* Turns a drop or a ping into ANSWERED or CONSUMED. Any other step is returned as it is. */
INLINE enum step answer(struct __sk_buff *skb, const struct packet *pkt, enum step step)
{
	if (unlikely(step == PING || step == PING_VIP))
		step = reply_ping(skb, step == PING_VIP);
	return likely(step != DROPPED) ? step : refuse(skb, pkt->reason);
}
