/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* What a workload receives, from another port, from the wire or from OVS. */
#pragma once

#include "send.h"
#include "track.h"

/* Neutron's fixed rules: what a workload needs to configure itself, if it was not routed. */
INLINE bool is_autoconfig(struct packet *pkt)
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

INLINE bool is_tagged(struct __sk_buff *skb, const struct packet *pkt)
{
	return skb->vlan_present || pkt->ethernet.type == bpf_htons(ETH_P_8021Q) ||
	       pkt->ethernet.type == bpf_htons(ETH_P_8021AD);
}

/* Returns GO_ON to deliver, having set what is to be translated. */
INLINE enum step admit(struct __sk_buff *skb, struct packet *pkt)
{
	bool steered = pkt->path.steered;

	if (is_tagged(skb, pkt))
		return drop(pkt, DROP_VLAN_TAGGED);
	if (unlikely(!pkt->is.ip_version))
		return pkt->filtered && !pkt->is.is_arp ? drop(pkt, DROP_NOT_IP) : GO_ON;
	if (unlikely(pkt->is.ports_unknown))
		return pkt->filtered || steered ? drop(pkt, DROP_FRAGMENT_OUT_OF_ORDER) : GO_ON;
	if (unlikely(is_autoconfig(pkt)) && !steered)
		return GO_ON;
	return track_inbound(skb, pkt);
}

/* Whether a translated packet is a member's reply that has come through SNAT to its relay. */
OWN_FRAME bool is_for_relay(const struct packet *pkt)
{
	struct address *own = find_address(pkt->port_vni, &pkt->ends.destination);

	return own && own->kind == ADDRESS_PROBE && has_ports(pkt->is.protocol) &&
	       pkt->ends.destination_port < FIRST_SPARE_PORT + SPARE_PORTS;
}

/* What the fixed rules admit is free, or any neighbour could use up the port's allowance. */
INLINE bool is_charged(struct packet *pkt)
{
	return pkt->path.steered || !(pkt->is.is_arp || is_autoconfig(pkt));
}

/* Applies policy to a parsed frame, and translates it. */
STAGE enum step enter_port(struct __sk_buff *skb, __u32 ifindex)
{
	struct port *port = find_port(ifindex);
	enum drop_reason reason = DROP_NONE;
	struct counter *counter;
	enum step step;

	USE_PACKET;
	pkt->arrival = ARRIVAL_TO_PORT;
	/* XDP has written the port's ifindex over its MAC. */
	if (port && mark_of(&pkt->ethernet.destination) == MARK_VERDICT) {
		pkt->ethernet.destination = port->mac;
		reason = store_ethernet(skb, &pkt->ethernet) ? DROP_INTERNAL_ERROR : DROP_NONE;
	}
	if (unlikely(!port || reason)) {
		record_drop(skb, reason ?: DROP_UNKNOWN_PORT);
		return CONSUMED;
	}
	if (unlikely(port->gate == GATE_SHUT)) {
		if (!mac_is_group(&pkt->ethernet.destination))
			record_drop(skb, DROP_PORT_ARRIVING);
		return CONSUMED;
	}
	use_port(pkt, ifindex, port);
	if (unlikely(pkt->is.is_fragment))
		match_fragments(port->number);
	start_path(pkt);
	if (mark_of(&pkt->ethernet.source)) {
		pkt->path.steered = mark_detail(&pkt->ethernet.source);
		/* The workload must not learn a MAC that it may not send to. */
		set_mac_number(&pkt->path.source, pkt->path.steered);
	}
	/* Other frames need the device's own path. */
	pkt->to_peer = port->has_peer && pkt->is.ip_version &&
		       mac_equal(&pkt->ethernet.destination, &port->mac);
	TRACE(TRACE_TO_PORT, event->object = port->number, event->ends = pkt->ends,
	      event->vni = pkt->path.steered);

	step = admit(skb, pkt);
	if (unlikely(step == TO_ROUTE))
		pkt->path.source = port->mac;
	if (unlikely(step == DROPPED) && pkt->reason == DROP_NO_NEIGHBOR) {
		stop(skb, hold_for_neighbor(skb, PUNT_SENDER_WANTED));
		return CONSUMED;
	}
	if (unlikely(step))
		return step;
	if (pkt->path.routed && pkt->is.ttl <= 1)
		return drop(pkt, DROP_TTL_EXCEEDED);
	counter = find_counter(pkt->port, 0);
	if (unlikely(has_limit(&port->received) || pkt->path.entering) && is_charged(pkt)) {
		reason = apply_ingress_qos(skb, pkt, port, counter);
		if (reason)
			return drop(pkt, reason);
	}
	if (pkt->is.ip_version) {
		count_traffic(skb, pkt, counter, true);
		reason = rewrite_packet(skb, pkt);
	}
	if (unlikely(reason || rewrite_macs(skb, pkt)))
		return drop(pkt, reason ?: DROP_INTERNAL_ERROR);
	/* It meets the port once more, and then finds the relayed flow. */
	if (unlikely(!pkt->filtered) && pkt->path.routed && is_for_relay(pkt)) {
		pkt->path.to.ifindex = ifindex;
		return TO_PLACE;
	}
	TRACE(TRACE_DELIVER, event->object = pkt->port);
	return ADMITTED;
}

