/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* An uplink at XDP: classify, steer and strip tunnels. A frame that needs more, such as an answer,
 * is passed on unchanged, and the TC program behind this one starts it over.
 */
#define HOOK_XDP

#include "edge.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

INLINE int drop(struct xdp_md *ctx, int step)
{
	record_drop(ctx, -step);
	return XDP_DROP;
}

INLINE int parse_link(struct xdp_md *ctx, struct packet *pkt)
{
	int step = parse_ethernet(ctx, pkt, 0);

	pkt->vlan = 0;
	if (step || pkt->ethernet.type != bpf_htons(ETH_P_8021Q))
		return step;

	HEADER(struct vlan_tag, tag, ctx, ETH_HLEN);
	if (!tag)
		return -DROP_MALFORMED;
	pkt->vlan = bpf_ntohs(tag->id) & VLAN_ID_MASK;
	pkt->ethernet.type = tag->type;
	pkt->l3 += sizeof(*tag);
	return GO_ON;
}

/* Leaves the frame to TC with the port's ifindex in place of its MAC, which TC puts back. */
INLINE int pass_to_port(struct xdp_md *ctx, const struct packet *pkt, __u32 ifindex,
			const struct mac *to, const struct mac *from)
{
	struct port *port = find_port(ifindex);
	struct ethernet *ethernet;

	if (!port || !mac_equal(&port->mac, to) || ifindex > MAX_MARK_DETAIL ||
	    bpf_xdp_adjust_head(ctx, pkt->l3 - ETH_HLEN))
		return XDP_PASS;
	ethernet = CONTEXT_POINTER(ctx, data);
	if ((void *)(ethernet + 1) > CONTEXT_POINTER(ctx, data_end))
		return drop(ctx, -DROP_INTERNAL_ERROR);
	set_mark(&ethernet->destination, MARK_VERDICT, ifindex);
	ethernet->source = *from;
	ethernet->type = pkt->ethernet.type;
	return XDP_PASS;
}

INLINE int receive_tunnel(struct xdp_md *ctx, const struct packet *pkt)
{
	__u8 mark = mark_of(&pkt->ethernet.source);

	if ((pkt->ethernet.type != bpf_htons(ETH_P_IP) &&
	     pkt->ethernet.type != bpf_htons(ETH_P_IPV6)) ||
	    (mark && mark != MARK_STEERED) || !pkt->recipient.ifindex)
		return XDP_PASS;
	return pass_to_port(ctx, pkt, pkt->recipient.ifindex, &pkt->ethernet.destination,
			    &pkt->ethernet.source);
}

INLINE bool write_outer(const struct packet *pkt, const struct settings *self,
			const struct host *peer, __u32 inner_length, void *cursor, void *end)
{
	APPEND(struct ethernet, outer, cursor, end);
	write_ethernet(outer, &peer->next_hop, &peer->source, underlay_type(self));
	if (peer->vlan) {
		APPEND(struct vlan_tag, tag, cursor, end);
		*tag = (struct vlan_tag){ bpf_htons(peer->vlan), outer->type };
		outer->type = bpf_htons(ETH_P_8021Q);
	}
	return write_tunnel(pkt, self, peer, inner_length, cursor, end);
}

INLINE int send_tunnel(struct xdp_md *ctx, const struct packet *pkt)
{
	struct host *peer = find_host(pkt->path.to.host);
	struct settings *self = host_settings();
	__u32 inner_length = frame_length(ctx) - pkt->l3 + ETH_HLEN, headers;
	int verdict = XDP_TX;

	if (!self || !peer || inner_length - ETH_HLEN > tunnel_mtu(self, peer))
		return XDP_PASS;
	if (peer->ifindex != ctx->ingress_ifindex) {
		verdict = bpf_redirect_map(&xdp_uplinks, peer->ifindex, XDP_PASS);
		if (verdict != XDP_REDIRECT)
			return XDP_PASS;
	}
	headers = ETH_HLEN + (peer->vlan ? sizeof(struct vlan_tag) : 0) + tunnel_size(self) +
		  ETH_HLEN;
	if (bpf_xdp_adjust_head(ctx, (int)pkt->l3 - (int)headers))
		return XDP_PASS;
	if (!write_outer(pkt, self, peer, inner_length, CONTEXT_POINTER(ctx, data),
			 CONTEXT_POINTER(ctx, data_end)))
		return drop(ctx, -DROP_INTERNAL_ERROR);
	return verdict;
}

INLINE bool needs_answer(int step)
{
	return step == -DROP_NO_MEMBER || step == -DROP_CONNECTION_LIMIT ||
	       step == -DROP_PORT_CLOSED || step == -DROP_NO_NEIGHBOR || step == -DROP_NO_ROUTE;
}

SEC("xdp")
int uplink_xdp(struct xdp_md *ctx)
{
	struct packet *pkt = current_packet();
	int step;

	if (!pkt || parse_link(ctx, pkt))
		return XDP_PASS;
	step = classify_wire(ctx, pkt);
	if (step == FROM_TUNNEL)
		return receive_tunnel(ctx, pkt);
	if (step < 0 && !needs_answer(step))
		return drop(ctx, step);
	/* A small last fragment sent from here would overtake a first that TC must fragment. */
	if (step != TO_PLACE || pkt->is.length > pkt->path.to.mtu || pkt->is.is_fragment)
		return XDP_PASS;
	if (pkt->path.to.ifindex)
		return pass_to_port(ctx, pkt, pkt->path.to.ifindex, &pkt->path.to.mac,
				    &pkt->path.source);
	return send_tunnel(ctx, pkt);
}
