/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Every pinned table. Any change to their layout needs a new LayoutVersion in the loader. */
#pragma once

#include "tables/balancer.h"
#include "tables/flows.h"
#include "tables/host.h"
#include "tables/liveness.h"
#include "tables/network.h"
#include "tables/policy.h"
#include "tables/reports.h"
#include "tables/router.h"
