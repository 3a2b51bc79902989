/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Which changes concern a flow. The agent notes in epochs the generation at which each object last
 * changed, so that one tenant's change has only that tenant's flows revalidated.
 */
#pragma once

#include "packet.h"

#define EPOCH_BITS 10
/* In a flow's depends: any change at all has it revalidated. */
#define DEPENDS_ON_ALL (1U << 31)
/* There too, once policy has admitted it: its public address has an entry in public_qos. */
#define DEPENDS_ON_QOS (1U << 30)

/* Epoch 0 concerns every flow. */
INLINE __u32 epoch_of(__u32 number)
{
	return number % EPOCHS ?: number != 0;
}

/* Stands for the VIP's listeners, members and groups, and the addresses that lead to it. */
INLINE __u32 vip_number(const struct address_key *vip)
{
	return vip->vni * 61 + bpf_ntohl(WORDS(&vip->ip)[3]);
}

INLINE __u32 vip_version(const struct address_key *vip)
{
	__u32 epoch = epoch_of(vip_number(vip));

	OPAQUE(epoch);
	return epochs.changed[epoch % EPOCHS] << EPOCH_BITS | epoch;
}

/* Notes that pkt->flow depends on an object that none of its fields names. */
INLINE void depend_on(struct packet *pkt, __u32 number)
{
	__u32 depends = pkt->flow.depends;

	pkt->flow.depends = depends >> 2 * EPOCH_BITS ? DEPENDS_ON_ALL :
							depends << EPOCH_BITS | epoch_of(number);
}

INLINE bool changed_since(__u32 epoch, const struct flow *flow)
{
	OPAQUE(epoch);
	return (__s32)(epochs.changed[epoch % EPOCHS] - flow->generation) > 0;
}

STAGE bool concerns_flow(const struct flow *flow, __u32 ifindex)
{
	struct port *port = find_port(ifindex);

	if (!flow || !port || flow->depends & DEPENDS_ON_ALL)
		return true;
	for (int i = 0; i < MAX_PORT_GROUPS && port->groups[i]; i++)
		if (changed_since(epoch_of(port->groups[i]), flow))
			return true;
	for (int i = 0; i < 3; i++)
		if (changed_since(flow->depends >> i * EPOCH_BITS, flow))
			return true;
	return changed_since(0, flow) || changed_since(epoch_of(flow->owner), flow) ||
	       changed_since(epoch_of(flow->router), flow) ||
	       changed_since(epoch_of(flow->object), flow);
}
