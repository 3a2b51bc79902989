/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* What a workload sends: anti-spoofing, local replies, policy, and then forwarding. */
#pragma once

#include "discovery.h"
#include "gate.h"
#include "to_port.h"

INLINE enum drop_reason check_claim(const struct packet *pkt, bool own_mac)
{
	if (!mac_equal(&pkt->claim.mac, &pkt->ethernet.source))
		return DROP_SPOOFED_SOURCE;
	if (ip_is_zero(&pkt->claim.ip))
		return own_mac ? DROP_NONE : DROP_SPOOFED_SOURCE;
	if (!owns_source(pkt, &pkt->claim.ip) ||
	    (!pkt->is.is_arp && !owns_source(pkt, &pkt->sender)))
		return DROP_SPOOFED_SOURCE;
	return DROP_NONE;
}

/* ARP and neighbour discovery. What we cannot answer is switched. */
STAGE enum step handle_discovery(struct __sk_buff *skb, bool own_mac)
{
	enum drop_reason reason = read_claim(skb);
	struct endpoint *recipient;
	struct address *wanted;

	USE_PACKET;
	if (!reason && pkt->filtered)
		reason = check_claim(pkt, own_mac);
	if (reason)
		return drop(pkt, reason);
	learn(skb, 0, pkt->ifindex);
	/* Duplicate address detection is for the address's real owner to answer. */
	if (pkt->claim.asks && !ip_is_zero(&pkt->claim.ip)) {
		wanted = find_static_address(pkt->port_vni, &pkt->claim.wanted);
		if (wanted &&
		    (wanted->kind > ADDRESS_PROBE || wanted->place.ifindex != pkt->ifindex))
			return answer_for(skb, wanted);
	}
	recipient = find_endpoint(pkt->port_vni, &pkt->ethernet.destination);
	if (!recipient || recipient->kind == ENDPOINT_PORT)
		return GO_ON;
	if (recipient->kind != ENDPOINT_ROUTER || pkt->claim.asks)
		return CONSUMED;
	/* A router is on every host, and any of them may have asked. */
	__builtin_memset(&pkt->path.to.mac, 0xff, sizeof(pkt->path.to.mac));
	return rewrite_macs(skb, pkt) ? drop(pkt, DROP_INTERNAL_ERROR) : GO_ON;
}

INLINE bool has_no_address_yet(const struct packet *pkt)
{
	if (pkt->is.ip_version == 4)
		return !WORDS(&pkt->sender)[3];
	return ip_is_zero(&pkt->sender) && pkt->ends.destination.bytes[0] == 0xff;
}

/* DHCP, router discovery and MLD, which Neutron's fixed rules decide. */
INLINE enum step handle_link_control(struct __sk_buff *skb, struct packet *pkt,
				     const struct port *port, bool own_mac)
{
	bool dhcp = pkt->is.protocol == IPPROTO_UDP, ipv4 = pkt->is.ip_version == 4;
	int type = icmp_type(pkt);
	bool serves = dhcp ? pkt->ends.source_port == (ipv4 ? DHCPV4_SERVER : DHCPV6_SERVER) :
			     type == ICMP6_ROUTER_ADVERTISEMENT || type == ICMP6_REDIRECT;

	if (port->filtered) {
		if (serves)
			return drop(pkt, DROP_FORGED_SERVER);
		if (has_no_address_yet(pkt) ? !own_mac : !owns_source(pkt, &pkt->sender))
			return drop(pkt, DROP_SPOOFED_SOURCE);
	}
	/* Other MACs are nested workloads', which the agent knows nothing of. */
	if (serves || !own_mac)
		return GO_ON;
	if (dhcp ? (ipv4 ? port->answer_dhcpv4 : port->answer_dhcpv6) :
		   type == ICMP6_ROUTER_SOLICITATION && port->answer_router_solicitations)
		return unless(pkt, punt(skb, PUNT_CONFIGURATION, true), CONSUMED);
	return GO_ON;
}

