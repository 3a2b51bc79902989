/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Connections. The programs write these tables. */
#pragma once

#include "../base.h"

/* A connection's two ends. For ping, the asker's port is the identifier. */
struct tuple {
	struct ip local;
	struct ip remote;
	__u16 local_port;
	__u16 remote_port;
};

/* A flow only moves down this list, except that a revoked one can be allowed again. */
enum flow_state : __u8 {
	FLOW_FREE,
	FLOW_BUSY, /* being written */
	FLOW_OPENING,
	FLOW_ANSWERED,
	FLOW_ESTABLISHED,
	FLOW_OPENER_CLOSED,
	FLOW_ANSWERER_CLOSED,
	FLOW_REVOKED, /* it stays, or the answerer's next packet would open it the other way */
	FLOW_CLOSED,
};

/* One word, which changes by compare-and-swap. */
struct flow_status {
	enum flow_state state;
	bool kept;   /* it counts against the owner's quota, and no flood evicts it */
	bool used;   /* not kept: had a packet since eviction passed it. Closed: was established. */
	__u8 serial; /* changes when the entry is given up */
} __attribute__((aligned(4)));

enum translation : __u8 {
	TRANSLATION_NONE,
	TRANSLATION_FLOATING,
	TRANSLATION_SNAT,
	TRANSLATION_VIP,
	TRANSLATION_RELAY,  /* a VIP whose member is reached from this port's address */
	TRANSLATION_REMAP,  /* only the remote port, which a translated flow had taken */
	TRANSLATION_CHOICE, /* another host has the flow; this only keeps a listener's choice */
	TRANSLATION_FORWARDING,
};

enum opener : __u8 {
	OPENER_PORT,
	OPENER_NETWORK,
	OPENER_STRANGER, /* through another project's router, whose addresses may be anything */
};

struct flow {
	struct flow_status status;
	__u32 owner;	    /* the port's number or, for a choice, the listener's */
	struct tuple tuple; /* as the workload sees it */
	__u8 protocol;
	enum translation translation;
	enum opener opener;
	bool source_checked; /* the port may send from the local address */
	__u32 last_seen;     /* seconds since boot */
	__u32 opener_ack;    /* the last TCP acknowledgement from each end */
	__u32 answerer_ack;
	__u32 generation;  /* at which policy last admitted it; a choice: its report's time */
	struct tuple wire; /* as the network sees it */
	__u32 object; /* listener, floating IP, forwarding, or a further router that does SNAT */
	__u32 member; /* if the port opened it, the one that was picked for it */
	__u32 vni;    /* the network of the translated address, or of peer */
	__u32 router;
	__u32 depends; /* up to three more epochs; see epoch.h */
	/* Switched: the far end's first. Routed: the next hop's, while hop_stamp holds. */
	struct mac peer;
	__u8 hop_stamp;
	__u8 timeout_bits; /* as in its service */
};

_Static_assert(sizeof(struct flow) == 128, "a flow must fill two cache lines");

#define FLOWS_PER_BLOCK 32

struct flow_block {
	struct flow flows[FLOWS_PER_BLOCK];
};

/* The loader sizes these three. MMAPABLE aligns their entries with cache lines. */
TABLE(flows, ARRAY, __u32, struct flow_block, 1, BPF_F_MMAPABLE);

struct block_note {
	__u32 kept;
	__u32 changed; /* the agent should look; it clears this */
};

TABLE(flow_notes, ARRAY, __u32, struct block_note, 1, BPF_F_MMAPABLE);

/* A way leads from the hash of a packet's ends to its flow or, for a choice, to the member. */
struct way {
	__u64 hash; /* odd for a choice */
	__u32 to;
	__u32 stamp; /* when it was last used, and the flags below */
};

#define WAY_PINNED (1U << 31)  /* its flow is kept */
#define WAY_CLOSED (1U << 30)  /* a choice whose connection has ended, as far as is known */
#define WAY_HEARD  (1U << 23)  /* a choice that has had a packet after its first */
#define WAY_SYN	   (63U << 24) /* a choice: a digest of its SYN's sequence number */

#define WAYS_PER_BUCKET 8

struct bucket {
	struct way ways[WAYS_PER_BUCKET];
};

TABLE(flow_index, ARRAY, __u32, struct bucket, 1, BPF_F_MMAPABLE);

#define CACHE_PARTS 16
#define CACHE_LINES 2048

struct cache_line {
	__u64 entries[8];
};

/* Each CPU uses one part; see index.h. */
TABLE(flow_cache, ARRAY, __u32, struct cache_line, CACHE_PARTS *CACHE_LINES, BPF_F_MMAPABLE);

struct flow_ring {
	__u32 turn; /* counts the blocks that CPUs have taken to fill */
	__u32 kept;
	__u32 capacity; /* the size of flows; that of recent_flows is the rest */
};

SINGLE(flow_ring);

#define EPOCHS 1024

/* By an object's number, modulo their count: the generation at which it last changed. */
struct epochs {
	__u32 changed[EPOCHS];
};

SINGLE(epochs);

struct fragment_key {
	__u32 scope; /* the port's number, or at an uplink the network's VNI */
	__u32 id;
	struct ip source;
	struct ip destination;
	__u8 protocol;
	__u8 arrival;
	__u16 pad;
};

/* What a first fragment showed, for the later ones. */
struct fragment {
	__u16 source_port;
	__u16 destination_port;
	__u16 service_port;
	__u8 protocol; /* after any extension headers that follow the fragment header */
	bool missed;   /* the agent has waited for it in vain */
	__u32 seen;
};

TABLE(fragments, LRU_HASH, struct fragment_key, struct fragment, 8192, 0);

/* How much of a per-second allowance is spent. */
struct allowance {
	__u32 second;
	__u32 spent;
};

/* Counts that all CPUs share. Only what is policed or watched changes them with each packet. */
struct counts {
	__u32 kept;   /* port, listener: its flows that are kept */
	__u32 open;   /* listener: its established flows at this host's ports */
	__u32 cursor; /* pool: round robin's place. Member: the same among those of its port.
		       * Port: its next spare port. */
	/* These are for whatever find_rate_limits charges. */
	struct allowance errors; /* ICMP errors but the next */
	struct allowance punts; /* packets handed to the agent or, for a listener, to other edges */
	struct allowance too_big;   /* apart, since a scan must not stop path MTU discovery */
	struct allowance fragments; /* handed to the agent, to wait for their first */
	__u32 frames;		    /* port: those that it has sent while it was watched */
	/* The policer's, for what is sent and for what is received; see police.h. */
	__u64 bits_full_at;
	__u64 packets_full_at;
	__u32 limits_digest;
	__u32 received_limits_digest;
	__u64 received_bits_full_at;
	__u64 received_packets_full_at;
	__u64 link_control_full_at;
	__u64 received_link_control_full_at;
};

/* By the object's number. The agent adds and removes the entries. */
TABLE(tallies, HASH, __u32, struct counts, 262144, GROWING);

INLINE struct counts *find_counts(__u32 number)
{
	return bpf_map_lookup_elem(&tallies, &number);
}

INLINE bool is_balanced(const struct flow *flow)
{
	return flow->translation == TRANSLATION_VIP || flow->translation == TRANSLATION_RELAY;
}
