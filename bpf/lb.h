/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Picking a member for a client of pkt->vip, at the first hook that the packet meets. */
#pragma once

#include "flows.h"
#include "groups.h"

/* Least connections compares at most this many members, starting further on each time. */
#define MAX_COMPARED_MEMBERS 64

INLINE __u32 member_at(struct schedule_key *schedule, __u32 slot)
{
	__u64 index = slot % SLOTS_PER_PAGE;
	struct schedule_page *page;

	schedule->page = slot / SLOTS_PER_PAGE;
	page = bpf_map_lookup_elem(&schedules, schedule);
	OPAQUE(index);
	return page && index < SLOTS_PER_PAGE ? page->members[index] : 0;
}

static long compare_load(__u32 turn, void *unused)
{
	struct packet *pkt = current_packet();
	struct search *best;
	struct member *member;
	struct counts *counts;
	__u32 number;

	if (!pkt)
		return true;
	best = &pkt->search;
	number = member_at(&best->schedule, (best->start + turn) % best->range);
	member = find_member(number);
	counts = find_counts(number);
	if (!member || !counts)
		return false;
	if (!best->found ||
	    (__u64)counts->kept * best->weight < (__u64)best->load * member->weight) {
		best->found = number;
		best->load = counts->kept;
		best->weight = member->weight;
	}
	return false;
}

INLINE __u32 next_turn(__u32 object)
{
	struct counts *counts = find_counts(object);

	return counts ? __sync_fetch_and_add(&counts->cursor, 1) : 0;
}

INLINE bool hashes(const struct service *service)
{
	return service->algorithm == ALGORITHM_SOURCE_IP_PORT ||
	       service->algorithm == ALGORITHM_SOURCE_IP;
}

INLINE __u32 hash_for(const struct service *service, const struct ends *ends)
{
	return hash_client(&ends->source,
			   service->algorithm == ALGORITHM_SOURCE_IP_PORT ? ends->source_port : 0);
}

/* Returns the member that the algorithm gives, or 0. */
INLINE __u32 schedule_member(struct packet *pkt, const struct service *service)
{
	struct search *search = &pkt->search;
	__u32 slots = service->slots;

	if (!slots)
		return 0;
	search->schedule.pool = service->pool;
	search->schedule.version = service->schedule_version;
	search->start =
		(hashes(service) ? hash_for(service, &pkt->out) : next_turn(service->pool)) % slots;
	if (service->algorithm != ALGORITHM_LEAST_CONNECTIONS)
		return member_at(&search->schedule, search->start);
	search->range = slots;
	search->found = 0;
	bpf_loop(slots < MAX_COMPARED_MEMBERS ? slots : MAX_COMPARED_MEMBERS, compare_load, NULL,
		 0);
	return search->found;
}

INLINE struct affinity_key affinity_key(const struct service *service, const struct ip *client)
{
	struct affinity_key key = { .pool = service->pool };

	for (int i = 0; i < 4; i++)
		WORDS(&key.client)[i] = WORDS(client)[i] & WORDS(&service->persistence_mask)[i];
	return key;
}

INLINE __u32 persistent_member(struct packet *pkt, const struct service *service)
{
	struct affinity_key key = affinity_key(service, &pkt->out.source);
	struct affinity *known = bpf_map_lookup_elem(&affinities, &key);
	struct affinity fresh = { .last_seen = pkt->now };

	if (known && (__s32)(pkt->now - known->last_seen) <= (__s32)service->persistence_seconds) {
		struct member *member = find_member(known->member);

		if (member && member->state == MEMBER_ACCEPTING) {
			known->last_seen = pkt->now;
			return known->member;
		}
	}
	fresh.member = schedule_member(pkt, service);
	if (fresh.member)
		bpf_map_update_elem(&affinities, &key, &fresh, BPF_ANY);
	return fresh.member;
}

/* Session persistence is refreshed by any packet, not only by new connections. */
INLINE void prolong_affinity(const struct packet *pkt, const struct service *service)
{
	struct affinity_key key = affinity_key(service, &pkt->out.source);
	struct affinity *known = bpf_map_lookup_elem(&affinities, &key);

	if (known)
		known->last_seen = pkt->now;
}

INLINE bool admits_client(const struct service *service, const struct ip *client)
{
	return !service->restricted || in_prefix_set(service->listener, client);
}

/* Whether an open connection may stay on the member. UDP has no other way to leave a dead one. */
INLINE bool keeps_member(const struct service *service, const struct member *member, __u8 protocol)
{
	return member && member->pool == service->pool &&
	       (member->state != MEMBER_DOWN || protocol == IPPROTO_TCP);
}

INLINE int steer_to_member(struct packet *pkt, __u32 number, const struct member *member)
{
	pkt->path.to = member->place;
	set_mark(&pkt->path.source, member->relayed ? MARK_RELAYED : MARK_STEERED, pkt->path.vni);
	if (member->relayed)
		set_mac_number(&pkt->path.to.mac, number);
	return TO_PLACE;
}

