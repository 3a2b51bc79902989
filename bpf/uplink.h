/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* An uplink at TC: what XDP does, for uplinks without it, and the rarer work that XDP passes on. */
#pragma once

#include "discovery.h"
#include "edge.h"
#include "liveness.h"
#include "to_port.h"

/* Lets any other program on the device have the host's own traffic. */
#define LEAVE_TO_HOST TC_ACT_UNSPEC

/* A host without a link to the network has sent this through us. If it is for another host after
 * all, the outer header is rewritten in place: the kernel cannot segment what was encapsulated
 * twice.
 */
INLINE int send_for_peer(struct __sk_buff *skb, struct packet *pkt)
{
	__u32 vni = pkt->port_vni, router = mac_number(&pkt->ethernet.destination);
	struct settings *self = host_settings();
	int step = parse_payload(skb), error;

	if (step || !self || !pkt->is.ip_version)
		return stop(skb, -DROP_MALFORMED);
	start_at_wire(pkt, vni);
	pkt->path.source = self->mac;
	pkt->path.vni = vni;
	pkt->path.router = router;
	step = route_packet();
	pkt->path.routed = false; /* the sender has counted this hop */
	if (step == TO_PLACE && !pkt->path.to.ifindex) {
		if (mark_of(&pkt->path.source) == MARK_OUTBOUND)
			return stop(skb, -DROP_NO_GATEWAY);
		if (pkt->inner != ETH_HLEN + tunnel_size(self))
			return stop(skb, -DROP_UNSUPPORTED);
		return send_tunnel(skb, pkt->path.to.host);
	}
	error = decapsulate(skb) ?: parse_payload(skb);
	if (error)
		return stop(skb, error);
	if (unlikely(pkt->is.is_fragment))
		match_fragments(vni);
	step = answer(skb, is_destination(step) ? commit(skb, step) : step, router);
	return step == ANSWERED ? send_answer(skb, vni, router) : deliver(skb, pkt, step);
}

INLINE __u32 local_recipient(const struct packet *pkt, bool *elsewhere)
{
	if (unlikely(mark_of(&pkt->ethernet.source) == MARK_RELAYED)) {
		struct member *member = find_member(mac_number(&pkt->ethernet.destination));

		*elsewhere = true;
		return member ? member->place.ifindex : 0;
	}
	*elsewhere = pkt->recipient.known || mark_of(&pkt->ethernet.source);
	return pkt->recipient.ifindex;
}

/* What comes out of a tunnel never goes into another, so a flood cannot loop. */
INLINE int receive_tunnel(struct __sk_buff *skb, struct packet *pkt)
{
	struct settings *self = host_settings();
	struct network *network;
	bool elsewhere;
	__u32 ifindex;
	int step;

	if (!self)
		return TC_ACT_SHOT;
	if (unlikely(mark_of(&pkt->ethernet.source) == MARK_OUTBOUND))
		return send_for_peer(skb, pkt);
	ifindex = local_recipient(pkt, &elsewhere);
	step = decapsulate(skb) ?: parse_payload(skb);
	if (step)
		return stop(skb, step);
	if (likely(ifindex))
		return enter_port(skb, ifindex);

	network = find_network(pkt->port_vni);
	if (elsewhere || !network || network->physical)
		return stop(skb, -DROP_NOT_ON_THIS_HOST);
	if (is_discovery(pkt) && !read_claim(skb))
		learn(skb, pkt->port_vni);
	/* A broadcast that finds no port here has not been lost. */
	if (!network->local_vlan)
		return stop(skb, mac_is_group(&pkt->ethernet.destination) ? CONSUMED :
									    -DROP_NOT_ON_THIS_HOST);
	skb->mark = 0;
	return set_vlan(skb, network->local_vlan) ? stop(skb, -DROP_INTERNAL_ERROR) :
						    bpf_redirect(self->trunk_ifindex, 0);
}

/* A machine on the physical network sends through one of our routers. It has no port to hold a
 * flow, so policy is evaluated at the port that the packet reaches.
 */
