/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* How fit this host and its peers are to announce addresses. A link is a digest of a physical
 * network's name, and link 0 stands for the host as a whole.
 */
#pragma once

#include "network.h"

/* From worst to best. Probes carry these numbers between versions. */
enum standing : __u8 {
	STANDING_SILENT,    /* it answers no probe */
	STANDING_UNLINKED,  /* its link to the physical network is dead */
	STANDING_LISTENING, /* it is back, and has yet to hear who else is there */
	STANDING_IMPAIRED,  /* it has lost the underlay, or was replaced while its agent was away */
	STANDING_WAITING,   /* it is back, and waits out the hold-down */
	STANDING_ALONE,	    /* it hears nobody: it is cut off, or the last one left */
	STANDING_FIT,
};

enum probe_path : __u8 {
	PATH_UNDERLAY,
	PATH_SEGMENT
};

/* What a host says of itself. */
struct testimony {
	__u64 beat;	   /* milliseconds since its boot at which its agent last wrote this */
	__u32 quiet;	   /* in an answer: milliseconds since then */
	__u16 hears[2][2]; /* by path, up to two hosts that answer it */
	enum standing standing;
	bool replaced; /* a peer has taken an address from it since the beat */
	bool current;  /* its agent hears the server, so its gateway lists are today's */
	__u8 pad;
};

/* The server gives each host one. It signs the probes of that host, and their answers. */
struct probe_secret {
	__u64 words[2];
};

struct own_standing {
	struct probe_secret secret;
	struct testimony testimony;
};

/* By link. A host that has never been in sync has no entry, and is silent. */
TABLE(own_standings, HASH, __u32, struct own_standing, 256, GROWING);

struct peer_key {
	__u32 link;
	__u16 host;
	enum probe_path path; /* 0 in peer_standings */
	__u8 pad;
};

struct probe_answer {
	struct probe_secret secret;
	__u64 sequence; /* of the latest probe that was answered */
	struct testimony testimony;
};

/* The agent adds an entry for each way that it probes a peer, and the programs fill it in. */
TABLE(probe_answers, HASH, struct peer_key, struct probe_answer, 32768, GROWING);

struct peer_standing {
	enum standing standing;
	bool agent_stopped;
};

/* What the agent makes of the answers. It is here for the next agent, and for people. */
TABLE(peer_standings, HASH, struct peer_key, struct peer_standing, 16384, GROWING);

enum probe_kind : __u8 {
	PROBE_ASK,
	PROBE_ANSWER,
	PROBE_REPLACE, /* "I announce this address now", to a host whose agent is away */
};

/* On the underlay it follows a UDP header, and on a segment the Ethernet header. */
struct probe {
	__u32 magic;
	enum probe_kind kind;
	__u8 pad[3];
	struct peer_key asked;
	__u64 sequence; /* REPLACE: the asked host's last beat, so that it cannot be replayed */
	struct testimony testimony;
	struct address_key address; /* REPLACE */
	__u32 asker;
	__u64 signature; /* SipHash-2-4 of all the above */
};

/* What the agent hands to mark_addresses. */
struct address_mark {
	struct address_key address;
	bool announce;
	bool forward; /* a router goes on taking its frames from the physical network */
	__u16 pad;
};