INLINE void advance_connection(struct packet *pkt, const struct service *service,
			       struct flow *entry)
{
	if (unlikely(pkt->is.is_error || pkt->is.later_fragment))
		return;
	if (unlikely(entry->last_seen != pkt->now)) {
		entry->last_seen = pkt->now;
		if (service->persistence_seconds)
			prolong_affinity(pkt, service);
	}
	if (unlikely(pkt->is.tcp_flags & (TCP_FIN | TCP_RST)))
		entry->state = FLOW_CLOSED;
	else if (entry->state == FLOW_OPENING && !(pkt->is.tcp_flags & TCP_SYN))
		entry->state = FLOW_ESTABLISHED;
	flow_file(entry);
}

OWN_FRAME int choose_member(struct packet *pkt, const struct service *service)
{
	bool opens = !pkt->is.is_error && !(pkt->is.tcp_flags & TCP_RST);
	struct member *member;
	__u32 number;

	if (!admits_client(service, &pkt->out.source))
		return -DROP_CLIENT_NOT_ALLOWED;
	/* Only a hash can find the member of a connection that opened on another host. */
	if (pkt->path.picked_up || (!opens && !hashes(service)))
		return -DROP_NO_FLOW;
	if (opens && service->connection_limit != ~0U) {
		struct counts *counts = find_counts(service->listener);

		if (counts && counts->kept >= service->connection_limit)
			return -DROP_CONNECTION_LIMIT;
	}
	number = service->persistence_seconds ? persistent_member(pkt, service) :
						schedule_member(pkt, service);
	member = find_member(number);
	if (!member)
		return -DROP_NO_MEMBER;
	TRACE(TRACE_MEMBER, event->object = service->listener, event->member = number);
	if (opens) {
		__builtin_memset(&pkt->flow, 0, sizeof(pkt->flow));
		pkt->flow.member = number;
		pkt->flow.last_seen = pkt->now;
		if (flow_store())
			return -DROP_FLOW_TABLE_FULL;
	}
	return steer_to_member(pkt, number, member);
}

/* With session persistence a shortcut lasts only for this second, to keep the affinity fresh. */
INLINE __u32 slack_for(const struct packet *pkt, const struct service *service,
		       const struct flow *entry)
{
	struct settings *host = host_settings();

	if (!host || service->persistence_seconds)
		return 0;
	return shortcut_slack(flow_timeout(&host->timeouts, &pkt->key, entry));
}

/* Follows the connection's entry, so that a change to the pool moves no open connection. Returns
 * GO_ON if there is no valid entry.
 */
OWN_FRAME int follow_connection(struct packet *pkt, const struct service *service, __u64 name)
{
	struct flow *entry = flow_find(&pkt->key);
	struct member *member;
	__u32 number;

	if (!entry)
		return GO_ON;
	number = entry->member;
	member = find_member(number);
	if (unlikely(!keeps_member(service, member, pkt->is.protocol) ||
		     flow_idles(&pkt->key, entry, pkt->now, entry->kept && !pkt->path.picked_up) ||
		     (opens_connection(pkt) &&
		      (entry->state == FLOW_CLOSED || member->state != MEMBER_ACCEPTING)))) {
		flow_forget();
		return GO_ON;
	}
	TRACE(TRACE_MEMBER, event->object = service->listener, event->member = number,
	      event->outcome = true);
	if (entry->kept && !pkt->is.is_error && !pkt->is.later_fragment &&
	    !(pkt->is.tcp_flags & TCP_CONTROL))
		leave_shortcut(pkt, name, usual_member(number, member),
			       slack_for(pkt, service, entry));
	advance_connection(pkt, service, entry);
	return steer_to_member(pkt, number, member);
}

STAGE int balance(void)
{
	struct service *service;
	struct member *member;
	__u32 number;
	__u64 name;
	int step;

	USE_PACKET;
	name = shortcut_name(pkt);
	number = take_shortcut(pkt, name);
	member = number ? find_member(number) : NULL;
	if (likely(member))
		return steer_to_member(pkt, number, member);
	service = find_service(&pkt->vip, pkt->is.protocol, pkt->out.destination_port);
	if (!service)
		return -DROP_NO_LISTENER;
	pkt->path.listener = service->listener;
	set_flow_key(pkt, service->listener, VIEW_CHOICE);
	tuple_from_received(&pkt->key.tuple, &pkt->out);
	step = follow_connection(pkt, service, name);
	if (step)
		return step;
	/* The member's port checks again, but a denied client must not count against the limit. */
	if (service->filtered && !vip_allows(pkt))
		return -DROP_VIP_DENIED;
	return choose_member(pkt, service);
}

/* At the member's port: which of the pool's members on this port gets a new connection. */
INLINE __u32 pick_own_member(struct packet *pkt, const struct service *service)
{
	struct port_members *own = find_port_members(service->pool, pkt->port);
	__u32 total = 0, point;

	if (!own)
		return 0;
	if (likely(own->count == 1))
		return own->members[0];
	pkt->flow.aliased = true;
	for (int i = 0; i < MAX_PORT_MEMBERS; i++)
		total += own->weights[i];
	if (!total)
		return own->members[0];
	if (service->persistence_seconds)
		point = hash_client(&pkt->ends.source, 0);
	else if (hashes(service))
		point = mix(hash_for(service, &pkt->ends), pkt->port);
	else
		point = next_turn(own->members[0]);
	point %= total;
	for (int i = 0; i < MAX_PORT_MEMBERS; i++) {
		if (point < own->weights[i])
			return own->members[i];
		point -= own->weights[i];
	}
	return 0;
}
