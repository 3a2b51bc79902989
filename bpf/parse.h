/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* From a frame to struct packet: IP options, extension headers, fragments and ICMP quotes. */
#pragma once

#include "packet.h"

#define MAX_EXTENSION_HEADERS 6

INLINE bool read_ipv4(context *ctx, __u32 offset, struct parsed *header, struct ip *source,
		      struct ip *destination)
{
	HEADER(struct ipv4, ip, ctx, offset);
	__u16 fragment;

	if (!ip || ip->version_and_length < 0x45 || ip->version_and_length > 0x4f)
		return false;
	fragment = bpf_ntohs(ip->fragment);
	/* A fragment at byte 8 could overwrite the TCP flags that policy saw in the first. */
	if ((fragment & IPV4_OFFSET_MASK) == 1 && ip->protocol == IPPROTO_TCP)
		return false;
	header->length = bpf_ntohs(ip->length);
	header->fragment_id = ip->id;
	header->l4 = offset + (ip->version_and_length & 0xf) * 4;
	header->protocol = header->fragment_protocol = ip->protocol;
	header->ttl = ip->ttl;
	header->traffic_class = ip->traffic_class;
	header->may_fragment = !(fragment & IPV4_DONT_FRAGMENT);
	header->is_fragment = fragment & (IPV4_MORE_FRAGMENTS | IPV4_OFFSET_MASK);
	header->later_fragment = fragment & IPV4_OFFSET_MASK;
	ip_from_v4(source, ip->source);
	ip_from_v4(destination, ip->destination);
	return true;
}

INLINE bool is_extension(__u8 protocol)
{
	return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
	       protocol == IPPROTO_FRAGMENT || protocol == IPPROTO_DSTOPTS;
}

INLINE bool read_ipv6(context *ctx, __u32 offset, struct parsed *header, struct ip *source,
		      struct ip *destination)
{
	HEADER(struct ipv6, ip, ctx, offset);

	if (!ip || bpf_ntohl(ip->version_and_flow) >> 28 != 6)
		return false;
	header->length = sizeof(*ip) + bpf_ntohs(ip->payload_length);
	header->l4 = offset + sizeof(*ip);
	header->protocol = ip->next_header;
	header->ttl = ip->ttl;
	header->traffic_class = bpf_ntohl(ip->version_and_flow) >> IPV6_CLASS_SHIFT;
	*source = ip->source;
	*destination = ip->destination;
	/* These would pass for IPv4 in every table. */
	if (ip_is_v4(source) || ip_is_v4(destination))
		return false;

	for (int i = 0; i < MAX_EXTENSION_HEADERS && is_extension(header->protocol); i++) {
		HEADER(struct ipv6_extension, extension, ctx, header->l4);
		bool is_fragment_header = header->protocol == IPPROTO_FRAGMENT;

		if (!extension)
			return false;
		header->protocol = extension->next_header;
		header->l4 += is_fragment_header ? sizeof(*extension) : (extension->length + 1) * 8;
		if (!is_fragment_header)
			continue;
		header->is_fragment = true;
		header->fragment_id = extension->id;
		header->fragment_protocol = extension->next_header;
		if (extension->fragment & bpf_htons(IPV6_OFFSET_MASK)) {
			header->later_fragment = true;
			return true;
		}
	}
	return !is_extension(header->protocol);
}

INLINE bool read_network(context *ctx, __u8 version, __u32 offset, struct parsed *header,
			 struct ip *source, struct ip *destination)
{
	return version == 4 ? read_ipv4(ctx, offset, header, source, destination) :
			      read_ipv6(ctx, offset, header, source, destination);
}

/* In one store with the padding, for the same reason as ip_from_v4. */
INLINE void set_ports(struct ends *ends, __be16 source, __be16 destination)
{
	*(__u64 *)&ends->source_port = bpf_ntohl((__u32)destination | (__u32)source << 16);
}

