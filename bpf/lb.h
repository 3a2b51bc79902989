/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Picking a member for a client of pkt->vip, at the first hook that the packet meets. */
#pragma once

#include "epoch.h"
#include "flows.h"
#include "groups.h"
#include "relay.h"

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
	struct search *best;
	struct member *member;
	struct load *load;
	__u32 number, connections;

	USE_PACKET;
	best = &pkt->search;
	number = member_at(&best->schedule, (best->start + turn) % best->range);
	member = find_member(number);
	load = bpf_map_lookup_elem(&loads, &number);
	connections = load ? load->connections + load->picks : 0;
	if (member && (!best->found ||
		       (__u64)connections * best->weight < (__u64)best->load * member->weight)) {
		best->found = number;
		best->load = connections;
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
	return service->algorithm <= ALGORITHM_SOURCE_IP;
}

INLINE __u32 hash_for(const struct service *service, const struct ends *ends)
{
	return hash_client(&ends->source,
			   service->algorithm == ALGORITHM_SOURCE_IP ? 0 : ends->source_port);
}

/* Returns the member that the algorithm gives, or 0. */
OWN_FRAME __u32 schedule_member(struct packet *pkt, const struct service *service)
{
	struct search *search = &pkt->search;
	__u32 slots = service->slots;
	struct load *load;

	if (!slots)
		return 0;
	search->schedule.pool = service->pool;
	search->schedule.version = service->schedule_version;
	/* Edges cannot wait to hear of each other's choices for a new client, nor ask each other
	 * about every new datagram. But they agree on a hash. */
	if (pkt->path.other_edges && !pkt->path.own_flow) {
		if (service->persistence_seconds)
			return member_at(&search->schedule,
					 hash_client(&pkt->client.client, 0) % slots);
		pkt->path.by_hash |= pkt->is.protocol != IPPROTO_TCP &&
				     service->algorithm == ALGORITHM_ROUND_ROBIN;
	}
	if (hashes(service) || pkt->path.by_hash)
		return member_at(&search->schedule, hash_for(service, &pkt->out) % slots);
	search->start = next_turn(service->pool) % slots;
	if (service->algorithm == ALGORITHM_ROUND_ROBIN)
		return member_at(&search->schedule, search->start);
	search->range = slots;
	search->found = 0;
	bpf_loop(slots < MAX_COMPARED_MEMBERS ? slots : MAX_COMPARED_MEMBERS, compare_load, NULL,
		 0);
	load = bpf_map_lookup_elem(&loads, &search->found);
	if (load)
		__sync_fetch_and_add(&load->picks, 1);
	return search->found;
}

/* Any packet prolongs its client's session persistence. For a new connection, returns the member. A
 * stranger has only a way until its member's host reports it, so no flood evicts from affinities.
 */
OWN_FRAME __u32 persist(struct packet *pkt, const struct service *service, bool is_new)
{
	struct affinity *known, last = { .last_seen = pkt->now };
	struct member *member;
	struct way *way;
	__u64 hash;

	pkt->client.pool = service->pool;
	for (int i = 0; i < 4; i++)
		((__be32 *)&pkt->client.client)[i] =
			WORDS(&pkt->out.source)[i] & WORDS(&service->persistence_mask)[i];
	known = bpf_map_lookup_elem(&affinities, &pkt->client);
	pkt->key.tuple = (struct tuple){ .local = pkt->vip.ip, .remote = pkt->client.client };
	hash = hash_flow(service->pool, SIDE_CHOICE, 0, &pkt->key.tuple);
	way = known ? NULL : way_at(find_way(hash));
	if (known)
		last = *known;
	else if (way)
		last = (struct affinity){ follow_way(way, hash),
					  pkt->now - stamp_age(way->stamp, pkt->moment) /
							     MOMENTS_PER_SECOND };
	member = is_new ? find_member(last.member) : NULL;
	if (is_new && (!member || member->state != MEMBER_ACCEPTING ||
		       (__s32)(pkt->now - last.last_seen) > (__s32)service->persistence_seconds))
		last.member = schedule_member(pkt, service);
	else if (last.last_seen == pkt->now)
		return last.member;
	last.last_seen = pkt->now;
	if (last.member && known)
		*known = last;
	else if (last.member && pkt->path.own_flow)
		bpf_map_update_elem(&affinities, &pkt->client, &last, BPF_ANY);
	else if (last.member)
		put_way(find_way(hash), hash, last.member, pkt->moment);
	return last.member;
}

