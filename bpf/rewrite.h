/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Changing a packet from pkt->ends to pkt->out, at TC. Only the kernel knows whether a
 * transport checksum is finished, left to the device or already verified, so it updates those.
 */
#pragma once

#include "checksum.h"
#include "packet.h"

#define store(skb, offset, value) bpf_skb_store_bytes(skb, offset, &(value), sizeof(value), 0)

INLINE long store_ethernet(struct __sk_buff *skb, const struct ethernet *ethernet)
{
	struct ethernet *header = writable_at(skb, 0, sizeof(*header));

	if (header)
		*header = *ethernet;
	return !header;
}

/* What to add to a sum when count consecutive addresses change. */
INLINE __u32 addresses_change(const struct packet *pkt, struct ip *old, struct ip *new,
			      const __u32 count)
{
	__u64 change = 0;

	if (pkt->is.ip_version == 6)
		return bpf_csum_diff(WORDS(old), count * sizeof(*old), WORDS(new),
				     count * sizeof(*new), 0);
	for (__u32 i = 0; i < count; i++)
		change += (__u64)~WORDS(old + i)[3] + WORDS(new + i)[3];
	return fold(change);
}

/* Writes both addresses of the IP header at l3. Only IPv6's change the sum of the whole header. */
INLINE long store_addresses(struct __sk_buff *skb, __u8 ip_version, __u32 l3,
			    const struct ip *source, const struct ip *destination, __u32 change)
{
	struct ipv4 *ip;

	if (ip_version == 6)
		return store_summed(skb, l3 + offsetof(struct ipv6, source), *source) ?:
			       store_summed(skb, l3 + offsetof(struct ipv6, destination),
					    *destination);
	ip = writable_at(skb, l3, sizeof(*ip));
	if (!ip)
		return -EINVAL;
	ip->source = WORDS(source)[3];
	ip->destination = WORDS(destination)[3];
	ip->checksum = updated_checksum(ip->checksum, change);
	return 0;
}

/* Addresses the frame to its sender. Swapping the addresses keeps the checksums right. */
INLINE long turn_round(struct __sk_buff *skb, const struct packet *pkt, bool ip_too)
{
	struct ethernet ethernet = { pkt->ethernet.source, pkt->ethernet.destination,
				     pkt->ethernet.type };

	return store(skb, 0, ethernet) ||
	       (ip_too && store_addresses(skb, pkt->is.ip_version, pkt->l3, &pkt->ends.destination,
					  &pkt->ends.source, 0));
}

/* Where the transport header has an Internet checksum, or 0. */
INLINE __u32 checksum_offset(const struct packet *pkt)
{
	__u8 protocol = pkt->is.protocol;

	if (protocol == IPPROTO_TCP)
		return offsetof(struct tcp, checksum);
	if (protocol == IPPROTO_UDP || protocol == IPPROTO_UDPLITE || protocol == IPPROTO_DCCP)
		return offsetof(struct udp, checksum);
	return is_icmp(pkt) ? offsetof(struct icmp, checksum) : 0;
}

INLINE bool sums_addresses(const struct packet *pkt)
{
	return pkt->is.protocol != IPPROTO_ICMP;
}

INLINE __u32 ports_change(const struct packet *pkt)
{
	return change16(bpf_htons(pkt->ends.source_port), bpf_htons(pkt->out.source_port)) +
	       change16(bpf_htons(pkt->ends.destination_port),
			bpf_htons(pkt->out.destination_port));
}

INLINE bool ports_differ(const struct packet *pkt)
{
	return pkt->ends.source_port != pkt->out.source_port ||
	       pkt->ends.destination_port != pkt->out.destination_port;
}

/* Writes the ports at l4. For a ping, the one that changed is its identifier. */
INLINE long store_ports(struct __sk_buff *skb, const struct packet *pkt, __u32 l4, __u16 source,
			__u16 destination)
{
	struct udp *header = writable_at(skb, l4, sizeof(*header));

	if (!header)
		return -EINVAL;
	if (unlikely(is_icmp(pkt))) {
		((struct icmp *)header)->id = bpf_htons(
			pkt->ends.source_port != pkt->out.source_port ? pkt->out.source_port :
									pkt->out.destination_port);
	} else {
		header->source_port = bpf_htons(source);
		header->destination_port = bpf_htons(destination);
	}
	return 0;
}

#define SCTP_CHECKSUM_OFFSET 8

