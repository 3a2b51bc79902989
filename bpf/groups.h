/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Evaluating security groups: those of the port that a packet is at, or those of pkt->vip. */
#pragma once

#include "classify.h"

enum groups {
	GROUPS_INGRESS,
	GROUPS_EGRESS,
	GROUPS_OF_VIP
};

/* Whether one of the groups allows pkt->query. */
STAGE bool groups_allow(enum groups which)
{
	__u32 direction = which == GROUPS_EGRESS ? DIRECTION_EGRESS : DIRECTION_INGRESS;
	const __u32 *groups;

	USE_PACKET;
	if (which == GROUPS_OF_VIP) {
		struct group_list *list = bpf_map_lookup_elem(&vip_groups, &pkt->vip);

		if (!list)
			return true;
		groups = list->groups;
	} else {
		struct port *port = find_port(pkt->ifindex);

		if (!port)
			return false;
		/* Clients reach a proxy only through its VIP, whose own filters they have passed.
		 * The other proxies of its load balancer are in its prefix set. */
		if (unlikely(port->proxy))
			return which == GROUPS_EGRESS || is_balanced(&pkt->flow) ||
			       (!pkt->flow.router &&
				in_prefix_set(port->number, &pkt->query.address));
		OPAQUE(port);
		groups = port->groups;
	}
	for (__u32 i = 0; i < MAX_PORT_GROUPS && groups[i]; i++)
		if (classify(groups[i], direction) == ACTION_ALLOW) {
			if (which == GROUPS_OF_VIP)
				depend_on(pkt, groups[i]);
			return true;
		}
	return false;
}

/* At the first hook that a client of pkt->vip meets. Its frame shows where it is. */
INLINE bool vip_allows(struct packet *pkt)
{
	set_remote(pkt, &pkt->out.source,
		   is_ping(pkt) ? pkt->is.service_port : pkt->out.destination_port);
	set_place(&pkt->query, pkt->port_vni, &pkt->ethernet.source);
	return groups_allow(GROUPS_OF_VIP);
}
