#include "tables.h"
SEC("xdp") int uplink_xdp(struct xdp_md *c) { return 2; }