STAGE enum drop_reason rewrite_sctp_ports(struct __sk_buff *skb)
{
	__u32 flipped, crc;

	USE_PACKET;
	/* The CRC's change depends on the length of the whole, which a fragment does not tell. */
	if (pkt->is.is_fragment)
		return DROP_UNSUPPORTED;
	if (load_bytes(skb, pkt->is.l4 + SCTP_CHECKSUM_OFFSET, &crc, sizeof(crc)))
		return DROP_MALFORMED;
	flipped = bpf_htonl((__u32)(pkt->ends.source_port ^ pkt->out.source_port) << 16 |
			    (pkt->ends.destination_port ^ pkt->out.destination_port));
	crc ^= crc32c_change(flipped, pkt->l3 + pkt->is.length - pkt->is.l4);
	if (store_ports(skb, pkt, pkt->is.l4, pkt->out.source_port, pkt->out.destination_port) ||
	    store(skb, pkt->is.l4 + SCTP_CHECKSUM_OFFSET, crc))
		return DROP_INTERNAL_ERROR;
	return DROP_NONE;
}

/* Updates the quoted packet's checksum, if quoted. Returns what to add to the error's sum. */
INLINE __u32 rewrite_quoted_checksum(struct __sk_buff *skb, const struct packet *pkt, __u64 change)
{
	__u32 offset = checksum_offset(pkt), at = pkt->is.quote_l4 + offset;
	bool is_udp = pkt->is.protocol == IPPROTO_UDP;
	__u16 old, new;

	if (!offset || at + sizeof(old) > pkt->l3 + pkt->is.length ||
	    load_bytes(skb, at, &old, sizeof(old)) || (is_udp && !old))
		return 0;
	new = updated_checksum(old, change);
	if (is_udp && !new)
		new = 0xffff;
	return store(skb, at, new) ? 0 : change16(old, new);
}

/* Translates an ICMP error and its quote, which must match what the recipient sent. */
STAGE enum drop_reason rewrite_error(struct __sk_buff *skb)
{
	__u32 quoted_change, port_change = 0, outer_change, checksum_at;
	struct ip sender;
	__u64 change;

	USE_PACKET;
	checksum_at = pkt->is.l4 + offsetof(struct icmp, checksum);
	quoted_change = addresses_change(pkt, &pkt->ends.source, &pkt->out.source, 2);
	if (store_addresses(skb, pkt->is.ip_version, pkt->is.l4 + sizeof(struct icmp),
			    &pkt->out.destination, &pkt->out.source, quoted_change))
		return DROP_INTERNAL_ERROR;
	if (ports_differ(pkt)) {
		port_change = ports_change(pkt);
		if (store_ports(skb, pkt, pkt->is.quote_l4, pkt->out.destination_port,
				pkt->out.source_port))
			return DROP_INTERNAL_ERROR;
	}
	change = (__u64)port_change +
		 rewrite_quoted_checksum(
			 skb, pkt, (__u64)port_change + (sums_addresses(pkt) ? quoted_change : 0));

	/* An error from a router on the translated side gets the translated source too. */
	sender = ip_equal(&pkt->ends.source, &pkt->out.source) ? pkt->sender : pkt->out.source;
	outer_change =
		fold((__u64)addresses_change(pkt, &pkt->sender, &sender, 1) +
		     addresses_change(pkt, &pkt->ends.destination, &pkt->out.destination, 1));
	if (store_addresses(skb, pkt->is.ip_version, pkt->l3, &sender, &pkt->out.destination,
			    outer_change) ||
	    bpf_l4_csum_replace(skb, checksum_at, 0, fold(change), 0))
		return DROP_INTERNAL_ERROR;
	if (pkt->is.ip_version == 6 &&
	    bpf_l4_csum_replace(skb, checksum_at, 0, fold((__u64)outer_change + quoted_change),
				BPF_F_PSEUDO_HDR))
		return DROP_INTERNAL_ERROR;
	pkt->sender = sender;
	return DROP_NONE;
}

/* The kernel's helper takes a packet to have one checksum. In a workload's own tunnel, the one that
 * is left to the device is the inner one, and the outer is complete. So unless a UDP checksum is
 * the bare sum of the pseudo-header, we update it ourselves. Returns whether it has.
 */
