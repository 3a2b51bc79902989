/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The rules of security groups and firewalls. A rule set is matched a field at a time. Each field's
 * longest matching prefix yields a bit for every rule that accepts the value; the first bit that
 * all fields share is the rule that decides. So the cost barely depends on the number of rules.
 */
#pragma once

#include "../base.h"

enum direction : __u32 {
	DIRECTION_INGRESS,
	DIRECTION_EGRESS
};

struct rule_set_key {
	__u32 owner; /* the number of a security group or a firewall group */
	enum direction direction;
};

#define MAX_RULES 1024

/* Rule n is bit n % 64 of word n / 64. */
struct rule_bits {
	__u64 words[MAX_RULES / 64];
};

/* Writing this entry switches to rules that are already in place. Groups with equal rules share
 * them: the owner and version in the keys of rules and matches are two halves of their digest.
 */
struct rule_set {
	__u32 version;
	__u32 filed_under; /* the owner in those keys; 0 for the group itself */
	bool both_ends;	   /* the set has FIELD_OTHER_ADDRESS and FIELD_SOURCE_PORT too */
	__u8 pad[7];
	/* Rules that no longer count for this group, whose new set could not be written. */
	struct rule_bits revoked;
};

/* A missing set matches nothing. */
TABLE(rule_sets, HASH, struct rule_set_key, struct rule_set, 32768, GROWING);

enum match_field : __u8 {
	FIELD_DESTINATION_PORT, /* for ICMP, type * 256 + code */
	FIELD_ADDRESS,		/* a security group's remote address; a firewall's source */
	FIELD_SOURCE_PORT,
	FIELD_OTHER_ADDRESS, /* a firewall's destination */
};

struct match_key {
	__u32 bits; /* counts from owner onwards */
	__u32 owner;
	__u32 version;
	enum match_field field;
	__u8 family;  /* the IP protocol of a port, or the IP version of an address */
	__u8 port[2]; /* high byte first; zero for an address */
	struct ip address;
};

TABLE(matches, LPM_TRIE, struct match_key, struct rule_bits, 1048576, GROWING);

struct rule_key {
	__u32 owner;
	__u32 version;
	__u32 index;
};

enum action : __u32 {
	ACTION_DENY,
	ACTION_ALLOW,
	ACTION_REJECT
};

struct rule {
	__u32 number;	    /* tells it from the set's other rules, by what it says */
	__u32 remote_group; /* if set, FIELD_ADDRESS must also be in this prefix set */
	enum action action;
	bool of_addresses; /* that is an address group, whose prefixes count wherever they are */
	__u8 pad[3];
};

TABLE(rules, HASH, struct rule_key, struct rule, 131072, GROWING);
