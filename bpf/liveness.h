/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Liveness probes are answered here, so that a host whose agent is stopped still looks alive. */
#pragma once

#include "send.h"

#define PROBE_MAGIC	0x3170746e /* "ntp1" */
#define PROBE_ETHERTYPE 0x88b5
#define PROBE_PORT	9698
/* An agent that has not updated its hello for this long counts as stopped. */
#define AGENT_TIMEOUT_MS 1000
#define NOT_A_PROBE	 TC_ACT_UNSPEC

INLINE __u64 rotate(__u64 word, const int bits)
{
	return word << bits | word >> (64 - bits);
}

INLINE void sip_rounds(__u64 v[4], const int rounds)
{
	for (int i = 0; i < rounds; i++) {
		v[0] += v[1];
		v[2] += v[3];
		v[1] = rotate(v[1], 13) ^ v[0];
		v[3] = rotate(v[3], 16) ^ v[2];
		v[0] = rotate(v[0], 32) + v[3];
		v[2] += v[1];
		v[1] = rotate(v[1], 17) ^ v[2];
		v[3] = rotate(v[3], 21) ^ v[0];
		v[2] = rotate(v[2], 32);
	}
}

/* Probes are signed, since anyone on the external network can send us frames. */
OWN_FRAME __u64 sign_probe(const struct probe *probe, const struct probe_secret *secret)
{
	const __u64 size = offsetof(struct probe, signature), *words = (const __u64 *)probe;
	__u64 v[4] = {
		secret->words[0] ^ 0x736f6d6570736575,
		secret->words[1] ^ 0x646f72616e646f6d,
		secret->words[0] ^ 0x6c7967656e657261,
		secret->words[1] ^ 0x7465646279746573,
	};

	for (__u32 i = 0; i <= size / 8; i++) {
		__u64 word = i < size / 8 ? words[i] : size << 56;

		v[3] ^= word;
		sip_rounds(v, 2);
		v[0] ^= word;
	}
	v[2] ^= 0xff;
	sip_rounds(v, 4);
	return v[0] ^ v[1] ^ v[2] ^ v[3];
}

/* Returns whether the address was announced before. */
INLINE bool mark_address(const struct address_key *key, bool announce, bool forward)
{
	struct address *address = bpf_map_lookup_elem(&addresses, key);
	struct endpoint *endpoint;
	bool announced;

	if (!address)
		return false;
	announced = address->announce;
	address->announce = announce;
	endpoint = find_endpoint(key->vni, &address->mac);
	if (endpoint && endpoint->kind == ENDPOINT_ROUTER)
		endpoint->announce = forward;
	return announced;
}

INLINE int record_reply(struct __sk_buff *skb, const struct probe *probe)
{
	struct probe_answer *answer = bpf_map_lookup_elem(&probe_answers, &probe->asked);

	if (!answer)
		return TC_ACT_SHOT;
	if (sign_probe(probe, &answer->secret) != probe->signature)
		return stop(skb, -DROP_UNKNOWN_PEER);
	if (probe->sequence > answer->sequence) {
		answer->testimony = probe->testimony;
		answer->sequence = probe->sequence;
	}
	return TC_ACT_SHOT;
}

/* Sends the frame back to its sender. Swapping the addresses keeps an IPv4 checksum right. */
INLINE int return_probe(struct __sk_buff *skb, const struct packet *pkt, const struct probe *probe,
			__u32 offset)
{
	struct ethernet ethernet = { pkt->ethernet.source, pkt->ethernet.destination,
				     pkt->ethernet.type };
	long error = store(skb, 0, ethernet) ?: store(skb, offset, *probe);

	if (offset != ETH_HLEN) {
		__be32 ipv4[2] = { WORDS(&pkt->ends.destination)[3], WORDS(&pkt->ends.source)[3] };
		struct ip ipv6[2] = { pkt->ends.destination, pkt->ends.source };
		__sum16 none = 0;

		error |= pkt->is.ip_version == 4 ?
				 store(skb, ETH_HLEN + offsetof(struct ipv4, source), ipv4) :
				 store(skb, ETH_HLEN + offsetof(struct ipv6, source), ipv6);
		error |= store(skb, offset - sizeof(none), none);
	}
	return error ? stop(skb, -DROP_INTERNAL_ERROR) : bpf_redirect(skb->ifindex, 0);
}

INLINE int handle_request(struct __sk_buff *skb, const struct packet *pkt, struct probe *probe,
			  __u32 offset)
{
	__u32 whole_host = 0;
	struct own_state *host = bpf_map_lookup_elem(&own_standings, &whole_host);
	struct own_state *link = bpf_map_lookup_elem(&own_standings, &probe->asked.link);
	__s64 quiet;

	if (!host)
		return TC_ACT_SHOT;
	if (sign_probe(probe, &host->secret) != probe->signature)
		return stop(skb, -DROP_UNKNOWN_PEER);
	probe->testimony = (link ?: host)->testimony;
	quiet = bpf_ktime_get_ns() / 1000000 - probe->testimony.beat;
	if (probe->kind == PROBE_REPLACE && link && quiet >= AGENT_TIMEOUT_MS &&
	    probe->sequence == link->testimony.beat && mark_address(&probe->address, false, false))
		link->testimony.replaced = true;
	if (probe->kind != PROBE_ASK)
		return TC_ACT_SHOT;
	if (!link)
		probe->testimony.standing = STANDING_UNLINKED;
	probe->testimony.quiet = quiet > ~0U ? ~0U : quiet;
	probe->kind = PROBE_ANSWER;
	probe->signature = sign_probe(probe, &host->secret);
	return return_probe(skb, pkt, probe, offset);
}

