/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The devices on which frames arrive from the wire. The loader keeps these tables. */
#pragma once

#include "../base.h"

/* The uplinks that run our XDP program, by ifindex. */
struct {
	__uint(type, BPF_MAP_TYPE_DEVMAP_HASH);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(__u32));
	__uint(max_entries, 64);
} xdp_uplinks SEC(".maps");

/* What a driver can do with XDP's frames. The kernel would discard the others without a word. */
struct xdp_abilities {
	bool turns;	  /* sends them back out of the device that received them */
	bool turns_jumbo; /* also those that fill several buffers */
	bool redirects;	  /* hands them to another device */
	bool sends;	  /* takes them from another */
	bool sends_jumbo;
};

/* An uplink, or a member of one that is a bond: XDP runs on the members. A member whose frames the
 * bond discards is not listed, so XDP passes them on.
 */
struct uplink_device {
	__u32 ifindex;
	__u32 uplink; /* its ifindex: the same, or the bond's */
	__u8 place;   /* the uplink's, here and in uplink_counts */
	struct xdp_abilities xdp;
	__u8 pad[2];
};

#define MAX_UPLINK_DEVICES 128

/* A device keeps its place while it is listed. The first is empty, and stands for any other. */
struct uplinks {
	struct uplink_device devices[MAX_UPLINK_DEVICES];
};

SINGLE(uplinks);

/* Packets, each counted by the first hook that acted on it. The host's own are left out. */
struct uplink_counts {
	__u64 xdp_steered;  /* from a physical network, into a tunnel or to a port */
	__u64 xdp_stripped; /* from a tunnel to a port */
	__u64 xdp_dropped;
	__u64 tc;
};

TABLE(uplink_counts, PERCPU_ARRAY, __u32, struct uplink_counts, MAX_UPLINK_DEVICES, 0);
