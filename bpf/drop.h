/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The one exit for dropped packets, and the counters for those that pass. */
#pragma once

#include "trace_log.h"

INLINE void count_overflow(__u32 overflow)
{
	__u64 *times = bpf_map_lookup_elem(&overflows, &overflow);

	if (times)
		(*times)++;
}

/* Counts the drop, and sends the frame to any running `neutrino drops`. */
STAGE int record_drop(context *ctx, enum drop_reason reason)
{
	__u64 *packets = bpf_map_lookup_elem(&drops, &reason);
	__u32 watch_until = read_signal(SIGNAL_WATCH_UNTIL);
	struct drop_event *event;

	TRACE(TRACE_DROP, event->outcome = reason);
	if (packets)
		(*packets)++;
	if (likely(!watch_until) || watch_until < now_seconds())
		return 0;
	event = bpf_ringbuf_reserve(&drop_events, sizeof(*event), 0);
	if (!event) {
		count_overflow(OVERFLOW_DROP_EVENTS);
		return 0;
	}
	event->reason = reason;
	event->ifindex = dropping_device(ctx);
	event->length = frame_length(ctx);
	event->captured = event->length < DROP_SAMPLE_BYTES ? event->length : DROP_SAMPLE_BYTES;
	if (load_some(ctx, 0, event->frame, event->captured, DROP_SAMPLE_BYTES))
		event->captured = 0;
	bpf_ringbuf_submit(event, 0);
	return 0;
}

INLINE verdict stop(context *ctx, enum drop_reason reason)
{
	if (reason)
		record_drop(ctx, reason);
	return VERDICT_DROP;
}

INLINE struct counter *find_counter(__u32 object, __u32 member)
{
	struct counter_key key = { .object = object, .member = member };

	return bpf_map_lookup_elem(&counters, &key);
}

/* Counts a GSO packet as its segments. */
INLINE void count_traffic(context *ctx, const struct packet *pkt, struct counter *counter, bool in)
{
	__u32 size = segment_size(ctx), bytes = pkt->is.length, packets = 1;

	if (!counter)
		return;
	if (size) {
		__u32 headers = pkt->is.l4 - pkt->l3 + pkt->is.l4_header;

		packets = (bytes - headers + size - 1) / size;
		bytes += (packets - 1) * headers;
	}
	if (in) {
		counter->packets_in += packets;
		counter->bytes_in += bytes;
	} else {
		counter->packets_out += packets;
		counter->bytes_out += bytes;
	}
}

/* CPUs may race here, which lets a few more through and harms nothing. */
INLINE bool within_limit(struct allowance *allowance, __u32 per_second)
{
	__u32 now = now_seconds();

	if (allowance->second != now) {
		allowance->second = now;
		allowance->spent = 0;
	}
	return allowance->spent < per_second && ++allowance->spent;
}

/* ICMP errors and punts are charged to the port. At an uplink they are charged to the router that
 * is forwarding, or else to the owner of the public address, and only failing that to the network,
 * which all tenants share.
 */
INLINE struct counts *find_rate_limits(const struct packet *pkt)
{
	struct network *network;
	struct counts *counts;
	__u32 owner;

	if (pkt->arrival != ARRIVAL_WIRE)
		return find_counts(pkt->port);
	owner = pkt->path.router;
	if (!owner && pkt->is.ip_version) {
		struct address *address = find_address(pkt->port_vni, &pkt->ends.destination);

		owner = address ? address->number ?: address->router : 0;
	}
	counts = find_counts(owner);
	if (counts)
		return counts;
	network = find_network(pkt->port_vni);
	return network ? find_counts(network->number) : NULL;
}
