/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* What a workload sends: anti-spoofing, local replies, policy, and then forwarding. */
#pragma once

#include "discovery.h"
#include "to_port.h"

INLINE int check_claim(const struct packet *pkt, bool own_mac)
{
	if (!mac_equal(&pkt->claim.mac, &pkt->ethernet.source))
		return -DROP_SPOOFED_SOURCE;
	if (ip_is_zero(&pkt->claim.ip))
		return own_mac ? GO_ON : -DROP_SPOOFED_SOURCE;
	if (!owns_source(pkt, &pkt->claim.ip) ||
	    (!pkt->is.is_arp && !owns_source(pkt, &pkt->sender)))
		return -DROP_SPOOFED_SOURCE;
	return GO_ON;
}

/* ARP and neighbour discovery. What we cannot answer is switched. */
STAGE int handle_discovery(struct __sk_buff *skb, __u32 own_mac)
{
	struct endpoint *recipient;
	struct address *wanted;
	int step = read_claim(skb);

	USE_PACKET;
	if (!step && pkt->filtered)
		step = check_claim(pkt, own_mac);
	if (step)
		return step;
	learn(skb, pkt->port_vni);
	/* Duplicate address detection is for the address's real owner to answer. */
	if (pkt->claim.asks && !ip_is_zero(&pkt->claim.ip)) {
		wanted = find_static_address(pkt->port_vni, &pkt->claim.wanted);
		if (wanted &&
		    (wanted->kind > ADDRESS_PROBE || wanted->place.ifindex != pkt->ifindex))
			return answer_for(skb, pkt, wanted);
	}
	recipient = find_endpoint(pkt->port_vni, &pkt->ethernet.destination);
	if (!recipient || recipient->kind == ENDPOINT_PORT)
		return GO_ON;
	if (recipient->kind != ENDPOINT_ROUTER || pkt->claim.asks)
		return CONSUMED;
	/* A router is on every host, and any of them may have asked. */
	__builtin_memset(&pkt->path.to.mac, 0xff, sizeof(pkt->path.to.mac));
	return rewrite_macs(skb, pkt) ? -DROP_INTERNAL_ERROR : GO_ON;
}

INLINE bool has_no_address_yet(const struct packet *pkt)
{
	if (pkt->is.ip_version == 4)
		return !WORDS(&pkt->sender)[3];
	return ip_is_zero(&pkt->sender) && pkt->ends.destination.bytes[0] == 0xff;
}

/* DHCP, router discovery and MLD, which Neutron's fixed rules decide. */
INLINE int handle_link_control(struct __sk_buff *skb, const struct packet *pkt,
			       const struct port *port, bool own_mac)
{
	bool dhcp = pkt->is.protocol == IPPROTO_UDP, ipv4 = pkt->is.ip_version == 4;
	int type = icmp_type(pkt);
	bool serves = dhcp ? pkt->ends.source_port == (ipv4 ? DHCPV4_SERVER : DHCPV6_SERVER) :
			     type == ICMP6_ROUTER_ADVERTISEMENT || type == ICMP6_REDIRECT;

	if (port->filtered) {
		if (serves)
			return -DROP_FORGED_SERVER;
		if (has_no_address_yet(pkt) ? !own_mac : !owns_source(pkt, &pkt->sender))
			return -DROP_SPOOFED_SOURCE;
	}
	/* Other MACs are nested workloads', which the agent knows nothing of. */
	if (serves || !own_mac)
		return GO_ON;
	if (dhcp ? (ipv4 ? port->answer_dhcpv4 : port->answer_dhcpv6) :
		   type == ICMP6_ROUTER_SOLICITATION && port->answer_router_solicitations)
		return punt(skb, PUNT_CONFIGURATION, true);
	return GO_ON;
}

/* Sets the path of a frame for a router's MAC. A port on the external network counts as outside. */
INLINE int enter_router(struct packet *pkt, const struct endpoint *interface)
{
	if (unlikely(interface->gateway) &&
	    find_static_address(pkt->port_vni, &pkt->ends.destination)) {
		pkt->path.vni = pkt->port_vni;
		return GO_ON;
	}
	pkt->path.router = interface->router;
	pkt->path.routed = true;
	pkt->path.source = pkt->ethernet.destination;
	if (likely(!interface->gateway && !interface->firewalled && !interface->border))
		return GO_ON;
	return check_entry(pkt, find_route(interface->router, &pkt->sender),
			   find_route(interface->router, &pkt->ends.destination));
}

