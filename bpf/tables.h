/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Every pinned table. docs/upgrading.md has the rules for changing their layout. */
#pragma once

#include "tables/balancer.h"
#include "tables/flows.h"
#include "tables/host.h"
#include "tables/liveness.h"
#include "tables/network.h"
#include "tables/policy.h"
#include "tables/qos.h"
#include "tables/reports.h"
#include "tables/router.h"
#include "tables/rules.h"
#include "tables/snat.h"
#include "tables/uplinks.h"
