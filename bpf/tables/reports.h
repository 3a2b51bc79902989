/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* What the programs tell the agent: counters, drops, and packets that need its help. */
#pragma once

#include "flows.h"
#include "network.h"

struct counter_key {
	__u32 object; /* a port, a floating IP, a port forwarding, a listener or a router */
	__u32 member; /* with a listener; 0 counts the clients that it refused */
};

/* What one CPU has drawn from a port's buckets in advance; see police.h. */
struct credit {
	__u32 limits_digest;
	__u32 bits;
	__u32 packets;
};

/* In is towards the workload. Bytes are those of the IP packets. */
struct counter {
	__u64 packets_in;
	__u64 bytes_in;
	__u64 packets_out;
	__u64 bytes_out;
	__u64 connections;
	__u64 policed_in; /* packets that were over a limit */
	__u64 policed_out;
	struct credit credit_in, credit_out;
};

/* The agent adds and removes the entries. A member is counted on its port's host. */
TABLE(counters, PERCPU_HASH, struct counter_key, struct counter, 131072, GROWING);

/* Metrics and the pinned counters depend on these names and numbers: add only at the end. */
enum drop_reason : __s32 {
	DROP_NONE,
	DROP_MALFORMED,
	DROP_INTERNAL_ERROR,
	DROP_UNKNOWN_PORT,
	DROP_UNKNOWN_PEER,
	DROP_UNKNOWN_VNI,
	DROP_UNKNOWN_VLAN,
	DROP_NOT_ON_THIS_HOST,
	DROP_PEER_UNREACHABLE,
	DROP_RESERVED_MAC,
	DROP_VLAN_TAGGED,
	DROP_SPOOFED_SOURCE,
	DROP_FORGED_SERVER,
	DROP_NOT_IP,
	DROP_EGRESS_DENIED,
	DROP_INGRESS_DENIED,
	DROP_FIREWALL_DENIED,
	DROP_FIREWALL_REJECTED,
	DROP_NO_FLOW,
	DROP_FLOW_TABLE_FULL,
	DROP_FRAGMENT_OUT_OF_ORDER,
	DROP_NO_ROUTE,
	DROP_NO_NEIGHBOR,
	DROP_NO_GATEWAY,
	DROP_TTL_EXCEEDED,
	DROP_TOO_BIG,
	DROP_PORT_CLOSED,
	DROP_PORT_UNBOUND,
	DROP_UNTRANSLATED,
	DROP_SNAT_EXHAUSTED,
	DROP_NO_LISTENER,
	DROP_CLIENT_NOT_ALLOWED,
	DROP_NO_MEMBER,
	DROP_CONNECTION_LIMIT,
	DROP_RATE_LIMITED,
	DROP_UNSUPPORTED,
	DROP_PUNT_QUEUE_FULL,
	DROP_VIP_DENIED,
	DROP_MIGRATING,
	DROP_CONGESTION,
	DROP_BANDWIDTH_LIMIT,
	DROP_HOST_ADDRESS,
	DROP_NO_HOST_ROUTE,
	DROP_PORT_ARRIVING,
	DROP_PACKET_RATE_LIMIT,
};

/* Packets, by reason. */
TABLE(drops, PERCPU_ARRAY, __u32, __u64, 128, 0);

/* What was full, though no packet was lost. Add only at the end. */
enum overflow : __u32 {
	OVERFLOW_FLOW_QUOTA,  /* a flow stays evictable, because its owner is at its quota */
	OVERFLOW_FLOW_TABLE,  /* flows is full: one is not kept, or one over its share goes */
	OVERFLOW_DROP_EVENTS, /* a drop was counted, but its watcher has not seen it */
};

/* Times, by kind. */
TABLE(overflows, PERCPU_ARRAY, __u32, __u64, 16, 0);

#define DROP_SAMPLE_BYTES 256

struct drop_event {
	enum drop_reason reason;
	__u32 ifindex;
	__u32 length;
	__u32 captured;
	__u8 frame[DROP_SAMPLE_BYTES];
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 20);
} drop_events SEC(".maps");

enum punt_kind : __u32 {
	PUNT_NONE,
	PUNT_CONFIGURATION,   /* DHCP or a router solicitation, from the port at ifindex */
	PUNT_NEIGHBOR_WANTED, /* resolve about; the frame, if any, waits for its MAC */
	PUNT_NEIGHBOR_LEARNT, /* about is resolved now */
	PUNT_SNAT_LOW,	      /* the port at ifindex is taking, or lacks, public ports of router */
	PUNT_SENDER_WANTED,   /* resolve about, and then give the frame to the port again */
	PUNT_RECEIVER_WANTED, /* the same for a frame that the port sent */
	PUNT_FRAGMENT,	      /* give the frame back once fragments has this entry */
	PUNT_ARRIVAL, /* the device at ifindex has spoken: give the frame back once it is open */
};

/* In the ring, length bytes of the frame follow. Its TCP or UDP checksum may be unfinished. */
struct punt {
	enum punt_kind kind;
	__u32 ifindex; /* 0 for a packet from an uplink */
	__u32 router;
	struct address_key about;
	struct fragment_key fragment;
	__u32 length;
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 21);
} punts SEC(".maps");