/* Sets the path of a frame for a router's MAC. A port on the external network counts as outside. */
OWN_FRAME enum drop_reason enter_router(struct packet *pkt, const struct endpoint *interface)
{
	struct route *back;

	if (unlikely(interface->gateway) &&
	    find_static_address(pkt->port_vni, &pkt->ends.destination)) {
		pkt->path.vni = pkt->port_vni;
		return DROP_NONE;
	}
	pkt->path.router = pkt->path.speaker = interface->router;
	pkt->path.routed = true;
	pkt->path.source = pkt->ethernet.destination;
	if (likely(!interface->gateway && !interface->firewalled && !interface->border))
		return DROP_NONE;
	back = find_path(interface->router, &pkt->sender, BY_PACKET, pkt->port_vni);
	enter_gateway(pkt, interface->router, back ? back->qos : 0);
	return check_entry(pkt, back,
			   find_path(interface->router, &pkt->ends.destination, BY_PACKET, 0));
}

INLINE enum step switch_to(struct packet *pkt, const struct port *port,
			   const struct endpoint *recipient)
{
	/* Between hosts, a physical network carries its own frames. */
	if (!recipient || (port->physical && recipient->host))
		return TO_OVS;
	if (recipient->kind != ENDPOINT_PORT)
		return drop(pkt, DROP_NOT_IP);
	pkt->path.to.vni = port->vni;
	pkt->path.to.mtu = port->mtu;
	return to_endpoint(pkt, recipient);
}

/* A routed flow's next hop holds for this second, this MAC, and while no neighbour moves. */
INLINE __u8 hop_stamp(const struct packet *pkt)
{
	return (pkt->now + read_signal(SIGNAL_NEIGHBORS) + pkt->ethernet.destination.bytes[5]) |
	       0x80;
}

/* Spares the flow's next packets the way through the router, if that ends on a physical network. */
INLINE void note_hop(struct packet *pkt)
{
	struct flow *flow = flow_at(pkt->handle);

	if (!flow || !flow->router || !pkt->path.speaker || pkt->path.routed > 1 ||
	    pkt->is.is_error || (has_frontend(flow) && flow->vni != pkt->path.to.vni))
		return;
	/* Only the route tells that an untranslated flow crosses a gateway with a QoS policy. */
	if (unlikely(pkt->path.leaving) && !(flow->depends & DEPENDS_ON_QOS))
		return;
	flow->vni = pkt->path.to.vni;
	flow->peer = pkt->path.to.mac;
	flow->hop_stamp = hop_stamp(pkt);
}

/* Sets the path by the flow's next hop, if that still holds. */
INLINE bool follow_hop(struct packet *pkt, const struct flow *flow)
{
	struct network *network;

	if (!flow || flow->hop_stamp != hop_stamp(pkt) || pkt->is.is_error)
		return false;
	if (flow->generation != read_signal(SIGNAL_GENERATION) && concerns_flow(flow, pkt->ifindex))
		return false;
	network = find_network(flow->vni);
	if (!network || !network->uplink_ifindex)
		return false;
	pkt->path.to = (struct place){ .vni = flow->vni, .mtu = network->mtu, .mac = flow->peer };
	pkt->path.router = pkt->path.speaker = flow->router;
	pkt->path.source = settings.mac;
	pkt->path.routed = true;
	return true;
}

/* Returns GO_ON for a packet that is left to the security groups. */
INLINE enum step apply_fixed_rules(struct __sk_buff *skb, struct packet *pkt,
				   const struct port *port, bool own_mac)
{
	bool fixed = pkt->is.link_control || !pkt->is.ip_version;
	struct endpoint *recipient;
	enum step step = GO_ON;

	if (is_discovery(pkt))
		step = handle_discovery(skb, own_mac);
	else if (pkt->is.link_control)
		step = handle_link_control(skb, pkt, port, own_mac);
	else if (!pkt->is.ip_version && port->filtered)
		/* QEMU sends RARP after a migration. The agent announces the port itself. */
		step = own_mac && pkt->ethernet.type == bpf_htons(ETH_P_RARP) ?
			       CONSUMED :
			       drop(pkt, DROP_NOT_IP);
	if (step)
		return step;
	recipient = find_endpoint(port->vni, &pkt->ethernet.destination);
	/* The fixed rules allow only on-link traffic, never routed traffic. */
	if (fixed && !pkt->is.is_fragment &&
	    (!pkt->is.ip_version || !recipient || recipient->kind == ENDPOINT_PORT))
		return switch_to(pkt, port, recipient);
	if (!pkt->is.ports_unknown)
		return GO_ON;
	if (port->filtered || (recipient && recipient->kind != ENDPOINT_PORT))
		return drop(pkt, DROP_FRAGMENT_OUT_OF_ORDER);
	return switch_to(pkt, port, recipient);
}