INLINE bool rewrite_complete_udp(struct __sk_buff *skb, const struct packet *pkt, __u32 change)
{
	struct udp *udp = writable_at(skb, pkt->is.l4, sizeof(*udp));
	__u64 pseudo = bpf_htons(IPPROTO_UDP);

	if (!udp || skb->gso_size || !udp->checksum)
		return false;
	/* The prefix of an IPv4 address adds nothing to the sum. */
	for (int i = 0; i < 4; i++)
		pseudo += (__u64)WORDS(&pkt->ends.source)[i] + WORDS(&pkt->ends.destination)[i];
	if (udp->checksum == fold(pseudo + udp->length))
		return false;
	udp->checksum =
		updated_checksum(udp->checksum, (__u64)change + ports_change(pkt)) ?: 0xffff;
	udp->source_port = bpf_htons(pkt->out.source_port);
	udp->destination_port = bpf_htons(pkt->out.destination_port);
	bpf_csum_update(skb, ~change);
	return true;
}

STAGE enum drop_reason rewrite_ends(struct __sk_buff *skb)
{
	__u32 change, offset;
	__u64 flags;

	USE_PACKET;
	if (unlikely(pkt->is.is_error))
		return rewrite_error(skb);
	change = addresses_change(pkt, &pkt->ends.source, &pkt->out.source, 2);
	if (store_addresses(skb, pkt->is.ip_version, pkt->l3, &pkt->out.source,
			    &pkt->out.destination, change))
		return DROP_INTERNAL_ERROR;
	pkt->sender = pkt->out.source;
	if (unlikely(pkt->is.later_fragment) ||
	    (pkt->is.protocol == IPPROTO_UDP && rewrite_complete_udp(skb, pkt, change)))
		return DROP_NONE;

	offset = checksum_offset(pkt);
	/* For UDP, zero means no checksum: leave it, and write a computed zero as all ones. */
	flags = pkt->is.protocol == IPPROTO_UDP ? BPF_F_MARK_MANGLED_0 : 0;
	if (offset && sums_addresses(pkt) &&
	    bpf_l4_csum_replace(skb, pkt->is.l4 + offset, 0, change, flags | BPF_F_PSEUDO_HDR))
		return DROP_INTERNAL_ERROR;
	if (!ports_differ(pkt))
		return DROP_NONE;
	if (unlikely(pkt->is.protocol == IPPROTO_SCTP))
		return rewrite_sctp_ports(skb);
	if (store_ports(skb, pkt, pkt->is.l4, pkt->out.source_port, pkt->out.destination_port) ||
	    bpf_l4_csum_replace(skb, pkt->is.l4 + offset, 0, ports_change(pkt), flags))
		return DROP_INTERNAL_ERROR;
	return DROP_NONE;
}

/* Keeps the ECN bits. No transport checksum covers the field. */
STAGE enum drop_reason rewrite_dscp(struct __sk_buff *skb, __u32 dscp)
{
	__u8 old, flipped;
	struct ipv4 *ip;
	__be16 first;

	USE_PACKET;
	old = pkt->is.traffic_class;
	flipped = (old >> DSCP_SHIFT ^ dscp) << DSCP_SHIFT;
	if (!flipped)
		return DROP_NONE;
	pkt->is.traffic_class ^= flipped;
	ip = writable_at(skb, pkt->l3, sizeof(*ip));
	if (!ip)
		return DROP_INTERNAL_ERROR;
	if (pkt->is.ip_version == 6) {
		first = *(__be16 *)ip ^ bpf_htons(flipped << (IPV6_CLASS_SHIFT - 16));
		return store_summed(skb, pkt->l3, first) ? DROP_INTERNAL_ERROR : DROP_NONE;
	}
	ip->traffic_class = old ^ flipped;
	ip->checksum =
		updated_checksum(ip->checksum, change16(bpf_htons(old), bpf_htons(old ^ flipped)));
	return DROP_NONE;
}

INLINE long rewrite_ttl(struct __sk_buff *skb, struct packet *pkt, __u8 ttl)
{
	__u8 old = pkt->is.ttl;
	struct ipv4 *ip;

	pkt->is.ttl = ttl;
	if (pkt->is.ip_version == 6)
		return store_summed(skb, pkt->l3 + offsetof(struct ipv6, ttl), ttl);
	ip = writable_at(skb, pkt->l3, sizeof(*ip));
	if (!ip)
		return -EINVAL;
	ip->ttl = ttl;
	ip->checksum =
		updated_checksum(ip->checksum, change16(bpf_htons(old << 8), bpf_htons(ttl << 8)));
	return 0;
}
