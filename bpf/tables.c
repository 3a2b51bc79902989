/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The tables alone: the loader creates them from this object, and takes its Go types from it. */
#define TABLES_ALONE
#include "tables.h"

/* A type that no table has as key or value reaches the object only if something names it. */
const struct drop_event *unused_drop_event;
const struct punt *unused_punt;
const enum signal *unused_signal;
const enum overflow *unused_overflow;
const struct probe *unused_probe;
const struct address_mark *unused_address_mark;
const struct slice_order *unused_slice_order;
