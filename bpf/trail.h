/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The notes that the stages leave for `neutrino trace`. It loads its own copy of the programs with
 * tracing set; from the attached ones, the verifier removes all of this.
 */
#pragma once

#include "packet.h"

/* Each kind names the fields of struct note that it sets. */
enum note_kind : __u32 {
	NOTE_NONE,
	NOTE_FROM_PORT,	  /* object: the port. ends */
	NOTE_TO_PORT,	  /* object: the port. ends. vni: of the front address, if it was steered */
	NOTE_FROM_TUNNEL, /* vni. address: the peer's */
	NOTE_FROM_WIRE,	  /* vni. ends */
	NOTE_FLOW_FOUND, /* outcome: its translation. object: its floating IP or listener. member */
	NOTE_FLOW_OPENED, /* the same */
	NOTE_RULES, /* object: the group. direction. rule: 0 if none matched. outcome: the action */
	NOTE_ROUTE, /* object: the table. outcome: the route's kind. vni. address: the next hop */
	NOTE_ADDRESS, /* object: what has the address. outcome: its kind. vni. address */
	NOTE_MEMBER,  /* object: the listener. member. outcome: whether it was remembered */
	NOTE_REWRITE, /* ends: after translation */
	NOTE_SEND,    /* step. place */
	NOTE_DELIVER, /* object: the port */
	NOTE_DROP,    /* outcome: the reason */
};

struct note {
	enum note_kind kind;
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
};

#define MAX_NOTES 128

struct notebook {
	__u64 count;
	struct note notes[MAX_NOTES];
};

const volatile bool tracing = false;
/* A variable, since looking a map up would take stack that the deepest stages do not have. */
struct notebook trail SEC(".data.trail");

/* The arguments assign to the fields of note, which the tracer has zeroed. */
#define NOTE(what, ...)                                                              \
	do {                                                                         \
		if (unlikely(tracing)) {                                             \
			struct note *note = &trail.notes[trail.count++ % MAX_NOTES]; \
                                                                                     \
			note->kind = what;                                           \
			__VA_ARGS__;                                                 \
		}                                                                    \
	} while (0)
