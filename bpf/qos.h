/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Applying the limits and DSCP marks of ports and of public addresses. */
#pragma once

#include "detour.h"
#include "police.h"
#include "rewrite.h"

/* A later mark replaces an earlier one, unless only the earlier is enforced. */
INLINE enum drop_reason mark_packet(struct __sk_buff *skb, struct packet *pkt, __u32 object,
				    const struct marking *marking)
{
	if (!marking->marks || !pkt->is.ip_version ||
	    (pkt->path.mark_enforced && !marking->enforced))
		return DROP_NONE;
	pkt->path.mark_enforced = marking->enforced;
	TRACE(TRACE_MARK, event->object = object, event->outcome = marking->dscp);
	return rewrite_dscp(skb, marking->dscp);
}

INLINE bool has_egress_qos(const struct port *port)
{
	return port->bits.thousands_per_second | port->packets.thousands_per_second |
	       port->marking.marks;
}

INLINE enum drop_reason apply_egress_qos(struct __sk_buff *skb, struct packet *pkt,
					 const struct port *port, struct counter *counter)
{
	return police_port(skb, pkt, counter, DIRECTION_EGRESS, sent_limits(port)) ?:
		       mark_packet(skb, pkt, port->number, &port->marking);
}

STAGE enum drop_reason police_entering(struct __sk_buff *skb)
{
	struct public_qos *qos;

	USE_PACKET;
	qos = find_public_qos(pkt->path.entering);
	return qos ? police(skb, pkt->path.entering, DIRECTION_INGRESS, &qos->received) : DROP_NONE;
}

/* For an admitted packet. What a floating IP's limit refuses costs the port nothing. */
INLINE enum drop_reason apply_ingress_qos(struct __sk_buff *skb, const struct packet *pkt,
					  const struct port *port, struct counter *counter)
{
	enum drop_reason reason = pkt->path.entering ? police_entering(skb) : DROP_NONE;

	return reason ?: police_port(skb, pkt, counter, DIRECTION_INGRESS, &port->received);
}

/* For a routed packet. Its port's host marks it, and a detour leaves the limits to the next host.
 */
STAGE enum drop_reason apply_public_qos(struct __sk_buff *skb)
{
	enum drop_reason reason = DROP_NONE;
	struct public_qos *qos;

	USE_PACKET;
	qos = pkt->path.leaving ? find_public_qos(pkt->path.leaving) : NULL;
	if (qos && pkt->arrival != ARRIVAL_WIRE)
		reason = mark_packet(skb, pkt, pkt->path.leaving, &qos->marking);
	if (reason || pkt->path.detour & DETOUR_LEAVING)
		return reason;
	if (qos)
		reason = police(skb, pkt->path.leaving, DIRECTION_EGRESS, &qos->sent);
	return reason || !pkt->path.entering || pkt->path.detour ? reason : police_entering(skb);
}
