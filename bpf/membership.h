/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Whether a flow's remote end is a member of a security group. */
#pragma once

#include "packet.h"

INLINE bool in_remote_group(__u32 group)
{
	struct packet *pkt = current_packet();

	return pkt && in_prefix_set(group, &pkt->query.address);
}