/* Counts a drop at the port. The router that the packet came through may answer it. */
STAGE enum step refuse_at_port(struct __sk_buff *skb)
{
	struct address *frontend;
	__u32 router;

	USE_PACKET;
	if (hold_fragment(skb, pkt, pkt->reason))
		return CONSUMED;
	/* To count the neighbours' MLD reports and calls for a server would bury what matters. */
	if (pkt->reason == DROP_INGRESS_DENIED && pkt->is.link_control &&
	    mac_is_group(&pkt->ethernet.destination))
		return CONSUMED;
	frontend =
		pkt->path.steered ? find_address(pkt->path.steered, &pkt->ends.destination) : NULL;
	router = pkt->path.speaker = frontend ? frontend->router : sending_router(pkt);
	if (!router)
		return DROPPED;
	if (refuse(skb, pkt->reason) != ANSWERED)
		return CONSUMED;
	return address_answer(skb, pkt, pkt->path.steered, router);
}

INLINE verdict hand_over(struct __sk_buff *skb, const struct packet *pkt)
{
	skb->mark = 0;
	if (!pkt->at_ingress)
		return TC_ACT_OK;
	if (pkt->to_peer) {
		if (skb->pkt_type != PACKET_HOST)
			bpf_skb_change_type(skb, PACKET_HOST);
		return bpf_redirect_peer(pkt->ifindex, 0);
	}
	skb->mark = SKB_ALLOWED;
	return bpf_redirect(pkt->ifindex, 0);
}

/* A relayed packet that needs SNAT is sent as if by the probe port itself, to its router. */
STAGE verdict relay_through_snat(struct __sk_buff *skb)
{
	struct route *back;

	USE_PACKET;
	back = find_route(pkt->path.speaker, &pkt->out.source);
	if (!back)
		return stop(skb, DROP_UNTRANSLATED);
	pkt->path.routed = false;
	pkt->path.source = pkt->ethernet.destination;
	pkt->path.to.mac = back->mac;
	if (rewrite_packet(skb, pkt) || rewrite_macs(skb, pkt))
		return stop(skb, DROP_INTERNAL_ERROR);
	TRACE(TRACE_SEND, event->step = TO_ROUTE, event->place.ifindex = pkt->ifindex);
	skb->mark = 0;
	return bpf_redirect(pkt->ifindex, BPF_F_INGRESS);
}

/* Ends every program that can deliver to a port. It calls the stages side by side, since a chain of
 * calls has little stack. As send, but a local port gets its packet directly.
 */
INLINE verdict deliver(struct __sk_buff *skb, struct packet *pkt, enum step step)
{
	if (step == TO_PLACE && pkt->path.to.ifindex && !pkt->path.must_fragment)
		step = set_vlan(skb, 0) ? drop(pkt, DROP_INTERNAL_ERROR) : TO_PORT;
	if (step == TO_PORT) {
		step = enter_port(skb, pkt->path.to.ifindex);
		if (likely(step == ADMITTED))
			return hand_over(skb, pkt);
		if (step == TO_ROUTE) {
			step = commit(skb, route_packet());
			if (step == DROPPED && pkt->reason == DROP_UNTRANSLATED &&
			    pkt->path.speaker)
				return relay_through_snat(skb);
		} else if (step == TO_PLACE && !pkt->path.to.ifindex) {
			step = commit(skb, step);
		}
		if (step == DROPPED)
			step = refuse_at_port(skb);
	}
	return send(skb, step == TO_ROUTE ? commit(skb, route_packet()) : step);
}

/* For a frame that is not parsed yet, and still bears its sender's mark. */
INLINE verdict handle_to_port(struct __sk_buff *skb, __u32 ifindex, bool at_ingress)
{
	enum drop_reason reason;

	USE_PACKET;
	pkt->at_ingress = at_ingress;
	pkt->path.to.ifindex = ifindex;
	reason = parse(skb, pkt);
	if (!reason && skb_mark_kind(skb->mark) != SKB_TRUSTED && is_marked(pkt))
		reason = DROP_RESERVED_MAC;
	return deliver(skb, pkt, unless(pkt, reason, TO_PORT));
}
