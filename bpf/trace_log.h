/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The events that the stages log for `neutrino trace`. It loads its own copy of the programs with
 * tracing set; from the attached ones, the verifier removes all of this.
 */
#pragma once

#include "packet.h"

/* Each kind lists the fields of struct trace_event that it sets. */
enum trace_kind : __u32 {
	TRACE_NONE,
	TRACE_FROM_PORT,   /* object: the port. ends */
	TRACE_TO_PORT,	   /* object: the port. ends. vni: the frontend's, if steered */
	TRACE_FROM_TUNNEL, /* vni. address: the peer's */
	TRACE_FROM_WIRE,   /* vni. ends */
	TRACE_FLOW_FOUND,  /* outcome: the translation. object: floating IP or listener. member */
	TRACE_FLOW_OPENED, /* the same */
	TRACE_RULES,	   /* object: the group. direction. rule, or 0. outcome: the action */
	TRACE_ROUTE,	   /* object: the table. outcome: route kind. vni. address: next hop */
	TRACE_ADDRESS,	   /* object: the owner. outcome: address kind. vni. address */
	TRACE_MEMBER,	   /* object: the listener. member. outcome: whether it had an entry */
	TRACE_REWRITE,	   /* ends: after translation */
	TRACE_SEND,	   /* step. place */
	TRACE_DELIVER,	   /* object: the port */
	TRACE_DROP,	   /* outcome: the reason */
	TRACE_PEER,	   /* address, which a pair covers. place: where it is, as far as known */
	TRACE_FORWARDING,  /* object: the port forwarding */
	TRACE_STATELESS,   /* object: the port, whose groups judge the packet by itself */
	TRACE_NO_FLOW,	   /* object: the port, where it needs none */
	TRACE_LIMIT,  /* object: whose. direction. limits. outcome: a reason, if they are used up */
	TRACE_MARK,   /* object: whose. outcome: the DSCP */
	TRACE_DETOUR, /* object: whose limits. place: the host that keeps them */
};

struct trace_event {
	enum trace_kind kind;
	__u32 object;
	__u32 outcome;
	enum step step;
	__u32 vni;
	__u32 member;
	__u32 rule;
	enum direction direction;
	struct ip address;
	struct ends ends;
	struct place place;
	struct limits limits;
};

#define MAX_TRACE_EVENTS 128

struct trace_log {
	__u64 count;
	struct trace_event events[MAX_TRACE_EVENTS];
};

const volatile bool tracing = false;
/* A variable, since looking a map up would take stack that the deepest stages do not have. */
struct trace_log trace SEC(".data.trace");

/* The arguments assign to the fields of event, which the tracer has zeroed. */
#define TRACE(what, ...)                                                         \
	do {                                                                     \
		if (unlikely(tracing)) {                                         \
			struct trace_event *event =                              \
				&trace.events[trace.count++ % MAX_TRACE_EVENTS]; \
                                                                                 \
			event->kind = what;                                      \
			__VA_ARGS__;                                             \
		}                                                                \
	} while (0)
