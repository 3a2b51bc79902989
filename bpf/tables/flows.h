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

enum flow_view : __u8 {
	VIEW_PORT,   /* as the workload sees it; this entry is the flow's record */
	VIEW_WIRE,   /* a translated flow as the network sees it; it only points at the record */
	VIEW_CHOICE, /* the member picked for a client; local is the VIP, and the owner its listener
		      */
};

struct flow_key {
	__u32 owner; /* the port's number */
	enum flow_view view;
	__u8 protocol;
	__u16 pad;
	struct tuple tuple;
};

enum flow_state : __u8 {
	FLOW_OPENING,
	FLOW_ESTABLISHED,
	FLOW_CLOSING,
	FLOW_CLOSED
};

enum translation : __u8 {
	TRANSLATION_NONE,
	TRANSLATION_FLOATING,
	TRANSLATION_SNAT,
	TRANSLATION_VIP,
	TRANSLATION_RELAY, /* a VIP whose member is reached from this port's address */
	TRANSLATION_REMAP, /* only the remote port, which a translated flow had taken */
};

struct flow {
	struct tuple other; /* the other view's */
	__u32 last_seen;    /* seconds since boot */
	__u32 generation;   /* of the policy that admitted it */
	__u32 vni;	    /* the network of the translated address */
	__u32 router;
	__u32 object; /* the listener or the floating IP */
	__u32 member;
	__u32 opener_ack; /* the last TCP acknowledgement from each end */
	__u32 answerer_ack;
	__u16 service_port; /* the destination port, or ICMP type and code, that policy judged */
	enum flow_state state;
	enum translation translation;
	bool inbound; /* opened from the network's side */
	bool answered;
	bool source_checked; /* the port may send from the local address */
	bool kept;	     /* this copy is in flows, and counts against the owner's quota */
	bool opener_finished;
	bool answerer_finished;
	bool aliased;	   /* it has an entry in the wire's view too; see lookup.h */
	bool short_alias;  /* in flows, that entry is a word of short_aliases instead */
	struct mac peer;   /* the far end's in the first frame, since replies may go another way */
	bool via_stranger; /* another project's router brought it, whose addresses may be anything
			    */
	__u8 pad;
};

/* Every flow starts here, and returns when it closes. A flood evicts only from this table. */
TABLE(recent_flows, LRU_HASH, struct flow_key, struct flow, 131072, 0);

/* Established flows. An entry here hides the one in recent_flows. */
TABLE(flows, HASH, struct flow_key, struct flow, 262144, GROWING);

#define ALIAS_LINES 32768
#define ALIAS_WAYS  8

/* A way leads from an SNAT flow's tuple on the wire to its entry in flows; see short_alias.h. */
struct alias_line {
	__u64 ways[ALIAS_WAYS];
};

/* MMAPABLE aligns the entries with cache lines. */
TABLE(short_aliases, ARRAY, __u32, struct alias_line, ALIAS_LINES, BPF_F_MMAPABLE);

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
	__u8 pad;
	__u32 seen;
};

TABLE(fragments, LRU_HASH, struct fragment_key, struct fragment, 8192, 0);

/* How much of a per-second allowance is spent. */
struct allowance {
	__u32 second;
	__u32 spent;
};

/* Counts that all CPUs share. They change with connections, never with each packet. */
struct counts {
	__u32 kept;   /* port, listener: its entries in flows. Member: choices of it there. */
	__u32 cursor; /* pool: round robin's place. Member: the same among those of its port. */
	/* These are for whatever find_rate_limits charges. */
	struct allowance errors;  /* ICMP errors but the next */
	struct allowance punts;	  /* packets handed to the agent */
	struct allowance too_big; /* apart, since a scan must not stop path MTU discovery */
};

/* By the object's number. The agent adds and removes the entries. */
TABLE(tallies, HASH, __u32, struct counts, 262144, GROWING);

INLINE struct counts *find_counts(__u32 number)
{
	return bpf_map_lookup_elem(&tallies, &number);
}
