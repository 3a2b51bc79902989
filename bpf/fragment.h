/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Fragmenting IPv4 that allows it, where the next link is too small. */
#pragma once

#include "encap.h"
#include "punt.h"

#define MAX_FRAGMENTS 32

/* A packet from a port may leave its checksum to the device, which cannot compute it over
 * fragments. ICMP, fragments and packets from the wire always have complete checksums.
 */
INLINE bool may_be_unfinished(struct __sk_buff *skb, const struct packet *pkt)
{
	return skb->gso_size ||
	       (pkt->arrival != ARRIVAL_WIRE && !pkt->is.is_fragment && !is_icmp(pkt));
}

INLINE bool can_fragment(struct __sk_buff *skb, const struct packet *pkt)
{
	return pkt->is.may_fragment && (skb->gso_size || pkt->is.length <= MAX_FRAME);
}

/* Replaces the payload, after header bytes of IP, with size bytes of the saved one at offset. */
STAGE enum drop_reason make_fragment(struct __sk_buff *skb, __u32 header, __u64 offset, __u64 size,
				     __u32 fragment)
{
	struct large_buffer *saved = lookup(large_buffers, BUFFER_FRAGMENT);
	struct ipv4 ip;
	__u64 change;

	size--; /* as in load_some */
	OPAQUE(offset);
	OPAQUE(size);
	if (!saved || offset > MAX_FRAME || size >= MAX_FRAME)
		return DROP_INTERNAL_ERROR;
	OPAQUE(size);
	size++;
	if (bpf_skb_change_tail(skb, ETH_HLEN + header + size, 0) ||
	    bpf_skb_store_bytes(skb, ETH_HLEN + header, saved->bytes + offset, size, 0) ||
	    load_bytes(skb, ETH_HLEN, &ip, sizeof(ip)))
		return DROP_INTERNAL_ERROR;
	change = change16(ip.length, bpf_htons(header + size)) +
		 change16(ip.fragment, bpf_htons(fragment));
	ip.length = bpf_htons(header + size);
	ip.fragment = bpf_htons(fragment);
	ip.checksum = updated_checksum(ip.checksum, change);
	return store(skb, ETH_HLEN, ip) ? DROP_INTERNAL_ERROR : DROP_NONE;
}

/* Sends each fragment through to_trunk. That runs before the clone returns and overwrites this
 * CPU's struct packet, so pkt must not be read once the first fragment has gone.
 */
STAGE enum drop_reason send_fragments(struct __sk_buff *skb)
{
	struct large_buffer *saved = lookup(large_buffers, BUFFER_FRAGMENT);
	__u32 header, stride, mark, offset = 0;
	__be16 fragment;
	__u64 total;

	USE_PACKET;
	header = pkt->is.l4 - pkt->l3;
	total = pkt->is.length - header;
	stride = (pkt->path.mtu - header) & ~7;
	mark = SKB_INJECT | pkt->path.to.vni;
	if (total > stride * MAX_FRAGMENTS)
		return DROP_TOO_BIG;
	if (!saved || load_some(skb, pkt->is.l4, saved->bytes, total, MAX_FRAME) ||
	    load_bytes(skb, pkt->l3 + offsetof(struct ipv4, fragment), &fragment,
		       sizeof(fragment)) ||
	    set_vlan(skb, 0))
		return DROP_INTERNAL_ERROR;
	skb->mark = mark;
	for (int i = 0; i < MAX_FRAGMENTS && offset < total; i++, offset += stride) {
		bool more = total - offset > stride;
		enum drop_reason reason = make_fragment(
			skb, header, offset, more ? stride : total - offset,
			(bpf_ntohs(fragment) + offset / 8) | (more ? IPV4_MORE_FRAGMENTS : 0));

		if (reason)
			return reason;
		bpf_clone_redirect(skb, settings.trunk_ifindex, 0);
	}
	return DROP_NONE;
}
