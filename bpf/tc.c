/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The TC programs that are attached. Each is an entry point; the headers do the work. */
#include "from_port.h"
#include "flood_link.h"
#include "upkeep.h"
#include "uplink.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Ingress of a port's device: what the workload sends. */
SEC("tc")
int from_port(struct __sk_buff *skb)
{
	USE_PACKET;
	return handle_from_port(skb, pkt);
}

/* Egress of a port's device. What the other programs deliver is filtered already, so this is left
 * with what anything else on the host sends to the workload.
 */
SEC("tc")
int to_port(struct __sk_buff *skb)
{
	__u32 mark = skb->mark;

	if (mark != SKB_ALLOWED && mark != SKB_RETURNED)
		return handle_to_port(skb, skb->ifindex, false);
	skb->mark = 0;
	return mark == SKB_ALLOWED ? TC_ACT_OK : bpf_redirect(skb->ifindex, BPF_F_INGRESS);
}

/* A leg is a veth that stands in for a port or an uplink in OVS. This runs at the ingress of its
 * outer end, and passes what OVS sends on to the real device.
 */
SEC("tc")
int from_leg(struct __sk_buff *skb)
{
	__u32 *device = lookup(legs, skb->ifindex);

	if (!device)
		return stop(skb, DROP_UNKNOWN_PORT);
	if (find_port(*device))
		return send_to_port(skb, SKB_SWITCHED | *device);
	/* The finisher's frames keep their mark. */
	if (*device != settings.trunk_ifindex)
		skb->mark = 0;
	return bpf_redirect(*device, 0);
}

/* Ingress of the flood link: floods for the tunnels, and frames marked for a local port. */
SEC("tc")
int from_trunk(struct __sk_buff *skb)
{
	if (is_marked_for_port(skb->mark))
		return handle_to_port(skb, skb->mark & MAX_MARK_DETAIL, true);
	return handle_flooded(skb);
}

/* Egress of the flood link. It also runs in the middle of hooks that copy a frame to OVS, and must
 * then leave struct packet alone.
 */
SEC("tc")
int to_trunk(struct __sk_buff *skb)
{
	__u32 detail = skb->mark & MAX_MARK_DETAIL;

	switch (skb_mark_kind(skb->mark)) {
	case SKB_INJECT:
		return send(skb, commit(skb, receive_injected(skb, detail)));
	case SKB_RECEIVED:
		return receive_again(skb, detail);
	case SKB_AGAIN:
		skb->mark = 0;
		return bpf_redirect(detail, BPF_F_INGRESS);
	case SKB_TRUSTED:
		return bpf_redirect(skb->ifindex, BPF_F_INGRESS);
	default:
		return TC_ACT_OK;
	}
}

SEC("tc")
int from_uplink(struct __sk_buff *skb)
{
	USE_PACKET;
	return handle_from_uplink(skb, pkt);
}
