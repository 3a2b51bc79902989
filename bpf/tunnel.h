/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Reading and writing VXLAN, Geneve and GRE headers, for both hooks. */
#pragma once

#include "congestion.h"
#include "host_routes.h"
#include "parse.h"
#include "slices.h"

/* The outer IP header and all that follows it before the inner frame. */
INLINE __u32 tunnel_size(void)
{
	return (ip_is_v4(&settings.tunnel_ip) ? sizeof(struct ipv4) : sizeof(struct ipv6)) +
	       (settings.tunnel_type == TUNNEL_GRE ? 0 : sizeof(struct udp)) +
	       sizeof(struct tunnel);
}

INLINE __u16 tunnel_port(void)
{
	return settings.tunnel_type == TUNNEL_VXLAN ? VXLAN_PORT : GENEVE_PORT;
}

INLINE struct host *find_host(__u32 number)
{
	struct host *host = bpf_map_lookup_elem(&hosts, &number);

	return host && host->ifindex ? host : NULL;
}

/* The largest IP packet that fits in a tunnel to the host. */
INLINE __u32 tunnel_mtu(const struct host *peer)
{
	return peer->mtu - tunnel_size() - ETH_HLEN;
}

INLINE bool is_tunnel(const struct packet *pkt)
{
	if (settings.tunnel_type == TUNNEL_GRE ?
		    pkt->is.protocol != IPPROTO_GRE :
		    pkt->is.protocol != IPPROTO_UDP || pkt->ends.destination_port != tunnel_port())
		return false;
	return !pkt->is.is_error && ip_equal(&pkt->ends.destination, &settings.tunnel_ip);
}

/* For an SNAT reply. One that is too big for its port, or has none, is left to be routed. */
INLINE enum step find_slice_recipient(context *ctx, struct packet *pkt)
{
	struct mac *to = &pkt->ethernet.destination;
	struct place *place = find_holder(mac_number(to), slice_of_mac(to));

	pkt->recipient = 0;
	if (place && place->ifindex && frame_length(ctx) - pkt->l3 <= place->mtu) {
		pkt->recipient = place->ifindex;
		*to = place->mac;
	}
	return FROM_TUNNEL;
}

/* A network's entry outlives its endpoints, so finding an endpoint proves that the VNI is known. */
INLINE enum step find_recipient(struct packet *pkt)
{
	struct endpoint *endpoint = find_endpoint(pkt->port_vni, &pkt->ethernet.destination);

	pkt->recipient_known = endpoint != NULL;
	pkt->recipient = endpoint ? endpoint->ifindex : 0;
	if (unlikely(!pkt->recipient) && endpoint && endpoint->departed && !pkt->passed_on) {
		pkt->path.to.host = endpoint->host;
		return TO_NEW_HOST;
	}
	if (likely(endpoint) || find_network(pkt->port_vni))
		return FROM_TUNNEL;
	return pkt->port_vni ? drop(pkt, DROP_UNKNOWN_VNI) : TO_LIVENESS;
}

#define GENEVE_VERSION	 0xc000
#define GENEVE_OPTIONS	 0x3f00
#define GENEVE_ATTENTION 0x00c0 /* a control packet, or an option that must be understood */