/* Gives a ping ports, so that it is tracked like UDP. Any other type is a flow of its own. */
INLINE void read_icmp_ports(__u8 ip_version, const struct icmp *icmp, __u16 *source,
			    __u16 *destination)
{
	if (icmp->type == (ip_version == 4 ? ICMP4_ECHO : ICMP6_ECHO)) {
		*source = bpf_ntohs(icmp->id);
		*destination = PING_PORT;
	} else if (icmp->type == (ip_version == 4 ? ICMP4_ECHO_REPLY : ICMP6_ECHO_REPLY)) {
		*source = PING_PORT;
		*destination = bpf_ntohs(icmp->id);
	} else {
		*source = *destination = icmp->type << 8 | icmp->code;
	}
}

/* An error belongs to the flow that it quotes, and travels as a reply in that flow would. Only
 * eight bytes of the quoted transport header need be there.
 */
STAGE enum drop_reason parse_quote(context *ctx)
{
	struct parsed quote = {};
	struct ip recipient;

	USE_PACKET;
	recipient = pkt->ends.destination;
	if (pkt->is.is_fragment ||
	    !read_network(ctx, pkt->is.ip_version, pkt->is.l4 + sizeof(struct icmp), &quote,
			  &pkt->ends.destination, &pkt->ends.source) ||
	    !ip_equal(&recipient, &pkt->ends.destination))
		return DROP_MALFORMED;
	pkt->is.is_error = true;
	pkt->is.protocol = quote.protocol;
	pkt->is.quote_l4 = quote.l4;
	if (quote.later_fragment) {
		pkt->is.ports_unknown = true;
		return DROP_NONE;
	}
	if (!has_ports(quote.protocol) && !is_icmp(pkt))
		return DROP_NONE;

	HEADER(struct udp, ports, ctx, quote.l4);
	if (!ports || quote.l4 + sizeof(*ports) > pkt->l3 + pkt->is.length)
		return DROP_MALFORMED;
	if (is_icmp(pkt)) {
		read_icmp_ports(pkt->is.ip_version, (const struct icmp *)ports,
				&pkt->ends.destination_port, &pkt->ends.source_port);
	} else {
		set_ports(&pkt->ends, ports->destination_port, ports->source_port);
	}
	return DROP_NONE;
}

INLINE enum drop_reason parse_icmp(context *ctx, struct packet *pkt)
{
	HEADER(struct icmp, icmp, ctx, pkt->is.l4);
	__u8 type;

	if (!icmp)
		return DROP_MALFORMED;
	type = icmp->type;
	pkt->is.l4_header = sizeof(*icmp);
	pkt->is.service_port = type << 8 | icmp->code;
	if (pkt->is.ip_version == 4 ? type == ICMP4_UNREACHABLE || type == ICMP4_TIME_EXCEEDED ||
					      type == ICMP4_PARAMETER_PROBLEM :
				      type >= ICMP6_UNREACHABLE && type <= ICMP6_PARAMETER_PROBLEM)
		return parse_quote(ctx);
	read_icmp_ports(pkt->is.ip_version, icmp, &pkt->ends.source_port,
			&pkt->ends.destination_port);
	pkt->is.link_control = pkt->is.ip_version == 6 &&
			       ((type >= ICMP6_LISTENER_QUERY && type <= ICMP6_REDIRECT) ||
				type == ICMP6_LISTENER_REPORT_V2);
	/* Fragmenting these serves only to hide them (RFC 6980). */
	return pkt->is.link_control && pkt->is.is_fragment ? DROP_MALFORMED : DROP_NONE;
}

INLINE bool is_dhcp(__u8 ip_version, __u16 source_port, __u16 destination_port)
{
	__u16 low = ip_version == 4 ? DHCPV4_SERVER : DHCPV6_CLIENT;

	return (source_port == low && destination_port == low + 1) ||
	       (source_port == low + 1 && destination_port == low);
}

INLINE enum drop_reason parse_transport(context *ctx, struct packet *pkt)
{
	if (pkt->is.protocol == IPPROTO_TCP) {
		HEADER(struct tcp, tcp, ctx, pkt->is.l4);

		if (!tcp || tcp->words >> 4 < sizeof(*tcp) / 4)
			return DROP_MALFORMED;
		set_ports(&pkt->ends, tcp->source_port, tcp->destination_port);
		pkt->sequence = bpf_ntohl(tcp->sequence);
		pkt->acknowledged = bpf_ntohl(tcp->acknowledged);
		pkt->is.tcp_flags = tcp->flags;
		pkt->is.l4_header = (tcp->words >> 4) * 4;
	} else if (has_ports(pkt->is.protocol)) {
		HEADER(struct udp, udp, ctx, pkt->is.l4);

		if (!udp)
			return DROP_MALFORMED;
		set_ports(&pkt->ends, udp->source_port, udp->destination_port);
		pkt->is.l4_header = sizeof(*udp);
		pkt->is.link_control = pkt->is.protocol == IPPROTO_UDP &&
				       is_dhcp(pkt->is.ip_version, pkt->ends.source_port,
					       pkt->ends.destination_port);
	} else if (is_icmp(pkt)) {
		return parse_icmp(ctx, pkt);
	}
	pkt->is.service_port = pkt->ends.destination_port;
	return DROP_NONE;
}