OWN_FRAME bool admits_client(const struct service *service, const struct ip *client)
{
	return !service->restricted || in_prefix_set(service->listener, client);
}

/* Whether an open connection may stay on the member. UDP has no other way to leave a dead one. */
INLINE bool keeps_member(const struct service *service, const struct member *member, __u8 protocol)
{
	return member && member->pool == service->pool &&
	       (member->state != MEMBER_DOWN || protocol == IPPROTO_TCP);
}

/* Sends the packet to the port that will translate it. */
INLINE enum step steer(struct packet *pkt, const struct place *place)
{
	pkt->path.to = *place;
	set_mark(&pkt->path.source, MARK_STEERED, pkt->path.vni);
	return TO_PLACE;
}

/* chosen is whether the member was picked for an earlier packet. */
INLINE enum step steer_to_member(struct packet *pkt, __u32 number, const struct member *member,
				 bool chosen)
{
	steer(pkt, &member->place);
	if (unlikely(member->relayed))
		mark_relayed(pkt, number, chosen);
	return TO_PLACE;
}

INLINE __u32 syn_digest(const struct packet *pkt)
{
	return mix(pkt->sequence, 0) & WAY_SYN;
}

/* A way that is not pinned may be that of a connection which has ended. */
INLINE bool is_new_connection(const struct packet *pkt, __u32 stamp, const struct member *member)
{
	if (pkt->is.protocol != IPPROTO_TCP)
		return !(stamp & WAY_PINNED) && stamp_age(stamp, pkt->moment) / MOMENTS_PER_SECOND >
							settings.timeouts.datagram_established;
	return opens_connection(pkt) &&
	       (member->state != MEMBER_ACCEPTING ||
		(!(stamp & WAY_PINNED) && (stamp & (WAY_CLOSED | WAY_SYN)) != syn_digest(pkt)));
}

/* Writes the way's line at most once a second, or to set a flag. Returns whether it did. */
INLINE bool touch_choice(const struct packet *pkt, struct way *way)
{
	__u32 flags = pkt->is.tcp_flags & (TCP_FIN | TCP_RST) ? WAY_CLOSED :
		      opens_connection(pkt)		      ? 0 :
								WAY_HEARD;
	__u32 stamp = way->stamp;

	if (likely(stamp_age(stamp, pkt->moment) < MOMENTS_PER_SECOND && !(flags & ~stamp)) ||
	    pkt->is.is_error)
		return false;
	/* A swap would stall. If this undoes a pin, the next report redoes it. */
	way->stamp = (stamp & ~MOMENT_MASK) | flags | pkt->moment;
	return true;
}

/* Another host may know of a connection that has yet to be reported to this one: the previous host
 * just after a planned move or, on a routed network, any other edge. The packet goes from each to
 * the next, and its source MAC says how many are left.
 *
 * A datagram may as well be a new flow's, so it is passed on only for a moment after a change. The
 * last host then picks for it, and its flow goes on to that one until it is reported.
 */
#define HANDED_BACK	     0xffffffff
#define QUESTIONS_PER_SECOND 20000

INLINE bool is_changing_hands(const struct packet *pkt, const struct handover *handover, bool again)
{
	return handover && pkt->now <= (again ? handover->last : handover->until);
}

