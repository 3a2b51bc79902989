#include "tables.h"
SEC("tc") int from_port(struct __sk_buff *c) { return 2; }
SEC("tc") int to_port(struct __sk_buff *c) { return 2; }
SEC("tc") int from_leg(struct __sk_buff *c) { return 2; }
SEC("tc") int from_trunk(struct __sk_buff *c) { return 2; }
SEC("tc") int to_trunk(struct __sk_buff *c) { return 2; }
SEC("tc") int from_uplink(struct __sk_buff *c) { return 2; }
SEC("tc") int expire_flows(struct __sk_buff *c) { return 2; }
