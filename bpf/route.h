/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Deciding where pkt->out goes. Nothing here changes the frame, so a refusal can still quote it. */
#pragma once

#include "detour.h"
#include "lb.h"
#include "multipath.h"
#include "slices.h"

INLINE enum step to_endpoint(struct packet *pkt, const struct endpoint *endpoint)
{
	pkt->path.to.host = endpoint->host;
	pkt->path.to.ifindex = endpoint->ifindex;
	return TO_PLACE;
}

/* Finds where the MAC in path.to is, for a frame that we make or route onto the network. */
INLINE enum step switch_frame(struct packet *pkt, const struct network *network)
{
	struct endpoint *endpoint = find_endpoint(pkt->path.to.vni, &pkt->path.to.mac);
	struct station *station;

	if (endpoint && endpoint->kind == ENDPOINT_PORT)
		return to_endpoint(pkt, endpoint);
	if (!mark_of(&pkt->path.source))
		return network->physical ? TO_PHYSICAL : TO_FLOOD;
	/* Only a port's own hook understands a mark, so the frame cannot be flooded. */
	station = find_station(pkt->path.to.vni, &pkt->path.to.mac);
	if (!station)
		return drop(pkt, DROP_PORT_UNBOUND);
	pkt->path.to.host = station->host;
	pkt->path.to.ifindex = station->ifindex;
	return TO_PLACE;
}

/* Sends to pkt->neighbor, an address that must be resolved because it is no port's fixed IP. */
STAGE enum step reach_neighbor(__u32 via_host)
{
	struct neighbor *neighbor;
	struct network *network;
	bool on_wire;
	enum step step;

	USE_PACKET;
	network = find_network(pkt->neighbor.vni);
	if (!network)
		return drop(pkt, DROP_NO_ROUTE);
	pkt->path.to = (struct place){ .vni = pkt->neighbor.vni, .mtu = network->mtu };
	on_wire = network->physical && !mark_of(&pkt->path.source);
	if (on_wire && !network->uplink_ifindex) {
		pkt->path.to.host = via_host;
		set_outbound_mac(&pkt->path.to.mac, pkt->path.router, via_host);
		set_mark(&pkt->path.source, MARK_OUTBOUND, 0);
		return via_host ? TO_PLACE : drop(pkt, DROP_NO_GATEWAY);
	}
	if (on_wire && network->routed)
		return TO_FABRIC;
	neighbor = bpf_map_lookup_elem(&neighbors, &pkt->neighbor);
	if (!neighbor || !neighbor->resolved) {
		step = worth_awaiting(pkt, neighbor) ? TO_UNRESOLVED : drop(pkt, DROP_NO_NEIGHBOR);
	} else {
		if (!neighbor->used)
			neighbor->used = true;
		pkt->path.to.mac = neighbor->mac;
		step = switch_frame(pkt, network);
	}
	/* Switches must not see a router's MAC on every host. A port's policy needs to see it. */
	if (on_wire && step != TO_PLACE)
		pkt->path.source = settings.mac;
	return step;
}

INLINE enum step reach_router(struct packet *pkt)
{
	return is_ping(pkt) ? PING : drop(pkt, DROP_PORT_CLOSED);
}

/* Steers an SNAT reply to the host that has its slice or, on that host, to the port. */
STAGE enum step reach_slice(__u32 router, __u32 slice)
{
	struct snat_block_key block = { router, slice * SLICE_SIZE / SNAT_BLOCK_SIZE };
	struct snat_hosts *lent = lookup(snat_hosts, router);
	__u64 index = slice - FIRST_SLICE;
	struct place *place;
	__u16 host = 0;

	USE_PACKET;
	OPAQUE(index);
	if (lent && lent->vni != pkt->path.vni)
		return drop(pkt, DROP_PORT_CLOSED);
	if (lent && index < SLICES - FIRST_SLICE && !pkt->path.last_host)
		host = lent->hosts[index];
	if (host && host != SNAT_HERE) {
		/* That host knows the port's MTU. */
		steer(pkt, &(struct place){ .vni = pkt->path.vni, .host = host, .mtu = 0xffff });
		set_slice_mac(&pkt->path.to.mac, router, slice);
		return TO_PLACE;
	}
	/* A block's slices may still be resting with the port that leased it before. */
	place = host || pkt->path.last_host ? NULL : bpf_map_lookup_elem(&snat_blocks, &block);
	place = place ?: find_holder(router, slice);
	if (!place || (pkt->path.last_host && !place->ifindex && pkt->passed_on))
		return drop(pkt, DROP_PORT_CLOSED);
	return steer(pkt, place);
}

/* A packet for a router's address may be an SNAT reply. */
INLINE enum step reach_snat(struct packet *pkt, const struct address *address)
{
	if (pkt->is.ip_version != 4 || is_ping(pkt))
		return reach_router(pkt);
	return reach_slice(address->router, pkt->out.destination_port / SLICE_SIZE);
}

/* Sends to an address of ours on the network path.vni. A frontend (a VIP, a floating IP or a
 * router's SNAT address) is not translated here: the packet is only steered to the port that will
 * translate it.
 */
