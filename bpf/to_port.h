/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* What a workload receives, from another port, from the wire or from OVS. */
#pragma once

#include <linux/if_packet.h>

#include "send.h"
#include "track.h"

/* Neutron's fixed rules: what a workload needs to configure itself, if it was not routed. */
INLINE bool is_autoconfig(const struct packet *pkt)
{
	int type = icmp_type(pkt);

	if (!pkt->is.link_control || pkt->is.is_fragment)
		return false;
	if (type == ICMP6_LISTENER_QUERY || type == ICMP6_ROUTER_ADVERTISEMENT ||
	    is_ipv6_discovery(pkt))
		return type == ICMP6_LISTENER_QUERY ? !sending_router(pkt) : pkt->is.ttl == 255;
	return pkt->is.protocol == IPPROTO_UDP &&
	       pkt->ends.destination_port ==
		       (pkt->is.ip_version == 4 ? DHCPV4_CLIENT : DHCPV6_CLIENT) &&
	       !sending_router(pkt);
}

/* Every port hears its neighbours' MLD reports and their calls for a router or a DHCP server. To
 * count those as denied would bury the drops that matter.
 */
INLINE bool is_link_chatter(const struct packet *pkt)
{
	return pkt->is.link_control && mac_is_group(&pkt->ethernet.destination);
}

INLINE bool is_tagged(struct __sk_buff *skb, const struct packet *pkt)
{
	return skb->vlan_present || pkt->ethernet.type == bpf_htons(ETH_P_8021Q) ||
	       pkt->ethernet.type == bpf_htons(ETH_P_8021AD);
}

/* Returns GO_ON to deliver, having set what is to be translated. */
INLINE int admit(struct __sk_buff *skb, struct packet *pkt, __u32 steered)
{
	if (is_tagged(skb, pkt))
		return -DROP_VLAN_TAGGED;
	if (unlikely(!pkt->is.ip_version))
		return pkt->filtered && !pkt->is.is_arp ? -DROP_NOT_IP : GO_ON;
	if (unlikely(pkt->is.ports_unknown))
		return pkt->filtered || steered ? -DROP_FRAGMENT_OUT_OF_ORDER : GO_ON;
	if (unlikely(is_autoconfig(pkt)) && !steered)
		return GO_ON;
	return track_inbound(skb, steered);
}

/* The router that a steered packet crosses on its way in. */
INLINE __u32 frontend_router(const struct packet *pkt, __u32 vni)
{
	struct address *frontend = find_address(vni, &pkt->ends.destination);

	return frontend ? frontend->router : 0;
}

INLINE int refuse_at_port(struct __sk_buff *skb, struct packet *pkt, int step, __u32 frontend_vni)
{
	__u32 router = frontend_vni ? frontend_router(pkt, frontend_vni) : sending_router(pkt);

	if (!router)
		return stop(skb, step);
	if (answer(skb, step, router) != ANSWERED)
		return TC_ACT_SHOT;
	return send_answer(skb, frontend_vni, router);
}

INLINE int hand_over(struct __sk_buff *skb, const struct packet *pkt, const struct port *port)
{
	skb->mark = 0;
	if (!pkt->at_ingress)
		return TC_ACT_OK;
	/* Straight into the workload's namespace. Other frames need the device's own path. */
	if (port->has_peer && pkt->is.ip_version &&
	    mac_equal(&pkt->ethernet.destination, &port->mac)) {
		if (skb->pkt_type != PACKET_HOST)
			bpf_skb_change_type(skb, PACKET_HOST);
		return bpf_redirect_peer(pkt->ifindex, 0);
	}
	skb->mark = SKB_ALLOWED;
	return bpf_redirect(pkt->ifindex, 0);
}

/* Applies policy to a parsed frame, translates it and delivers it. Returns the hook's verdict. */
STAGE int enter_port(struct __sk_buff *skb, __u32 ifindex)
{
	struct packet *pkt = current_packet();
	struct port *port = find_port(ifindex);
	__u32 frontend_vni = 0;
	int step;

	if (!pkt || !port)
		return stop(skb, -DROP_UNKNOWN_PORT);
	/* XDP has written the port's ifindex over its MAC. */
	if (mark_of(&pkt->ethernet.destination) == MARK_VERDICT) {
		pkt->ethernet.destination = port->mac;
		if (store_ethernet(skb, &pkt->ethernet))
			return stop(skb, -DROP_INTERNAL_ERROR);
	}
	use_port(pkt, ifindex, port);
	pkt->arrival = ARRIVAL_TO_PORT;
	if (unlikely(pkt->is.is_fragment))
		match_fragments(port->number);
	start_path(pkt);
	if (mark_of(&pkt->ethernet.source)) {
		frontend_vni = mark_detail(&pkt->ethernet.source);
		/* The workload must not learn a MAC that it may not send to. */
		set_mac_number(&pkt->path.source, frontend_vni);
	}
	TRACE(TRACE_TO_PORT, event->object = port->number, event->ends = pkt->ends,
	      event->vni = frontend_vni);

	step = admit(skb, pkt, frontend_vni);
	if (unlikely(step == -DROP_NO_NEIGHBOR))
		return stop(skb, hold_for_neighbor(skb, PUNT_SENDER_WANTED));
	if (unlikely(step == RELAYED)) {
		pkt->path.source = port->mac;
		step = route_packet();
		if (is_destination(step))
			step = commit(skb, step);
		if (step >= 0)
			return send(skb, step);
	}
	if (step == GO_ON && pkt->path.routed && pkt->is.ttl <= 1)
		step = -DROP_TTL_EXCEEDED;
	if (step < 0)
		return step == -DROP_INGRESS_DENIED && is_link_chatter(pkt) ?
			       TC_ACT_SHOT :
			       refuse_at_port(skb, pkt, step, frontend_vni);
	if (pkt->is.ip_version) {
		count_traffic(skb, pkt, port->number, 0, true);
		step = rewrite_packet(skb, pkt);
	}
	if (step || rewrite_macs(skb, pkt))
		return stop(skb, step ?: -DROP_INTERNAL_ERROR);
	TRACE(TRACE_DELIVER, event->object = port->number);
	return hand_over(skb, pkt, port);
}

/* As enter_port, for a frame that is not parsed yet and still bears its sender's mark. */
INLINE int handle_to_port(struct __sk_buff *skb, __u32 ifindex, bool at_ingress)
{
	bool trusted = skb_mark_kind(skb->mark) == SKB_TRUSTED;
	struct packet *pkt = current_packet();
	int step;

	if (!pkt)
		return TC_ACT_SHOT;
	pkt->at_ingress = at_ingress;
	step = parse(skb, pkt, 0);
	if (!step && !trusted &&
	    (mark_of(&pkt->ethernet.source) || mark_of(&pkt->ethernet.destination)))
		step = -DROP_RESERVED_MAC;
	return step ? stop(skb, step) : enter_port(skb, ifindex);
}

/* As send, but delivers to a local port directly instead of through the flood link. */
INLINE int deliver(struct __sk_buff *skb, const struct packet *pkt, int step)
{
	if (step != TO_PLACE || !pkt->path.to.ifindex || pkt->path.must_fragment)
		return send(skb, step);
	return set_vlan(skb, 0) ? stop(skb, -DROP_INTERNAL_ERROR) :
				  enter_port(skb, pkt->path.to.ifindex);
}