OWN_FRAME bool ask_other_edge(struct packet *pkt, __u64 hash, bool again)
{
	struct address_key frontend = { pkt->path.vni, pkt->out.destination };
	struct handover *handover = bpf_map_lookup_elem(&handovers, &frontend);
	struct network *network = find_network(frontend.vni);
	__u32 host = pkt->path.next_edge, left = pkt->path.other_edges;

	if (!pkt->path.from_wire) {
		left = mac_number(&pkt->ethernet.destination) ? 0 :
								mark_detail(&pkt->ethernet.source);
	} else if (is_changing_hands(pkt, handover, again)) {
		host = host ?: handover->host;
		left = left ?: 1;
	} else {
		/* Forged segments must not become a flood between the hosts. */
		struct counts *counts = find_counts(pkt->path.listener);

		if (pkt->is.protocol != IPPROTO_TCP || !counts ||
		    !within_limit(&counts->punts, QUESTIONS_PER_SECOND))
			return false;
	}
	if (!host || !left || !network)
		return false;
	pkt->path.to = (struct place){ .vni = frontend.vni, .host = host, .mtu = network->mtu };
	set_outbound_mac(&pkt->path.to.mac, 0, host);
	set_mark(&pkt->path.source, MARK_OUTBOUND, left - 1);
	if (pkt->path.from_wire && !(pkt->is.protocol == IPPROTO_TCP && pkt->path.other_edges))
		put_way(find_way(hash), hash, HANDED_BACK, pkt->moment | WAY_CLOSED);
	return true;
}

INLINE bool may_ask_other_edge(const struct packet *pkt)
{
	if (opens_connection(pkt))
		return false;
	if (!pkt->path.from_wire)
		return mark_of(&pkt->ethernet.source) == MARK_OUTBOUND;
	return (pkt->path.other_edges && pkt->is.protocol == IPPROTO_TCP) ||
	       pkt->now <= read_signal(SIGNAL_HANDOVER_UNTIL);
}

/* Whether a packet with no choice may have one made. */
INLINE enum drop_reason check_client(struct packet *pkt, const struct service *service)
{
	if (unlikely(pkt->now < read_signal(SIGNAL_SWAP_UNTIL)))
		return DROP_MIGRATING;
	/* The member's port checks both again, but then the client would have used up a turn. */
	if (!admits_client(service, &pkt->out.source))
		return DROP_CLIENT_NOT_ALLOWED;
	if (service->filtered && !vip_allows(pkt))
		return DROP_VIP_DENIED;
	return pkt->path.picked_up ? DROP_NO_FLOW : DROP_NONE;
}

/* In a flood or a tight bucket, a way may not last until it is reported. TCP then goes by the hash,
 * which later packets repeat. Returns the way to take, or 0 to spare an ongoing connection's.
 */
INLINE __u32 pick_tcp_way(struct packet *pkt, __u64 hash)
{
	__u32 number = pick_way(hash, pkt->moment), pinned = 0;
	struct bucket *bucket = lookup(flow_index, (number - 1) / WAYS_PER_BUCKET);
	struct way *victim = way_at(number);
	bool young = !victim || stamp_age(victim->stamp, pkt->moment) < YOUNG;

	for (int i = 0; bucket && i < WAYS_PER_BUCKET; i++)
		pinned += bucket->ways[i].stamp / WAY_PINNED;
	pkt->path.by_hash |= young || pinned >= WAYS_PER_BUCKET - 2;
	return !victim || (young && is_ongoing(victim->stamp)) ? 0 : number;
}

/* A connection keeps its member whatever happens to the pool. The choice is noted in the client's
 * own flow if that is on this host, and otherwise in a way.
 */