INLINE enum step reach_address(struct packet *pkt, const struct address *address)
{
	const struct address_key *inside = &address->inside;
	const struct place *place = &address->place;

	TRACE(TRACE_ADDRESS, event->object = address->number, event->outcome = address->kind,
	      event->vni = pkt->path.vni, event->address = pkt->out.destination);
	if (address->kind == ADDRESS_PORT || address->kind == ADDRESS_PROBE) {
		pkt->path.to = address->place;
		return TO_PLACE;
	}
	if (address->kind != ADDRESS_FLOATING) {
		struct forwarding *forwarding;

		if (HOOK_MEETS_PORTS && unlikely(address->qos & QOS_ON_ARRIVAL))
			pkt->path.entering = qos_number(address);
		if (unlikely(pkt->is.ports_unknown))
			return drop(pkt, DROP_FRAGMENT_OUT_OF_ORDER);
		if (address->kind == ADDRESS_ROUTER)
			return reach_snat(pkt, address);
		if (likely(address->kind == ADDRESS_VIP)) {
			pkt->vip = address->inside;
			pkt->path.next_edge = address->next_edge;
			pkt->path.other_edges = address->other_edges;
			return unlikely(is_ping(pkt)) ? PING_VIP : TO_BALANCER;
		}
		forwarding = find_forwarding(address->number, pkt->is.protocol,
					     pkt->out.destination_port);
		if (!forwarding)
			return reach_router(pkt);
		TRACE(TRACE_FORWARDING, event->object = forwarding->number);
		place = &forwarding->place;
		inside = &forwarding->inside;
	}
	steer(pkt, place);
	if (likely(place->host || place->ifindex))
		return TO_PLACE;
	pkt->neighbor = *inside;
	return reach_neighbor(0);
}

/* For an untranslated packet. qos is that of the interface by which it enters the router. */
INLINE void enter_gateway(struct packet *pkt, __u32 router, __u8 qos)
{
	if (unlikely(qos & QOS_ON_ARRIVAL))
		pkt->path.entering = router;
}

/* Whether the packet may enter the router from the network that it is on. The route back to the
 * sender says which interface that is, and so which firewall applies.
 */
INLINE enum drop_reason check_entry(const struct packet *pkt, const struct route *back,
				    const struct route *onward)
{
	if (!back || back->vni != pkt->port_vni)
		return DROP_SPOOFED_SOURCE;
	if (back->external && (!onward || (onward->external && onward->kind == ROUTE_VIA)))
		return DROP_NO_ROUTE;
	if (back->masquerade && onward && !onward->external && !onward->scoped)
		return DROP_UNTRANSLATED;
	return DROP_NONE;
}

/* Where another project can send to a router's interface, the source must be on that side. */
INLINE bool may_come_from(const struct packet *pkt, const struct address *router, __u32 vni)
{
	struct endpoint *interface = find_endpoint(vni, &router->mac);
	struct route *back;

	if (!interface || (!interface->gateway && !interface->border))
		return true;
	back = find_path(router->router, &pkt->out.source, BY_PACKET, vni);
	return back && back->vni == vni;
}

/* A guest router's project picks the addresses behind it. None may pass for one on the network that
 * the router has joined, or for one behind the frontend that the packet is for. Nor may it pass for
 * one of the outside world, unless an admin has let it through the router's gateway.
 */
INLINE bool may_bring(const struct packet *pkt, const struct route *by,
		      const struct address *destination)
{
	__u32 vni = by->vni;
	struct address *owner;
	struct route *back;

	if (vni == pkt->port_vni || vni == pkt->path.vni)
		return true;
	owner = find_static_address(vni, &pkt->out.source);
	if (owner)
		return owner->router == pkt->path.router;
	if (!destination || destination->kind < ADDRESS_FLOATING ||
	    destination->router == pkt->path.router)
		return true;
	back = find_path(destination->router, &pkt->out.source, BY_PACKET, vni);
	if (!back || back->vni != vni)
		return false;
	if (by->external || !back->external || back->kind != ROUTE_VIA)
		return true;
	owner = find_address(vni, &back->next_hop);
	return owner && owner->router == pkt->path.router;
}