/* Applies policy to a parsed frame, and says how it goes on. */
INLINE enum step leave_port(struct __sk_buff *skb, struct packet *pkt, const struct port *port,
			    struct counter *counter)
{
	bool own_mac = mac_equal(&pkt->ethernet.source, &port->mac);
	enum drop_reason reason = DROP_NONE;
	enum step step = GO_ON;
	struct flow *flow;

	if (unlikely(is_tagged(skb, pkt)))
		return drop(pkt, DROP_VLAN_TAGGED);
	if (unlikely(is_marked(pkt)))
		return drop(pkt, DROP_RESERVED_MAC);
	if (unlikely(pkt->is.link_control || !pkt->is.ip_version || pkt->is.ports_unknown))
		step = apply_fixed_rules(skb, pkt, port, own_mac);
	if (step)
		return step;

	flow = find_live_flow(pkt, SIDE_SENT);
	if (follow_hop(pkt, flow)) {
		step = TO_PHYSICAL;
	} else {
		struct endpoint *recipient = find_endpoint(port->vni, &pkt->ethernet.destination);

		if (recipient && recipient->kind == ENDPOINT_ROUTER)
			reason = enter_router(pkt, recipient);
		else if (recipient && recipient->kind == ENDPOINT_FRONT)
			pkt->path.vni = port->vni;
		else
			step = switch_to(pkt, port, recipient);
	}
	reason = reason ?: track_outbound(skb, pkt, flow, own_mac);
	if (unlikely(reason == DROP_NO_NEIGHBOR))
		return unless(pkt, hold_for_neighbor(skb, PUNT_RECEIVER_WANTED), CONSUMED);
	if (unlikely(reason))
		return drop(pkt, reason);
	count_traffic(skb, pkt, counter, false);
	return step != TO_PHYSICAL && (pkt->path.vni || pkt->path.router) ? TO_ROUTE : step;
}

STAGE enum step receive_from_port(struct __sk_buff *skb)
{
	struct port *port = find_port(skb->ifindex);
	struct counter *counter;
	enum drop_reason reason;

	USE_PACKET;
	pkt->arrival = ARRIVAL_FROM_PORT;
	pkt->at_ingress = true;
	reason = port ? parse(skb, pkt) : DROP_UNKNOWN_PORT;
	if (unlikely(!port || reason)) {
		record_drop(skb, reason);
		return CONSUMED;
	}
	use_port(pkt, skb->ifindex, port);
	pkt->exit_ifindex = port->leg_ifindex;
	if (unlikely(pkt->is.is_fragment))
		match_fragments(port->number);
	start_path(pkt);
	TRACE(TRACE_FROM_PORT, event->object = port->number, event->ends = pkt->ends);
	if (unlikely(port->gate)) {
		enum step step = pass_gate(skb, port->gate);

		if (step)
			return step;
	}
	counter = find_counter(pkt->port, 0);
	reason = unlikely(has_egress_qos(port)) ? apply_egress_qos(skb, pkt, port, counter) :
						  DROP_NONE;
	return unlikely(reason) ? drop(pkt, reason) : leave_port(skb, pkt, port, counter);
}

INLINE verdict handle_from_port(struct __sk_buff *skb, struct packet *pkt)
{
	enum step step = receive_from_port(skb);

	if (step == TO_ROUTE) {
		step = route_packet();
		if (step == TO_PHYSICAL)
			note_hop(pkt);
		/* The agent can hold only segments. */
		if (unlikely(step == TO_UNRESOLVED) && skb->gso_size)
			return finish(skb, SKB_AGAIN | skb->ifindex);
	}
	if (step == TO_OVS && pkt->path.translated)
		step = unless(pkt, rewrite_packet(skb, pkt), TO_OVS);
	step = answer(skb, pkt, commit(skb, step));
	if (step == ANSWERED) {
		skb->mark = SKB_ALLOWED;
		return bpf_redirect(skb->ifindex, 0);
	}
	if (step != TO_OVS)
		return deliver(skb, pkt, step);
	TRACE(TRACE_SEND, event->step = TO_OVS);
	skb->mark = SKB_PASSED | skb->ifindex;
	return pkt->exit_ifindex ? bpf_redirect(pkt->exit_ifindex, 0) : TC_ACT_OK;
}
