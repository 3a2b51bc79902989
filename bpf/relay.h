/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* A relayed connection stays with the probe port that opened it, whose address the member knows.
 * Edges send to the one on duty. That passes what it does not know along the other hosts that may
 * have it, in the order of their numbers, and the last gives it back to be opened.
 */
#pragma once

#include "packet.h"

/* In the first byte of a MARK_RELAYED frame's destination: the connection may be open already. */
#define RELAY_ONGOING 0x04

/* host is 0 for the one on duty. */
INLINE void set_relay_mac(struct mac *mac, __u32 member, __u32 host, bool ongoing)
{
	set_outbound_mac(mac, member, host);
	mac->bytes[0] |= ongoing * RELAY_ONGOING;
}

OWN_FRAME void mark_relayed(struct packet *pkt, __u32 member, bool chosen)
{
	set_mark(&pkt->path.source, MARK_RELAYED, pkt->path.vni);
	set_relay_mac(&pkt->path.to.mac, member, 0,
		      chosen || (pkt->is.protocol == IPPROTO_TCP && !opens_connection(pkt)));
}

/* For a frame that has come out of a tunnel. */
INLINE __u32 own_relay(const struct packet *pkt)
{
	struct member *member = find_member(mac_number(&pkt->ethernet.destination));

	return member ? member->relay_ifindex ?: member->place.ifindex : 0;
}

/* For one that is on its way again, after the kernel has segmented or fragmented it. */
INLINE enum step to_relay(struct packet *pkt)
{
	struct member *member = find_member(mac_number(&pkt->ethernet.destination));
	__u32 asked = host_of_mac(&pkt->ethernet.destination);

	if (!member)
		return drop(pkt, DROP_NO_MEMBER);
	pkt->path.to.host = asked ?: member->place.host;
	pkt->path.to.ifindex = asked ? 0 : member->place.ifindex;
	return TO_PLACE;
}

/* Sets the path of a packet that has no flow here, and returns whether it goes to another host. */
STAGE bool ask_other_relay(void)
{
	struct member *member;
	struct mac *to;
	__u32 next;

	USE_PACKET;
	to = &pkt->ethernet.destination;
	member = to->bytes[0] & RELAY_ONGOING ? find_member(mac_number(to)) : NULL;
	if (!member)
		return false;
	/* The numbers must rise, since hosts may disagree on who is on duty. */
	next = member->next_relay > host_of_mac(to) ? member->next_relay : 0;
	if (!next && !member->place.host)
		return false;
	pkt->path.to = (struct place){ .vni = pkt->port_vni,
				       .host = next ?: member->place.host,
				       .mtu = member->place.mtu };
	pkt->path.source = pkt->ethernet.source;
	set_relay_mac(&pkt->path.to.mac, mac_number(to), next, next);
	return true;
}