/* Reads the Ethernet header at offset, and nothing more. */
INLINE enum drop_reason parse_ethernet(context *ctx, struct packet *pkt, __u32 offset)
{
	HEADER(struct ethernet, ethernet, ctx, offset);

	if (!ethernet)
		return DROP_MALFORMED;
	pkt->ethernet = *ethernet;
	pkt->l3 = offset + sizeof(*ethernet);
	return DROP_NONE;
}

/* Reads what follows the Ethernet header. A frame that is not IP is no error. */
STAGE enum drop_reason parse_payload(context *ctx)
{
	__u32 available;
	__u8 version;
	enum drop_reason reason;

	USE_PACKET;
	__builtin_memset(&pkt->is, 0, sizeof(pkt->is));
	if (pkt->ethernet.type == bpf_htons(ETH_P_IP)) {
		version = 4;
	} else if (pkt->ethernet.type == bpf_htons(ETH_P_IPV6)) {
		version = 6;
	} else {
		pkt->is.is_arp = pkt->ethernet.type == bpf_htons(ETH_P_ARP);
		return DROP_NONE;
	}
	if (!read_network(ctx, version, pkt->l3, &pkt->is, &pkt->ends.source,
			  &pkt->ends.destination))
		return DROP_MALFORMED;
	available = length_for(ctx, pkt->l3 + pkt->is.length) - pkt->l3;
	/* A GSO packet can outgrow its length field. */
	if (segment_size(ctx))
		pkt->is.length = available;
	pkt->is.ip_version = version;
	pkt->sender = pkt->ends.source;
	set_ports(&pkt->ends, 0, 0);

	reason = pkt->is.later_fragment ? DROP_NONE : parse_transport(ctx, pkt);
	if (pkt->is.length > available || pkt->is.l4 + pkt->is.l4_header > pkt->l3 + pkt->is.length)
		return DROP_MALFORMED;
	return reason;
}

OWN_FRAME enum drop_reason parse(context *ctx, struct packet *pkt)
{
	return parse_ethernet(ctx, pkt, 0) ?: parse_payload(ctx);
}

#define FRAGMENT_SECONDS 30
#define MISSED_SECONDS	 2

/* Gives a later fragment the ports of its first, so that all share one verdict and one member. */
STAGE int match_fragments(__u32 scope)
{
	struct fragment *first;

	USE_PACKET;
	pkt->fragment = (struct fragment_key){ scope,
					       pkt->is.fragment_id,
					       pkt->ends.source,
					       pkt->ends.destination,
					       pkt->is.fragment_protocol,
					       pkt->arrival,
					       0 };
	if (!pkt->is.later_fragment) {
		struct fragment seen = { pkt->ends.source_port, pkt->ends.destination_port,
					 pkt->is.service_port, pkt->is.protocol, .seen = pkt->now };

		return bpf_map_update_elem(&fragments, &pkt->fragment, &seen, BPF_ANY);
	}
	first = bpf_map_lookup_elem(&fragments, &pkt->fragment);
	if (!first ||
	    (__s32)(pkt->now - first->seen) > (first->missed ? MISSED_SECONDS : FRAGMENT_SECONDS)) {
		pkt->is.ports_unknown = true;
		return 0;
	}
	pkt->is.ports_unknown = pkt->is.first_missed = first->missed;
	if (!first->missed) {
		pkt->ends.source_port = first->source_port;
		pkt->ends.destination_port = first->destination_port;
		pkt->is.service_port = first->service_port;
		pkt->is.protocol = first->protocol;
	}
	return 0;
}