/* Accepts only a known peer and a known VNI. TO_HOST is for GRE that does not carry Ethernet. */
INLINE enum step classify_tunnel(context *ctx, struct packet *pkt)
{
	__u32 offset = pkt->is.l4 + pkt->is.l4_header, vni, *peer;
	HEADER(struct tunnel, header, ctx, offset);
	__u16 flags;

	if (!header)
		return drop(pkt, DROP_MALFORMED);
	flags = bpf_ntohs(header->flags);
	vni = bpf_ntohl(header->network) >> (settings.tunnel_type == TUNNEL_GRE ? 0 : 8);
	if (settings.tunnel_type == TUNNEL_GRE && header->protocol != bpf_htons(ETH_P_TEB))
		return TO_HOST;
	TRACE(TRACE_FROM_TUNNEL, event->address = pkt->ends.source, event->vni = vni);
	peer = bpf_map_lookup_elem(&peers, &pkt->ends.source);
	if (!peer)
		return drop(pkt, DROP_UNKNOWN_PEER);
	pkt->peer_host = *peer;
	pkt->passed_on = pkt->is.ttl <= PASSED_ON_TTL;
	if (settings.tunnel_type == TUNNEL_VXLAN) {
		if (!(flags & VXLAN_HAS_VNI))
			return drop(pkt, DROP_MALFORMED);
	} else if (settings.tunnel_type == TUNNEL_GENEVE) {
		if (flags & (GENEVE_VERSION | GENEVE_ATTENTION) ||
		    header->protocol != bpf_htons(ETH_P_TEB))
			return drop(pkt, DROP_UNSUPPORTED);
		offset += ((flags & GENEVE_OPTIONS) >> 8) * 4;
	} else if (flags != GRE_HAS_KEY) {
		return drop(pkt, DROP_UNSUPPORTED);
	}
	if (pkt->is.is_fragment)
		return drop(pkt, DROP_UNSUPPORTED);
	pkt->port_vni = vni;
	pkt->inner = offset + sizeof(*header);
	if (parse_ethernet(ctx, pkt, pkt->inner))
		return drop(pkt, DROP_MALFORMED);
	if (unlikely(tells_of_congestion(pkt->is.traffic_class))) {
		enum drop_reason reason = copy_congestion(ctx);

		if (reason)
			return drop(pkt, reason);
	}
	return is_for_slice(&pkt->ethernet) ? find_slice_recipient(ctx, pkt) : find_recipient(pkt);
}

/* Declares name as the next header to write, and gives up if it does not fit before end. */
#define APPEND(type, name, cursor, end) \
	type *name = cursor;            \
	cursor = name + 1;              \
	if (cursor > end)               \
	return false

/* Writes from the outer IP header to the inner Ethernet header. inner_length counts from the
 * latter. The outer UDP checksum is zero over IPv6 too (RFC 6935): the inner packet has its own.
 */
INLINE bool write_tunnel(const struct packet *pkt, const struct host *peer, __u32 inner_length,
			 void *cursor, void *end)
{
	bool gre = settings.tunnel_type == TUNNEL_GRE, vxlan = settings.tunnel_type == TUNNEL_VXLAN;
	__u32 payload = inner_length + sizeof(struct tunnel) + (gre ? 0 : sizeof(struct udp));
	__u8 protocol = gre ? IPPROTO_GRE : IPPROTO_UDP;
	__u8 traffic_class = pkt->is.traffic_class & peer->class_mask;
	__u16 source_port = tunnel_source_port(pkt);

	if (ip_is_v4(&settings.tunnel_ip)) {
		APPEND(struct ipv4, ip, cursor, end);
		write_ipv4(ip, &settings.tunnel_ip, &peer->tunnel_ip, traffic_class, protocol,
			   payload);
	} else {
		APPEND(struct ipv6, ip, cursor, end);
		ip->version_and_flow =
			bpf_htonl(6U << 28 | traffic_class << IPV6_CLASS_SHIFT | source_port);
		ip->payload_length = bpf_htons(payload);
		ip->next_header = protocol;
		ip->ttl = DEFAULT_TTL;
		ip->source = settings.tunnel_ip;
		ip->destination = peer->tunnel_ip;
	}
	if (!gre) {
		APPEND(struct udp, udp, cursor, end);
		*udp = (struct udp){
			.source_port = bpf_htons(source_port),
			.destination_port = bpf_htons(tunnel_port()),
			.length = bpf_htons(payload),
		};
	}
	APPEND(struct tunnel, tunnel, cursor, end);
	tunnel->flags = bpf_htons(vxlan ? VXLAN_HAS_VNI : gre ? GRE_HAS_KEY : 0);
	tunnel->protocol = vxlan ? 0 : bpf_htons(ETH_P_TEB);
	tunnel->network = bpf_htonl(pkt->path.to.vni << (gre ? 0 : 8));
	APPEND(struct ethernet, inner, cursor, end);
	write_ethernet(inner, &pkt->path.to.mac, &pkt->path.source, pkt->ethernet.type);
	return true;
}

INLINE __be16 underlay_type(void)
{
	return bpf_htons(ip_is_v4(&settings.tunnel_ip) ? ETH_P_IP : ETH_P_IPV6);
}
