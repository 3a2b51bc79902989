/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* What a workload sends while its port may be moving. The agents do the rest: see agent/move. */
#pragma once

#include "punt.h"

STAGE enum step pass_gate(struct __sk_buff *skb, enum gate gate)
{
	struct counts *counts;

	USE_PACKET;
	if (gate == GATE_SHUT)
		return punt(skb, PUNT_ARRIVAL, true) ? drop(pkt, DROP_PORT_ARRIVING) : CONSUMED;
	counts = find_counts(pkt->port);
	if (counts)
		counts->frames++;
	/* It answers the agent, which asks whether it is still there. */
	return is_discovery(pkt) && mac_equal(&pkt->ethernet.destination, &settings.mac) ?
		       CONSUMED :
		       GO_ON;
}