INLINE enum step choose_member(struct packet *pkt, __u64 hash, __u64 cached_as)
{
	struct flow *own = HOOK_MEETS_PORTS ? flow_at(pkt->path.own_flow) : NULL;
	struct service *service =
		find_service(&pkt->vip, pkt->is.protocol, pkt->out.destination_port);
	__u32 number = own ? own->member : 0, found = number ? 0 : find_way(hash), room;
	struct way *way = way_at(found);
	bool tcp = pkt->is.protocol == IPPROTO_TCP, opens;
	enum drop_reason reason;
	struct member *member;

	if (!service)
		return drop(pkt, DROP_NO_LISTENER);
	pkt->path.listener = service->listener;
	if (own && own->timeout_bits != service->timeout_bits)
		own->timeout_bits = service->timeout_bits;
	number = number ?: follow_way(way, hash);
	member = number ? find_member(number) : NULL;
	if (keeps_member(service, member, pkt->is.protocol) &&
	    !(way && is_new_connection(pkt, way->stamp, member))) {
		TRACE(TRACE_MEMBER, event->object = service->listener, event->member = number,
		      event->outcome = true);
		if ((!way || touch_choice(pkt, way)) && unlikely(service->persistence_seconds))
			persist(pkt, service, false);
		if (own && way)
			own->member = number;
		else if (way)
			offer_to_cache(pkt, cached_as, member->port_number);
		return steer_to_member(pkt, number, member, true);
	}

	if (unlikely(may_ask_other_edge(pkt)) && ask_other_edge(pkt, hash, number == HANDED_BACK))
		return TO_PLACE;
	opens = !pkt->is.is_error && !(pkt->is.tcp_flags & TCP_RST);
	reason = check_client(pkt, service);
	if (reason)
		return drop(pkt, reason);
	pkt->uncached++;
	pkt->path.by_hash |= !opens || (tcp && !opens_connection(pkt));
	room = opens && tcp && !own ? pick_tcp_way(pkt, hash) : 0;
	opens &= !tcp || own || found || room;
	number = service->persistence_seconds ? persist(pkt, service, true) :
						schedule_member(pkt, service);
	member = find_member(number);
	if (!member)
		return drop(pkt, DROP_NO_MEMBER);
	TRACE(TRACE_MEMBER, event->object = service->listener, event->member = number);
	if (unlikely(way) && stamp_age(way->stamp, pkt->moment) < YOUNG)
		for (__u32 cpu = 0; cpu < CACHE_PARTS; cpu++)
			remember(cached_as, pkt->now, 0, cpu);
	else if (tcp) /* The cache can outlast a way. */
		remember(cached_as, pkt->now, 0, bpf_get_smp_processor_id());
	if (opens && own)
		own->member = number;
	else if (opens && !put_way(found ?: room, hash, number, pkt->moment | syn_digest(pkt)))
		return drop(pkt, DROP_FLOW_TABLE_FULL);
	return steer_to_member(pkt, number, member, false);
}

/* A cached choice needs no look at its listener or member: a change to either raises the VIP's
 * epoch. */
STAGE enum step balance(void)
{
	__u64 hash, cached_as;
	struct place *place;
	struct tuple wire;
	__u32 port = 0;

	USE_PACKET;
	tuple_of(&wire, &pkt->out, false);
	hash = hash_flow(pkt->path.vni, SIDE_CHOICE, pkt->is.protocol, &wire);
	cached_as = hash ^ vip_version(&pkt->vip);
	if (likely(worth_recalling(pkt)) && !(HOOK_MEETS_PORTS && pkt->path.own_flow))
		port = recall(cached_as, pkt->now);
	place = port ? bpf_map_lookup_elem(&places, &port) : NULL;
	if (unlikely(!place))
		return choose_member(pkt, hash, cached_as);
	pkt->uncached = 0;
	return steer(pkt, place);
}

/* At the member's port: which of the pool's members on this port gets a new connection. */
INLINE __u32 pick_own_member(struct packet *pkt, const struct service *service)
{
	struct port_members_key key = { .pool = service->pool, .port = pkt->port };
	struct port_members *own = bpf_map_lookup_elem(&port_members, &key);
	__u32 total = 0, point;

	if (!own)
		return 0;
	if (likely(own->count == 1))
		return own->members[0];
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
