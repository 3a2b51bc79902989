/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Finding the first rule of a set that matches pkt->query. */
#pragma once

#include "membership.h"
#include "trace_log.h"

/* Keeps only the candidates that accept the field's value. Returns whether any might remain. */
STAGE bool narrow(__u32 field)
{
	struct match_key key = { .bits = WHOLE_KEY(struct match_key), .field = field };
	struct rule_bits *accepting;

	USE_PACKET;
	key.owner = pkt->query.rule.owner;
	key.version = pkt->query.rule.version;
	if (field == FIELD_ADDRESS || field == FIELD_OTHER_ADDRESS) {
		key.address =
			field == FIELD_ADDRESS ? pkt->query.address : pkt->query.other_address;
		key.family = pkt->is.ip_version;
	} else {
		__u16 port = field == FIELD_SOURCE_PORT ? pkt->query.source_port :
							  pkt->query.destination_port;

		key.family = pkt->is.protocol;
		key.port[0] = port >> 8;
		key.port[1] = port;
	}
	accepting = bpf_map_lookup_elem(&matches, &key);
	if (!accepting)
		return false;
	for (__u32 i = 0; i < MAX_RULES / 64; i++)
		pkt->query.candidates.words[i] &= accepting->words[i];
	return true;
}

/* Tries the lowest remaining candidate, or moves to the next word of them. */
static long try_candidate(__u32 turn, void *unused)
{
	struct query *query;
	struct rule *rule;
	__u64 word, lowest;

	USE_PACKET;
	query = &pkt->query;
	word = query->rule.index / 64;
	OPAQUE(word);
	if (word >= MAX_RULES / 64)
		return true;
	lowest = query->candidates.words[word] & -query->candidates.words[word];
	if (!lowest) {
		query->rule.index = (word + 1) * 64;
		return false;
	}
	query->candidates.words[word] ^= lowest;
	query->rule.index = word * 64 + __builtin_popcountll(lowest - 1);
	rule = bpf_map_lookup_elem(&rules, &query->rule);
	if (!rule)
		return false;
	if (rule->remote_group && !(rule->of_addresses ? in_address_group(pkt, rule->remote_group) :
							 in_remote_group(pkt, rule->remote_group)))
		return false;
	query->action = rule->action;
	query->matched = rule->number;
	return true;
}

/* Returns the action of the set's first rule that matches pkt->query. */
STAGE enum action classify(__u32 owner, __u32 direction)
{
	struct rule_set_key key = { .owner = owner, .direction = direction };
	struct rule_set *set = bpf_map_lookup_elem(&rule_sets, &key);

	USE_PACKET;
	pkt->query.action = ACTION_DENY;
	pkt->query.matched = 0;
	if (set) {
		pkt->query.rule = (struct rule_key){ set->filed_under ?: owner, set->version, 0 };
		for (__u32 i = 0; i < MAX_RULES / 64; i++)
			pkt->query.candidates.words[i] = ~set->revoked.words[i];
	}
	if (set && narrow(FIELD_DESTINATION_PORT) && narrow(FIELD_ADDRESS) &&
	    (!set->both_ends || (narrow(FIELD_SOURCE_PORT) && narrow(FIELD_OTHER_ADDRESS))))
		bpf_loop(MAX_RULES + MAX_RULES / 64, try_candidate, NULL, 0);
	TRACE(TRACE_RULES, event->object = owner, event->direction = direction,
	      event->rule = pkt->query.matched, event->outcome = pkt->query.action);
	return pkt->query.action;
}