INLINE int switch_to(struct packet *pkt, const struct port *port, const struct endpoint *recipient)
{
	/* Between hosts, a physical network carries its own frames. */
	if (!recipient || (port->physical && recipient->host))
		return TO_OVS;
	if (recipient->kind != ENDPOINT_PORT)
		return -DROP_NOT_IP;
	pkt->path.to.vni = port->vni;
	pkt->path.to.mtu = port->mtu;
	return to_endpoint(pkt, recipient);
}

/* router is set to the one that the frame is addressed to. */
INLINE int leave_port(struct __sk_buff *skb, struct packet *pkt, const struct port *port,
		      __u32 *router)
{
	bool own_mac = mac_equal(&pkt->ethernet.source, &port->mac), fixed_rule = false;
	struct endpoint *recipient;
	int step = GO_ON;

	if (unlikely(is_tagged(skb, pkt)))
		return -DROP_VLAN_TAGGED;
	if (unlikely(mark_of(&pkt->ethernet.source) || mark_of(&pkt->ethernet.destination)))
		return -DROP_RESERVED_MAC;
	if (unlikely(pkt->is.link_control || !pkt->is.ip_version)) {
		if (is_discovery(pkt))
			step = handle_discovery(skb, own_mac);
		else if (pkt->is.ip_version)
			step = handle_link_control(skb, pkt, port, own_mac);
		else if (port->filtered)
			step = -DROP_NOT_IP;
		if (step)
			return step;
		fixed_rule = !pkt->is.is_fragment;
	}
	recipient = find_endpoint(port->vni, &pkt->ethernet.destination);
	/* The fixed rules allow only on-link traffic, never routed traffic. */
	if (unlikely(fixed_rule) &&
	    (!pkt->is.ip_version || !recipient || recipient->kind == ENDPOINT_PORT))
		return switch_to(pkt, port, recipient);
	if (unlikely(pkt->is.ports_unknown)) {
		if (port->filtered || (recipient && recipient->kind != ENDPOINT_PORT))
			return -DROP_FRAGMENT_OUT_OF_ORDER;
		return switch_to(pkt, port, recipient);
	}

	if (recipient && recipient->kind == ENDPOINT_ROUTER) {
		step = enter_router(pkt, recipient);
		*router = pkt->path.router;
		if (step)
			return step;
	} else if (recipient && recipient->kind == ENDPOINT_FRONT) {
		pkt->path.vni = port->vni;
	}
	step = track_outbound(skb, own_mac);
	if (step)
		return step == -DROP_NO_NEIGHBOR ? hold_for_neighbor(skb, PUNT_RECEIVER_WANTED) :
						   step;
	count_traffic(skb, pkt, port->number, 0, false);
	return pkt->path.vni || pkt->path.router ? route_packet() : switch_to(pkt, port, recipient);
}

INLINE int handle_from_port(struct __sk_buff *skb, struct packet *pkt)
{
	struct port *port = find_port(skb->ifindex);
	__u32 router = 0;
	int step;

	if (!port)
		return stop(skb, -DROP_UNKNOWN_PORT);
	use_port(pkt, skb->ifindex, port);
	pkt->arrival = ARRIVAL_FROM_PORT;
	pkt->at_ingress = true;
	step = parse(skb, pkt, 0);
	if (step)
		return stop(skb, step);
	if (unlikely(pkt->is.is_fragment))
		match_fragments(port->number);
	start_path(pkt);
	TRACE(TRACE_FROM_PORT, event->object = port->number, event->ends = pkt->ends);

	step = leave_port(skb, pkt, port, &router);
	if (is_destination(step))
		step = commit(skb, step);
	else if (step == TO_OVS && pkt->path.translated)
		step = rewrite_packet(skb, pkt) ?: TO_OVS;
	step = answer(skb, step, router);
	if (step == ANSWERED) {
		skb->mark = SKB_ALLOWED;
		return bpf_redirect(skb->ifindex, 0);
	}
	if (step != TO_OVS)
		return deliver(skb, pkt, step);
	TRACE(TRACE_SEND, event->step = TO_OVS);
	skb->mark = SKB_PASSED | skb->ifindex;
	return port->leg_ifindex ? bpf_redirect(port->leg_ifindex, 0) : TC_ACT_OK;
}
