/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Choosing a new flow's translation, and revalidating an open flow's. */
#pragma once

#include "lb.h"
#include "policy.h"
#include "punt.h"

#define MAX_PORT_TRIES 512
/* A search that needs more tries than this has found about half the ports taken. */
#define CROWDED_TRIES 3
/* A prime above MAX_SNAT_BLOCKS, so that stepping by it visits every port of any lease. */
#define PORT_STRIDE 1009

/* Below the ephemeral range, which a probe port's own sockets use. */
#define FIRST_SPARE_PORT 1024
#define SPARE_PORTS	 (32768 - FIRST_SPARE_PORT)

INLINE __u32 candidate(struct packet *pkt, __u32 turn)
{
	pkt->search.tries = turn + 1;
	return (pkt->search.start + turn * PORT_STRIDE) % pkt->search.range;
}

INLINE void start_search(struct packet *pkt, __u32 range)
{
	pkt->search.start = bpf_get_prandom_u32() % range;
	pkt->search.range = range;
	pkt->search.found = false;
}

/* Whether a live flow is met by this tuple from that side of the port in hand. An ended one is
 * left in pkt->displaced.
 */
INLINE bool is_taken(struct packet *pkt, enum side side, const struct tuple *tuple)
{
	struct flow *flow;
	__u32 handle;

	pkt->key.side = side;
	pkt->key.tuple = *tuple;
	handle = flow_find(&pkt->key, false);
	flow = flow_at(handle);
	pkt->displaced = handle;
	return flow && handle != pkt->handle && flow->status.state != FLOW_CLOSED &&
	       !flow_expired(flow, pkt->now);
}

/* The ports that CPUs have picked in this tick, whose flows may not be stored yet. */
#define PORT_CLAIMS 512
static __u64 port_claims[PORT_CLAIMS];

INLINE bool claim_port(struct packet *pkt, enum side side, const struct tuple *tuple)
{
	__u64 hash = hash_flow(pkt->port, side, pkt->is.protocol, tuple), mine = hash + pkt->tick;
	__u64 *claim = &port_claims[(hash >> 32) % PORT_CLAIMS];

	pkt->search.found =
		!is_taken(pkt, side, tuple) && __sync_lock_test_and_set(claim, mine) != mine;
	return pkt->search.found != 0;
}

INLINE struct snat_lease *find_lease(const struct packet *pkt)
{
	struct snat_lease_key key = { .port = pkt->port, .router = pkt->flow.router };

	return bpf_map_lookup_elem(&snat_leases, &key);
}

static long try_leased_port(__u32 turn, void *unused)
{
	struct snat_lease *lease;
	__u32 index;
	__u64 block;

	USE_PACKET;
	lease = find_lease(pkt);
	index = candidate(pkt, turn);
	block = index / SNAT_BLOCK_SIZE;
	OPAQUE(block);
	if (!lease || block >= MAX_SNAT_BLOCKS)
		return true;
	pkt->flow.wire.local_port =
		lease->blocks[block] * SNAT_BLOCK_SIZE + index % SNAT_BLOCK_SIZE;
	return claim_port(pkt, SIDE_STEERED, &pkt->flow.wire);
}

/* A source port need only be free towards this destination, so one block serves many flows. */
STAGE enum drop_reason claim_snat_port(context *ctx)
{
	struct snat_lease *lease;
	__u32 ports;

	USE_PACKET;
	lease = find_lease(pkt);
	ports = lease ? lease->count * SNAT_BLOCK_SIZE : 0;
	pkt->search.found = false;
	if (lease && ports) {
		pkt->flow.wire.local = lease->address;
		start_search(pkt, ports);
		bpf_loop(ports < MAX_PORT_TRIES ? ports : MAX_PORT_TRIES, try_leased_port, NULL, 0);
	}
	if (!pkt->search.found || pkt->search.tries > CROWDED_TRIES)
		punt(ctx, PUNT_SNAT_LOW, false);
	return pkt->search.found ? DROP_NONE : DROP_SNAT_EXHAUSTED;
}