INLINE int route_from_wire(struct packet *pkt, __u32 router)
{
	struct route *back = find_route(router, &pkt->sender);
	struct route *onward = find_route(router, &pkt->ends.destination);
	int step = check_entry(pkt, back, onward);

	if (step)
		return step;
	pkt->path.router = router;
	pkt->path.vni = back->external ? pkt->port_vni : 0;
	step = route_packet();
	if (is_destination(step) && step != TO_PLACE &&
	    (back->firewall || (onward && onward->firewall)))
		return -DROP_FIREWALL_DENIED;
	return step;
}

/* Returns TO_OVS for whatever is not for a router or a frontend. */
STAGE int receive_on_segment(struct __sk_buff *skb)
{
	struct endpoint *recipient;
	struct address *wanted;

	USE_PACKET;
	start_at_wire(pkt, pkt->port_vni);
	if (is_discovery(pkt)) {
		if (read_claim(skb))
			return TO_OVS;
		learn(skb, pkt->port_vni);
		wanted = pkt->claim.asks ? find_address(pkt->port_vni, &pkt->claim.wanted) : NULL;
		if (wanted && wanted->announce && (pkt->is.is_arp || !ip_is_zero(&pkt->claim.ip)))
			return answer_for(skb, pkt, wanted);
	}
	recipient = find_endpoint(pkt->port_vni, &pkt->ethernet.destination);
	if (!recipient || recipient->kind == ENDPOINT_PORT)
		return TO_OVS;
	if (!pkt->is.ip_version || is_discovery(pkt))
		return CONSUMED;
	if (recipient->kind != ENDPOINT_ROUTER)
		return -DROP_NOT_ON_THIS_HOST;
	/* A switch that has forgotten the MAC floods to every host, and only one must route. */
	return recipient->announce ? route_from_wire(pkt, recipient->router) : CONSUMED;
}

/* The host keeps what is for its own MAC, and gets a copy of each broadcast. */
INLINE int bridge(struct __sk_buff *skb, const struct packet *pkt)
{
	struct network *network = find_network(pkt->port_vni);

	if (!network || !network->leg_ifindex || !network->local_vlan ||
	    skb->pkt_type == PACKET_HOST)
		return LEAVE_TO_HOST;
	skb->mark = 0;
	if (!mac_is_group(&pkt->ethernet.destination))
		return bpf_redirect(network->leg_ifindex, 0);
	bpf_clone_redirect(skb, network->leg_ifindex, 0);
	return LEAVE_TO_HOST;
}

/* XDP has found the port, and passed the frame up so that GRO could merge it. */
INLINE int follow_verdict(struct __sk_buff *skb, struct packet *pkt)
{
	__u32 ifindex = mark_detail(&pkt->ethernet.destination);
	int step = set_vlan(skb, 0) ? -DROP_INTERNAL_ERROR : parse_payload(skb);

	return step ? stop(skb, step) : enter_port(skb, ifindex);
}

INLINE int handle_from_uplink(struct __sk_buff *skb, struct packet *pkt)
{
	__u32 router;
	int step;

	pkt->at_ingress = true;
	if (parse_ethernet(skb, pkt, 0))
		return LEAVE_TO_HOST;
	if (mark_of(&pkt->ethernet.destination) == MARK_VERDICT && runs_xdp(skb->ifindex))
		return follow_verdict(skb, pkt);
	if (skb->vlan_present && skb->vlan_proto != bpf_htons(ETH_P_8021Q))
		return LEAVE_TO_HOST;
	pkt->vlan = skb->vlan_present ? skb->vlan_tci & VLAN_ID_MASK : 0;
	pkt->path.vni = pkt->path.router = 0;

	step = classify_wire(skb, pkt);
	if (step == FROM_TUNNEL)
		return receive_tunnel(skb, pkt);
	if ((step == TO_HOST || step == ON_SEGMENT) && unlikely(resembles_probe(pkt))) {
		int verdict = receive_probe(skb);

		if (verdict != NOT_A_PROBE)
			return verdict;
	}
	if (step == TO_HOST)
		return LEAVE_TO_HOST;
	if (step < 0 && !pkt->path.vni)
		return stop(skb, step);
	if (step == ON_SEGMENT)
		step = receive_on_segment(skb);
	if (step == TO_OVS)
		return bridge(skb, pkt);
	router = pkt->path.router;
	step = answer(skb, is_destination(step) ? commit(skb, step) : step, router);
	return step == ANSWERED ? bpf_redirect(skb->ifindex, 0) : deliver(skb, pkt, step);
}
