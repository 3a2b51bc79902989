/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The HA states of this host and its peers. A link is a digest of a physical network's name, and
 * link 0 is the host as a whole. Migration matches fields by name, so an HA state keeps the name
 * "standing" in the maps, and a hello "testimony".
 */
#pragma once

#include "network.h"

/* From worst to best. Probes carry these numbers between versions. */
enum ha_state : __u8 {
	STANDING_SILENT,    /* it answers no probe */
	STANDING_UNLINKED,  /* its link to the physical network is dead */
	STANDING_LISTENING, /* it has recovered, but not yet heard its peers */
	STANDING_IMPAIRED,  /* it lost the underlay, or was replaced while its agent was down */
	STANDING_WAITING,   /* it has recovered, and waits out the hold-down */
	STANDING_ALONE,	    /* it hears nobody: it is cut off, or the last one left */
	STANDING_FIT,
};

enum probe_path : __u8 {
	PATH_UNDERLAY,
	PATH_SEGMENT
};

/* What a host reports of itself in its reply to a liveness probe. */
struct hello {
	__u64 beat;	   /* when its agent last wrote this, in milliseconds since boot */
	__u32 quiet;	   /* in an answer: milliseconds since then */
	__u16 hears[2][2]; /* by path, up to two hosts or upstream routers that answer it */
	enum ha_state standing;
	bool replaced; /* a peer has taken an address from it since the beat */
	bool current;  /* its agent reaches the server, so its gateway groups are up to date */
	bool tunnels;  /* in an answer: it answers probes that come through the tunnel too */
};

/* The server gives each host one. It signs the probes of that host, and their answers. */
struct probe_secret {
	__u64 words[2];
};

struct own_state {
	struct probe_secret secret;
	struct hello testimony;
};

/* By link. A host that has never been in sync has no entry, and is silent. */
TABLE(own_standings, HASH, __u32, struct own_state, 256, GROWING);

struct peer_key {
	__u32 link;
	__u16 host;
	enum probe_path path; /* 0 in peer_standings */
	bool tunnelled;
};

struct probe_answer {
	struct probe_secret secret;
	__u64 sequence; /* of the latest probe that was answered */
	struct hello testimony;
};

/* The agent adds an entry for each path to a watched peer, and the programs fill it in. */
TABLE(probe_answers, HASH, struct peer_key, struct probe_answer, 32768, GROWING);

/* Counts the answers of the upstream routers that the agent asks for, as witnesses. */
TABLE(upstream_answers, HASH, struct address_key, __u64, 256, GROWING);

struct peer_state {
	enum ha_state standing;
	bool agent_stopped;
};

/* What the agent concludes from the replies, kept for the next agent and for inspection. */
TABLE(peer_standings, HASH, struct peer_key, struct peer_state, 16384, GROWING);

enum probe_kind : __u8 {
	PROBE_ASK,
	PROBE_ANSWER,
	PROBE_REPLACE, /* "I announce this address now", to a host whose agent is stopped */
};

/* It follows an Ethernet header, on a segment or in the tunnel with VNI 0. On the underlay it can
 * also follow a bare UDP header, which tells whether a silent peer is there at all.
 */
struct probe {
	__u32 magic;
	enum probe_kind kind;
	__u8 pad[3];
	struct peer_key asked;
	__u64 sequence; /* REPLACE: the asked host's last beat, so that it cannot be replayed */
	struct hello testimony;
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