/* A cheap first test. It may be wrong, since the port can be left over from an earlier packet. */
INLINE bool resembles_probe(const struct packet *pkt)
{
	return pkt->ethernet.type == bpf_htons(PROBE_ETHERTYPE) ||
	       pkt->ends.destination_port == PROBE_PORT;
}

/* Returns the hook's verdict, or NOT_A_PROBE. */
STAGE int receive_probe(struct __sk_buff *skb)
{
	struct settings *self = host_settings();
	struct packet *pkt = current_packet();
	__u32 offset = ETH_HLEN;
	struct probe *probe;
	bool on_segment;

	if (!pkt || !self)
		return NOT_A_PROBE;
	on_segment = pkt->ethernet.type == bpf_htons(PROBE_ETHERTYPE);
	if (!on_segment) {
		struct segment_key key = { .ifindex = skb->ifindex, .vlan = pkt->vlan };
		struct segment *segment = bpf_map_lookup_elem(&segments, &key);

		/* Frames on any other segment have not been parsed. */
		if (!segment || !segment->underlay)
			return NOT_A_PROBE;
		if (!pkt->is.ip_version || pkt->is.protocol != IPPROTO_UDP || pkt->is.is_error ||
		    pkt->is.is_fragment || pkt->ends.destination_port != PROBE_PORT ||
		    !ip_equal(&pkt->ends.destination, &self->tunnel_ip))
			return NOT_A_PROBE;
		offset = pkt->is.l4 + sizeof(struct udp);
	}
	_Static_assert(sizeof(*probe) <= sizeof(pkt->build), "a probe must fit the scratch space");
	probe = (void *)pkt->build;
	if (load_bytes(skb, offset, probe, sizeof(*probe)) || probe->magic != PROBE_MAGIC)
		return NOT_A_PROBE;
	/* A switch floods the probes of a dead host, and no port has a use for them. */
	if (on_segment && !mac_equal(&pkt->ethernet.destination, &self->mac))
		return TC_ACT_SHOT;
	if (probe->asked.path != (on_segment ? PATH_SEGMENT : PATH_UNDERLAY))
		return stop(skb, -DROP_UNKNOWN_PEER);
	return probe->kind == PROBE_ANSWER ? record_reply(skb, probe) :
					     handle_request(skb, pkt, probe, offset);
}

#define FAILOVER_BATCH 32

/* The "frame" is an Ethernet header and then marks. Changing an entry in place cannot bring back
 * one that the agent's loop has just deleted.
 */
INLINE void mark_listed_addresses(struct __sk_buff *skb)
{
	struct address_mark mark;

	for (__u32 i = 0; i < FAILOVER_BATCH; i++) {
		if (load_bytes(skb, ETH_HLEN + i * sizeof(mark), &mark, sizeof(mark)))
			break;
		mark_address(&mark.address, mark.announce, mark.forward);
	}
}

/* Adopts a peer's connection entry for pkt->key. One that has ended moves to recent_flows, in case
 * a client on this host is still using it.
 */
STAGE int copy_entry(__u32 member, __u32 last_seen)
{
	struct flow *known;

	USE_PACKET;
	if (pkt->key.view != VIEW_CHOICE || !find_counts(pkt->key.owner))
		return GO_ON;
	known = bpf_map_lookup_elem(&flows, &pkt->key);
	if (known && known->member == member) {
		if ((__s32)(last_seen - known->last_seen) > 0)
			known->last_seen = last_seen;
		return GO_ON;
	}
	if (known)
		flow_remove(true);
	if (!member)
		return GO_ON;
	__builtin_memset(&pkt->flow, 0, sizeof(pkt->flow));
	pkt->flow.member = member;
	pkt->flow.last_seen = last_seen;
	pkt->flow.state = FLOW_ESTABLISHED;
	return flow_store() ?: flow_keep();
}

struct entry_copy {
	__u32 member; /* 0 if the connection is over */
	__u32 last_seen;
};

/* The "frame" is an Ethernet header, and then flow keys that are each followed by a copy. */
INLINE int copy_listed_entries(struct __sk_buff *skb)
{
	struct entry_copy copy;

	USE_PACKET;
	for (__u32 i = 0; i < FAILOVER_BATCH; i++) {
		__u32 offset = ETH_HLEN + i * (sizeof(pkt->key) + sizeof(copy));

		if (load_bytes(skb, offset, &pkt->key, sizeof(pkt->key)) ||
		    load_bytes(skb, offset + sizeof(pkt->key), &copy, sizeof(copy)))
			break;
		copy_entry(copy.member, copy.last_seen);
	}
	return GO_ON;
}
