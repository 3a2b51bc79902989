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

INLINE bool is_finished(const struct flow_key *key, const struct flow *flow, __u32 now)
{
	return !flow->kept && (flow->state == FLOW_CLOSED || flow_expired(key, flow, now));
}

INLINE struct snat_lease *find_lease(const struct packet *pkt)
{
	struct snat_lease_key key = { .port = pkt->port, .router = pkt->flow.router };

	return bpf_map_lookup_elem(&snat_leases, &key);
}

/* Whether an established flow has the wire's ports in pkt->flow.other, by a short alias. */
INLINE bool held_by_short_alias(const struct packet *pkt, struct flow_key *spare)
{
	struct flow *existing;

	*spare = alias_key(&pkt->key, &pkt->flow);
	existing = follow_short_alias(spare) ? bpf_map_lookup_elem(&flows, spare) : NULL;
	return existing && tuple_equal(&existing->other, &pkt->flow.other);
}

/* Frees the wire's ports in pkt->flow.other if their last flow is over. Returns whether they are
 * free. */
STAGE int reclaim_wire_ports(void)
{
	struct packet *pkt = current_packet();
	struct flow *alias, *existing;
	struct flow_key key;

	if (!pkt || held_by_short_alias(pkt, &key))
		return false;
	key = alias_key(&pkt->key, &pkt->flow);
	alias = flow_find(&key);
	if (!alias)
		return true;
	key.view = VIEW_PORT;
	key.tuple = alias->other;
	existing = flow_find(&key);
	if (existing && tuple_equal(&existing->other, &pkt->flow.other)) {
		if (!is_finished(&key, existing, pkt->now))
			return false;
		bpf_map_delete_elem(&recent_flows, &key);
	} else if (!existing && alias->last_seen == pkt->now) {
		return false; /* another CPU has claimed them, and is about to write its flow */
	}
	key = alias_key(&pkt->key, &pkt->flow);
	bpf_map_delete_elem(&flows, &key);
	bpf_map_delete_elem(&recent_flows, &key);
	return true;
}

static long try_leased_port(__u32 turn, void *unused)
{
	struct packet *pkt = current_packet();
	struct snat_lease *lease;
	__u32 index;
	__u64 block;

	if (!pkt)
		return true;
	lease = find_lease(pkt);
	index = candidate(pkt, turn);
	block = index / SNAT_BLOCK_SIZE;
	OPAQUE(block);
	if (!lease || block >= MAX_SNAT_BLOCKS)
		return true;
	pkt->flow.other.local_port =
		lease->blocks[block] * SNAT_BLOCK_SIZE + index % SNAT_BLOCK_SIZE;
	pkt->search.found = reclaim_wire_ports() && !write_alias(pkt, &recent_flows, BPF_NOEXIST);
	return pkt->search.found != 0;
}

/* A source port need only be free towards this destination, so one block serves many flows. */
STAGE int claim_snat_port(context *ctx)
{
	struct snat_lease *lease;
	__u32 ports;

	USE_PACKET;
	lease = find_lease(pkt);
	ports = lease ? lease->count * SNAT_BLOCK_SIZE : 0;
	pkt->search.found = false;
	if (lease && ports) {
		pkt->flow.other.local = lease->address;
		start_search(pkt, ports);
		bpf_loop(ports < MAX_PORT_TRIES ? ports : MAX_PORT_TRIES, try_leased_port, NULL, 0);
	}
	if (!pkt->search.found || pkt->search.tries > CROWDED_TRIES)
		punt(ctx, PUNT_SNAT_LOW, false);
	return pkt->search.found ? GO_ON : -DROP_SNAT_EXHAUSTED;
}

INLINE struct floating_ip *find_floating_ip(const struct packet *pkt)
{
	struct address_key fixed = { .vni = pkt->port_vni, .ip = pkt->key.tuple.local };
	struct floating_ip *floating = bpf_map_lookup_elem(&floating_ips, &fixed);

	return floating && floating->router == pkt->flow.router ? floating : NULL;
}