INLINE struct floating_ip *find_floating_ip(const struct packet *pkt)
{
	struct address_key fixed = { .vni = pkt->port_vni, .ip = pkt->flow.tuple.local };
	struct floating_ip *floating = bpf_map_lookup_elem(&floating_ips, &fixed);

	return floating && floating->router == pkt->flow.router ? floating : NULL;
}

/* Picks the translation for a flow that the port opens through flow.router. */
STAGE enum drop_reason plan_outbound(void)
{
	struct floating_ip *floating;
	struct route *route;

	USE_PACKET;
	pkt->flow.translation = TRANSLATION_NONE;
	route = find_route(pkt->flow.router, &pkt->flow.tuple.remote);
	if (!route || !route->external || route->kind == ROUTE_LOCAL)
		return DROP_NONE;
	floating = find_floating_ip(pkt);
	if (floating) {
		pkt->flow.translation = TRANSLATION_FLOATING;
		pkt->flow.object = floating->number;
		pkt->flow.wire.local = floating->outside.ip;
		pkt->flow.vni = floating->outside.vni;
	} else if (route->masquerade) {
		pkt->flow.translation = TRANSLATION_SNAT;
		pkt->flow.vni = route->vni;
	}
	return DROP_NONE;
}

static long try_spare_port(__u32 turn, void *unused)
{
	__u16 port;

	USE_PACKET;
	port = FIRST_SPARE_PORT + candidate(pkt, turn);
	if (pkt->flow.translation == TRANSLATION_RELAY)
		pkt->flow.tuple.local_port = port;
	else
		pkt->flow.tuple.remote_port = port;
	return claim_port(pkt, inner_side(&pkt->flow), &pkt->flow.tuple);
}

/* The workload can tell two connections apart only if their tuples differ. If another flow
 * already looks like this one to it, as when a client uses one port for two VIPs, change a port.
 */
STAGE enum drop_reason avoid_clash(void)
{
	USE_PACKET;
	if (pkt->flow.translation != TRANSLATION_RELAY) {
		if (likely(!is_taken(pkt, SIDE_SENT, &pkt->flow.tuple)))
			return DROP_NONE;
		if (!has_ports(pkt->is.protocol) && !is_ping(pkt))
			return DROP_UNSUPPORTED;
		if (pkt->flow.translation == TRANSLATION_NONE)
			pkt->flow.translation = TRANSLATION_REMAP;
	}
	start_search(pkt, SPARE_PORTS);
	bpf_loop(MAX_PORT_TRIES, try_spare_port, NULL, 0);
	return pkt->search.found ? DROP_NONE : DROP_SNAT_EXHAUSTED;
}

/* Notes what the listener asks of its flows. */
INLINE void note_vip(struct packet *pkt, const struct address *frontend,
		     const struct service *service)
{
	pkt->flow.timeout_bits = service->timeout_bits;
	pkt->watched = service->timeout_bits || service->algorithm == ALGORITHM_LEAST_CONNECTIONS;
	pkt->vip_filtered = service->filtered;
	pkt->vip = frontend->inside;
	depend_on(pkt, vip_number(&pkt->vip));
}

/* Only an agent that runs can tell that connections elsewhere, or idle ones here, have ended. */
INLINE bool is_at_limit(const struct packet *pkt, const struct service *service)
{
	struct counts *counts;
	struct load *load;

	if (likely(service->connection_limit == ~0U) || pkt->is.tcp_flags & TCP_RST)
		return false;
	counts = find_counts(service->listener);
	load = bpf_map_lookup_elem(&loads, &service->listener);
	return !service->connection_limit ||
	       (counts && load && pkt->now <= load->until &&
		counts->open + load->connections >= service->connection_limit);
}