/* Follows one route of path.router. GO_ON means that it leads to another of our routers. */
STAGE enum step follow_route(void)
{
	struct address *address = NULL;
	struct route *route;

	USE_PACKET;
	route = find_path(pkt->path.router, &pkt->out.destination, BY_PACKET, pkt->path.vni);
	if (!route) {
		TRACE(TRACE_ROUTE, event->object = pkt->path.router);
		return drop(pkt, DROP_NO_ROUTE);
	}
	TRACE(TRACE_ROUTE, event->object = pkt->path.router, event->outcome = route->kind,
	      event->vni = route->vni, event->address = route->next_hop);
	if (route->kind == ROUTE_LOCAL)
		return reach_router(pkt);
	if (route->masquerade && route->vni != pkt->path.vni &&
	    !(route->scoped && is_scoped(pkt->path.router, &pkt->out.source)))
		return drop(pkt, DROP_UNTRANSLATED);
	if (unlikely(route->qos & QOS_AT_PORT) && route->vni != pkt->path.vni)
		pkt->path.leaving = pkt->path.router;
	pkt->path.routed = pkt->path.routed ?: 1;
	pkt->path.source = route->mac;
	pkt->neighbor.vni = route->vni;
	pkt->neighbor.ip = route->kind == ROUTE_VIA ? route->next_hop : pkt->out.destination;

	if (route->kind == ROUTE_CONNECTED || route->external)
		address = find_static_address(route->vni, &pkt->out.destination);
	if (unlikely(route->guest) && (address || !route->external) &&
	    !may_bring(pkt, route, address))
		return drop(pkt, DROP_SPOOFED_SOURCE);
	if (address) {
		pkt->path.vni = route->vni;
		return reach_address(pkt, address);
	}
	if (route->kind == ROUTE_VIA)
		address = find_address(route->vni, &route->next_hop);
	if (address && address->kind == ADDRESS_ROUTER) {
		struct route *entry = find_route(address->router, &route->next_hop);

		/* Any tenant can name another's gateway as a next hop. */
		if (entry && entry->masquerade &&
		    !is_scoped(address->router, &pkt->out.destination))
			return drop(pkt, DROP_UNTRANSLATED);
		if (!may_come_from(pkt, address, route->vni))
			return drop(pkt, DROP_SPOOFED_SOURCE);
		enter_gateway(pkt, address->router, address->qos);
		cross_to(pkt, address->router);
		return GO_ON;
	}
	if (address && address->kind == ADDRESS_PORT) {
		pkt->path.to = address->place;
		return TO_PLACE;
	}
	return reach_neighbor(route->via_host);
}

/* Whether the fabric would bring an answer back to the router that is sending. */
INLINE bool owns_routed_source(const struct packet *pkt)
{
	struct address *gateway;
	struct route *back;

	if (pkt->path.translated && pkt->path.vni == pkt->path.to.vni)
		return true;
	back = find_route(FABRIC_TABLE, pkt->is.is_error && !pkt->path.translated ?
						&pkt->sender :
						&pkt->out.source);
	if (!back || back->vni != pkt->path.to.vni)
		return false;
	/* A public address is that of a router's answer, or of what another host has translated. */
	if (back->kind == ROUTE_CONNECTED)
		return pkt->path.no_hop;
	gateway = find_address(back->vni, &back->next_hop);
	return gateway && gateway->router == pkt->path.router;
}

/* The fabric also carries the underlay, which tenants must not reach. To another routed network's
 * addresses, and to the prefixes of our routers, this host's own routes may be a blackhole, so
 * those are reached directly. GO_ON is for such a prefix.
 */
STAGE enum step leave_by_fabric(void)
{
	struct address *address = NULL;
	struct route *known;

	USE_PACKET;
	known = find_route(FABRIC_TABLE, &pkt->out.destination);
	if (known && known->kind == ROUTE_LOCAL)
		return drop(pkt, DROP_HOST_ADDRESS);
	if (!owns_routed_source(pkt))
		return drop(pkt, DROP_UNTRANSLATED);
	if (known)
		address =
			find_address(known->vni, known->kind == ROUTE_VIA ? &known->next_hop :
									    &pkt->out.destination);
	if (!address || address->kind < ADDRESS_ROUTER) {
		set_mac_number(&pkt->path.to.mac, 0);
		return TO_PHYSICAL;
	}
	if (known->kind != ROUTE_VIA) {
		pkt->path.vni = known->vni;
		return reach_address(pkt, address);
	}
	if (!may_come_from(pkt, address, known->vni))
		return drop(pkt, DROP_SPOOFED_SOURCE);
	enter_gateway(pkt, address->router, address->qos);
	cross_to(pkt, address->router);
	return GO_ON;
}

/* A neighbour that does not answer this host may answer the one at the end of a detour. */
INLINE bool has_way_on(const struct packet *pkt, enum step step)
{
	return is_destination(step) || step == TO_BALANCER ||
	       (step == DROPPED && pkt->reason == DROP_NO_NEIGHBOR);
}

/* Looks for the destination on the network path.vni, if one is set, and then in path.router. */
STAGE enum step route_packet(void)
{
	struct address *address;
	enum step step;

	USE_PACKET;
	address = pkt->path.vni ? find_static_address(pkt->path.vni, &pkt->out.destination) : NULL;
	step = address ? reach_address(pkt, address) : GO_ON;
	for (int i = 0; i < MAX_ROUTERS && step == GO_ON; i++) {
		step = follow_route();
		if (step == TO_FABRIC)
			step = leave_by_fabric();
	}
	if (pkt->path.no_hop)
		pkt->path.routed = false;
	if (unlikely(pkt->path.ports_only) && step > TO_PLACE && step <= TO_UNRESOLVED)
		return drop(pkt, DROP_FIREWALL_DENIED);
	if (unlikely(crosses_public_qos(pkt)) && has_way_on(pkt, step) && take_detour())
		return TO_PLACE;
	return step == TO_BALANCER ? balance() : step ?: drop(pkt, DROP_TTL_EXCEEDED);
}