/* Picks the translation for a flow that the port opens through flow.router. */
STAGE int plan_outbound(void)
{
	struct floating_ip *floating;
	struct route *route;

	USE_PACKET;
	pkt->flow.translation = TRANSLATION_NONE;
	route = find_route(pkt->flow.router, &pkt->key.tuple.remote);
	if (!route || !route->external || route->kind == ROUTE_LOCAL)
		return GO_ON;
	floating = find_floating_ip(pkt);
	if (floating) {
		pkt->flow.translation = TRANSLATION_FLOATING;
		pkt->flow.object = floating->number;
		pkt->flow.other.local = floating->outside.ip;
		pkt->flow.vni = floating->outside.vni;
	} else if (route->masquerade) {
		pkt->flow.translation = TRANSLATION_SNAT;
		pkt->flow.vni = route->vni;
	}
	return GO_ON;
}

static long try_spare_port(__u32 turn, void *unused)
{
	struct packet *pkt = current_packet();
	struct flow *existing;
	__u16 port;

	if (!pkt)
		return true;
	port = FIRST_SPARE_PORT + candidate(pkt, turn);
	if (pkt->flow.translation == TRANSLATION_RELAY)
		pkt->key.tuple.local_port = port;
	else
		pkt->key.tuple.remote_port = port;
	existing = flow_find(&pkt->key);
	pkt->search.found = !existing || is_finished(&pkt->key, existing, pkt->now);
	return pkt->search.found != 0;
}

/* The workload can tell two connections apart only if their tuples differ. If another flow
 * already looks like this one to it, as when a client uses one port for two VIPs, change a port.
 */
STAGE int avoid_clash(void)
{
	struct flow *existing;

	USE_PACKET;
	if (pkt->flow.translation != TRANSLATION_RELAY) {
		existing = flow_find(&pkt->key);
		if (likely(!existing) || is_finished(&pkt->key, existing, pkt->now))
			return GO_ON;
		if (!has_ports(pkt->is.protocol) && !is_ping(pkt))
			return -DROP_UNSUPPORTED;
		if (pkt->flow.translation == TRANSLATION_NONE)
			pkt->flow.translation = TRANSLATION_REMAP;
	}
	start_search(pkt, SPARE_PORTS);
	bpf_loop(MAX_PORT_TRIES, try_spare_port, NULL, 0);
	return pkt->search.found ? GO_ON : -DROP_SNAT_EXHAUSTED;
}

/* Has evaluate_policy apply the VIP's security groups too. */
INLINE void note_vip(struct packet *pkt, const struct address *frontend,
		     const struct service *service)
{
	pkt->vip_filtered = service->filtered;
	if (service->filtered)
		pkt->vip = frontend->inside;
}

INLINE int plan_member(struct packet *pkt, const struct address *frontend)
{
	struct service *service =
		find_service(&frontend->inside, pkt->is.protocol, pkt->ends.destination_port);
	bool relayed = mark_of(&pkt->ethernet.source) == MARK_RELAYED;
	struct tuple *seen = &pkt->key.tuple;
	struct member *member;

	if (!service)
		return -DROP_NO_LISTENER;
	if (!admits_client(service, &pkt->ends.source))
		return -DROP_CLIENT_NOT_ALLOWED;
	note_vip(pkt, frontend, service);
	pkt->flow.object = service->listener;
	pkt->flow.member =
		relayed ? mac_number(&pkt->ethernet.destination) : pick_own_member(pkt, service);
	member = find_member(pkt->flow.member);
	if (!member || member->pool != service->pool)
		return -DROP_NO_MEMBER;
	pkt->flow.service_port = member->port;
	if (relayed) {
		pkt->flow.translation = TRANSLATION_RELAY;
		seen->local = member->relay_source;
		seen->remote = member->address;
		seen->remote_port = member->port;
		return GO_ON;
	}
	pkt->flow.translation = TRANSLATION_VIP;
	seen->local = member->address;
	seen->local_port = member->port;
	/* A member that calls its own VIP would answer itself directly, so it is shown the VIP. */
	if (ip_equal(&seen->remote, &member->address))
		seen->remote = frontend->inside.ip;
	return GO_ON;
}

