/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Liveness probes are answered here, so that a host whose agent is stopped still looks alive. */
#pragma once

#include "edge.h"
#include "send.h"

#define PROBE_MAGIC	0x3170746e /* "ntp1" */
#define PROBE_ETHERTYPE 0x88b5
#define PROBE_PORT	9698
/* An agent that has not updated its hello for this long counts as stopped. */
#define AGENT_TIMEOUT_MS 1000
/* Lets any other program on the device have the host's own traffic. */
#define LEAVE_TO_HOST TC_ACT_UNSPEC

INLINE void sip_rounds(__u64 v[4], const int rounds)
{
	for (int i = 0; i < rounds; i++) {
		v[0] += v[1];
		v[2] += v[3];
		v[1] = __builtin_rotateleft64(v[1], 13) ^ v[0];
		v[3] = __builtin_rotateleft64(v[3], 16) ^ v[2];
		v[0] = __builtin_rotateleft64(v[0], 32) + v[3];
		v[2] += v[1];
		v[1] = __builtin_rotateleft64(v[1], 17) ^ v[2];
		v[3] = __builtin_rotateleft64(v[3], 21) ^ v[0];
		v[2] = __builtin_rotateleft64(v[2], 32);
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

INLINE verdict record_reply(struct __sk_buff *skb, const struct probe *probe)
{
	struct probe_answer *answer = bpf_map_lookup_elem(&probe_answers, &probe->asked);

	if (!answer)
		return TC_ACT_SHOT;
	if (sign_probe(probe, &answer->secret) != probe->signature)
		return stop(skb, DROP_UNKNOWN_PEER);
	if (probe->sequence > answer->sequence) {
		answer->testimony = probe->testimony;
		answer->sequence = probe->sequence;
	}
	return TC_ACT_SHOT;
}

INLINE verdict handle_request(struct __sk_buff *skb, const struct packet *pkt, struct probe *probe,
			      __u32 offset, bool on_segment)
{
	struct own_state *host = lookup(own_standings, 0);
	struct own_state *link = bpf_map_lookup_elem(&own_standings, &probe->asked.link);
	__s64 quiet;

	if (!host)
		return TC_ACT_SHOT;
	if (sign_probe(probe, &host->secret) != probe->signature)
		return stop(skb, DROP_UNKNOWN_PEER);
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
	probe->testimony.tunnels = true;
	probe->kind = PROBE_ANSWER;
	probe->signature = sign_probe(probe, &host->secret);
	/* The ports stay as they are, and a probe has no UDP checksum. */
	if (turn_round(skb, pkt, !on_segment) || store(skb, offset, *probe))
		return stop(skb, DROP_INTERNAL_ERROR);
	return bpf_redirect(skb->ifindex, 0);
}

/* Returns the hook's verdict, which is LEAVE_TO_HOST for all but probes and tunnel packets. */
STAGE verdict receive_probe(struct __sk_buff *skb, bool tunnelled)
{
	__u32 offset = ETH_HLEN;
	struct probe *probe;
	bool on_segment;

	USE_PACKET;
	on_segment = !tunnelled && pkt->ethernet.type == bpf_htons(PROBE_ETHERTYPE);
	if (tunnelled) {
		offset += pkt->inner;
		parse_ethernet(skb, pkt, 0);
	} else if (!on_segment) {
		const struct segment *segment;

		if (pkt->ends.destination_port != PROBE_PORT)
			return LEAVE_TO_HOST;
		segment = find_segment(pkt, skb->ifindex);
		/* Frames on any other segment have not been parsed. */
		if (!segment || !segment->underlay || !pkt->is.ip_version ||
		    pkt->is.protocol != IPPROTO_UDP || pkt->is.is_error || pkt->is.is_fragment ||
		    !ip_equal(&pkt->ends.destination, &settings.tunnel_ip))
			return LEAVE_TO_HOST;
		offset = pkt->is.l4 + sizeof(struct udp);
	}
	_Static_assert(sizeof(*probe) <= sizeof(pkt->build), "a probe must fit the scratch space");
	probe = (void *)pkt->build;
	if (load_bytes(skb, offset, probe, sizeof(*probe)) || probe->magic != PROBE_MAGIC)
		return tunnelled ? stop(skb, DROP_UNKNOWN_VNI) : LEAVE_TO_HOST;
	/* A switch floods the probes of a dead host, and no port has a use for them. */
	if (on_segment && !mac_equal(&pkt->ethernet.destination, &settings.mac))
		return TC_ACT_SHOT;
	if (probe->asked.path != (on_segment ? PATH_SEGMENT : PATH_UNDERLAY))
		return stop(skb, DROP_UNKNOWN_PEER);
	return probe->kind == PROBE_ANSWER ? record_reply(skb, probe) :
					     handle_request(skb, pkt, probe, offset, on_segment);
}

/* Only an answer to this host's own question shows that its link works both ways. */
OWN_FRAME void note_upstream(struct packet *pkt)
{
	struct address_key key = { pkt->port_vni, pkt->claim.ip };
	__u64 *answers = bpf_map_lookup_elem(&upstream_answers, &key);

	if (answers && !pkt->claim.asks &&
	    (mac_equal(&pkt->ethernet.destination, &settings.mac) ||
	     mac_is_group(&pkt->ethernet.destination)))
		(*answers)++;
}