INLINE enum drop_reason plan_member(struct packet *pkt, const struct address *frontend)
{
	struct service *service =
		find_service(&frontend->inside, pkt->is.protocol, pkt->ends.destination_port);
	bool relayed = mark_of(&pkt->ethernet.source) == MARK_RELAYED;
	struct tuple *seen = &pkt->flow.tuple;
	struct member *member;

	if (!service)
		return DROP_NO_LISTENER;
	if (!admits_client(service, &pkt->ends.source))
		return DROP_CLIENT_NOT_ALLOWED;
	pkt->path.listener = service->listener;
	if (is_at_limit(pkt, service))
		return DROP_CONNECTION_LIMIT;
	note_vip(pkt, frontend, service);
	pkt->flow.object = service->listener;
	pkt->flow.member =
		relayed ? mac_number(&pkt->ethernet.destination) : pick_own_member(pkt, service);
	member = find_member(pkt->flow.member);
	if (!member || member->pool != service->pool)
		return DROP_NO_MEMBER;
	if (member->inside_router &&
	    poses_as_inside(pkt, member->inside_router,
			    find_route(member->inside_router, &seen->remote)))
		return DROP_SPOOFED_SOURCE;
	if (relayed) {
		pkt->flow.translation = TRANSLATION_RELAY;
		seen->local = member->relay_source;
		seen->remote = member->address;
		seen->remote_port = member->port;
		return DROP_NONE;
	}
	pkt->flow.translation = TRANSLATION_VIP;
	seen->local = member->address;
	seen->local_port = member->port;
	/* A member that calls its own VIP would answer itself directly, so it is shown the VIP. */
	if (ip_equal(&seen->remote, &member->address))
		seen->remote = frontend->inside.ip;
	return DROP_NONE;
}

/* Sets the translation of a steered flow, and changes its tuple to what the workload will see. */
STAGE enum drop_reason plan_inbound(void)
{
	struct address *frontend;

	USE_PACKET;
	pkt->flow.vni = pkt->path.steered;
	frontend = find_address(pkt->flow.vni, &pkt->ends.destination);
	if (!frontend)
		return DROP_NOT_ON_THIS_HOST;
	pkt->flow.router = frontend->router;
	if (frontend->kind == ADDRESS_VIP)
		return plan_member(pkt, frontend);
	/* Nothing may open a flow through SNAT. */
	if (frontend->kind != ADDRESS_FLOATING)
		return DROP_NO_FLOW;
	if (frontend->inside.vni != pkt->port_vni ||
	    (frontend->place.ifindex != pkt->ifindex &&
	     (frontend->place.ifindex || frontend->place.host)))
		return DROP_NOT_ON_THIS_HOST;
	pkt->flow.translation = TRANSLATION_FLOATING;
	pkt->flow.object = frontend->number;
	pkt->flow.tuple.local = frontend->inside.ip;
	return DROP_NONE;
}

INLINE bool member_valid(struct packet *pkt)
{
	const struct flow *flow = &pkt->flow;
	struct address *frontend = find_address(flow->vni, &flow->wire.local);
	struct service *service;

	if (!frontend || frontend->kind != ADDRESS_VIP || frontend->router != flow->router)
		return false;
	service = find_service(&frontend->inside, pkt->is.protocol, flow->wire.local_port);
	if (!service)
		return false;
	note_vip(pkt, frontend, service);
	return service->listener == flow->object && admits_client(service, &flow->wire.remote) &&
	       keeps_member(service, find_member(flow->member), pkt->is.protocol);
}

INLINE bool lease_valid(const struct packet *pkt)
{
	struct snat_block_key key = {
		.router = pkt->flow.router,
		.block = pkt->flow.wire.local_port / SNAT_BLOCK_SIZE,
	};
	struct place *place = bpf_map_lookup_elem(&snat_blocks, &key);
	struct snat_lease *lease = find_lease(pkt);

	return place && place->ifindex == pkt->ifindex && lease &&
	       ip_equal(&lease->address, &pkt->flow.wire.local);
}

/* Whether pkt->flow, a copy of an open flow, would be translated the same way today. */
STAGE bool translation_valid(void)
{
	struct floating_ip *floating;
	enum translation had;

	USE_PACKET;
	had = pkt->flow.translation;
	if (is_balanced(&pkt->flow))
		return member_valid(pkt);
	if (had == TRANSLATION_FLOATING) {
		floating = find_floating_ip(pkt);
		return floating && floating->number == pkt->flow.object;
	}
	if (pkt->flow.opener != OPENER_PORT || !pkt->flow.router)
		return true;
	plan_outbound();
	return pkt->flow.translation == had && (had != TRANSLATION_SNAT || lease_valid(pkt));
}