/* Rules may trust inside addresses, and with SNAT on no real client of a floating IP has one. */
INLINE bool poses_as_inside(const struct packet *pkt)
{
	struct route *back = find_route(pkt->flow.router, &pkt->ends.source), *entry;

	if (!back || back->external)
		return false;
	entry = find_route(pkt->flow.router, &pkt->ends.destination);
	return entry && entry->masquerade;
}

/* Sets the translation of a steered flow, and changes pkt->key to what the workload will see. */
STAGE int plan_inbound(void)
{
	struct address *frontend;

	USE_PACKET;
	pkt->flow.vni = mark_detail(&pkt->ethernet.source);
	frontend = find_address(pkt->flow.vni, &pkt->ends.destination);
	if (!frontend)
		return -DROP_NOT_ON_THIS_HOST;
	pkt->flow.router = frontend->router;
	if (frontend->inside.vni != pkt->flow.vni && poses_as_inside(pkt))
		return -DROP_SPOOFED_SOURCE;
	if (frontend->kind == ADDRESS_VIP)
		return plan_member(pkt, frontend);
	/* Nothing may open a flow through SNAT. */
	if (frontend->kind != ADDRESS_FLOATING)
		return -DROP_NO_FLOW;
	if (frontend->inside.vni != pkt->port_vni ||
	    (frontend->place.ifindex != pkt->ifindex &&
	     (frontend->place.ifindex || frontend->place.host)))
		return -DROP_NOT_ON_THIS_HOST;
	pkt->flow.translation = TRANSLATION_FLOATING;
	pkt->flow.object = frontend->number;
	pkt->key.tuple.local = frontend->inside.ip;
	return GO_ON;
}

INLINE bool member_valid(struct packet *pkt)
{
	const struct flow *flow = &pkt->flow;
	struct address *frontend = find_address(flow->vni, &flow->other.local);
	struct service *service;

	if (!frontend || frontend->kind != ADDRESS_VIP || frontend->router != flow->router)
		return false;
	service = find_service(&frontend->inside, pkt->key.protocol, flow->other.local_port);
	if (!service)
		return false;
	note_vip(pkt, frontend, service);
	return service->listener == flow->object && admits_client(service, &flow->other.remote) &&
	       keeps_member(service, find_member(flow->member), pkt->key.protocol);
}

INLINE bool lease_valid(const struct packet *pkt)
{
	struct snat_block_key key = {
		.router = pkt->flow.router,
		.block = pkt->flow.other.local_port / SNAT_BLOCK_SIZE,
	};
	struct place *place = bpf_map_lookup_elem(&snat_blocks, &key);
	struct snat_lease *lease = find_lease(pkt);

	return place && place->ifindex == pkt->ifindex && lease &&
	       ip_equal(&lease->address, &pkt->flow.other.local);
}

/* Whether pkt->flow, a copy of an open flow, would be translated the same way today. */
STAGE int translation_valid(void)
{
	struct packet *pkt = current_packet();
	struct floating_ip *floating;
	enum translation had;

	if (!pkt)
		return false;
	had = pkt->flow.translation;
	if (is_balanced(&pkt->flow))
		return member_valid(pkt);
	if (had == TRANSLATION_FLOATING) {
		floating = find_floating_ip(pkt);
		return floating && floating->number == pkt->flow.object;
	}
	if (pkt->flow.inbound || !pkt->flow.router)
		return true;
	plan_outbound();
	return pkt->flow.translation == had && (had != TRANSLATION_SNAT || lease_valid(pkt));
}
