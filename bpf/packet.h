/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* The current packet: what the parser found, and what the stages have decided so far. */
#pragma once

#include "headers.h"
#include "hook.h"
#include "tables.h"

/* What is to become of the packet. A stage that only checks it returns a drop_reason instead. */
enum step {
	GO_ON,
	TO_PLACE,      /* path.to: a port of this host, or another host */
	TO_PHYSICAL,   /* out of the uplink of path.to.vni */
	TO_FLOOD,      /* to every port of path.to.vni, on every host */
	TO_UNRESOLVED, /* to path.neighbor, once the agent has found its MAC */
	TO_OVS,
	TO_HOST,     /* not ours: the host's own stack gets it untouched */
	TO_PORT,     /* as it is, to the policy of the port at path.to.ifindex */
	TO_ROUTE,    /* by path.vni and path.router */
	TO_BALANCER, /* for pkt->vip, and still without a member */
	FROM_TUNNEL, /* a valid tunnel packet; see inner, port_vni and recipient */
	ON_SEGMENT,  /* from a physical network, and not for a frontend */
	PING,	     /* an echo request that we answer ourselves */
	PING_VIP,    /* the same, if the groups of pkt->vip allow it */
	ANSWERED,    /* the frame is now a reply to its sender */
	ADMITTED,    /* ready for the workload */
	CONSUMED,
	DROPPED,     /* for pkt->reason, and not yet counted */
	TO_LIVENESS, /* a tunnel packet with VNI 0, which carries probes */
	TO_MERGER,   /* ready for the veth that merges it with the next segments */
	TO_FABRIC,   /* out by the host's routes, if the routed network path.to.vni allows it */
	FOR_PREFIX,  /* from a routed network, for a scoped prefix of path.router */
	TO_NEW_HOST, /* a tunnel packet for a port that has left, now at path.to.host */
};

INLINE bool is_destination(enum step step)
{
	return step >= TO_PLACE && step <= TO_UNRESOLVED;
}

enum arrival : __u8 {
	ARRIVAL_FROM_PORT,
	ARRIVAL_TO_PORT,
	ARRIVAL_WIRE
};

/* Both ends of a flow, in the direction that the packet travels. */
struct ends {
	struct ip source;
	struct ip destination;
	__u16 source_port;
	__u16 destination_port;
} __attribute__((aligned(8)));

/* A ping's other port, beside its identifier. */
#define PING_PORT 0x0800

/* Reset by each parse. Offsets count from the start of the frame. */
struct parsed {
	__u8 ip_version; /* 0 if the frame is not IP */
	__u8 protocol;	 /* of the flow: for an ICMP error, that of the packet it quotes */
	__u8 ttl;
	__u8 tcp_flags;
	bool may_fragment;
	bool is_fragment;
	bool later_fragment;
	bool ports_unknown; /* a later fragment whose first was not seen */
	bool first_missed;  /* nor is it worth waiting for */
	bool is_error;	    /* ICMP; ends are those of a reply to the quoted packet */
	bool link_control;  /* DHCP, neighbour discovery or MLD */
	bool is_arp;
	__u8 fragment_protocol;
	__u8 traffic_class; /* DSCP and ECN */
	__u16 service_port; /* the destination port, or ICMP type * 256 + code */
	__u16 l4;
	__u16 l4_header;
	__u16 quote_l4;
	__u32 length; /* of the IP packet */
	__u32 fragment_id;
} __attribute__((aligned(8)));

/* Where the packet is going. Reset by start_path at each port or uplink. */
struct path {
	struct place to;
	struct mac source;
	__u8 routed;	/* by how many routers */
	bool picked_up; /* the middle of a TCP connection that had no flow */
	__u32 vni;	/* the network on which the destination may be on-link, or 0 */
	__u32 router;	/* the routing table to use otherwise */
	__u32 listener; /* that picked the member */
	__u16 mtu;	/* the limit that the packet exceeds */
	bool translated;
	bool must_fragment;
	bool no_hop;	 /* its TTL has been lowered already, or a router made it */
	bool ports_only; /* a firewall is on its way, which only a port can evaluate */
	bool from_wire;	 /* straight from a physical network */
	bool by_hash;	/* its member must be one that its connection's other packets can find again
			 */
	bool last_host; /* it was steered here by its slice, and only follows its port */
	__u8 other_edges; /* these two are the VIP's */
	__u16 next_edge;
	__u32 own_flow; /* the sending port's */
	__u32 speaker;	/* the router that answers if it is dropped */
	__u32 steered;	/* at a port: the network of the frontend that it is for, or 0 */
	/* The keys in public_qos of what it comes from and goes to, or 0. */
	__u32 leaving, entering;
	__u8 detour; /* why it goes to a gateway host; see detour.h */
	bool mark_enforced;
} __attribute__((aligned(8)));

/* What ARP or neighbour discovery says. */
struct claim {
	struct ip ip; /* "I am ip, at mac"; zero in duplicate address detection */
	struct ip wanted;
	struct mac mac;
	bool asks;
} __attribute__((aligned(8)));

/* The input and result of a lookup in a rule set. */
struct query {
	struct ip address;
	struct ip other_address;
	__u16 source_port;
	__u16 destination_port;
	struct rule_key rule;
	enum action action;
	__u32 matched; /* the number of the rule that matched */
	__u32 router;  /* whose firewalls come next */
	struct rule_bits candidates;
	/* For security groups; see membership.h. */
	struct pair_key peer;
	__u32 owner; /* the project that has the address, once that is known */
	bool by_fixed_address;
	bool needs_place;
	bool is_probe;
	bool from_stranger;
};

/* The state of a bpf_loop that looks for a free port or a member. */
struct search {
	__u32 start;
	__u32 range;
	__u32 tries;
	__u32 found;
	__u32 load;
	__u32 weight;
	__u32 slice;
	bool early;  /* a port need not have rested */
	bool notify; /* the agent should look at what the port holds */
	struct schedule_key schedule;
};

/* Cached across packets, until the policy generation changes. */
struct last_segment {
	struct segment_key key;
	struct segment segment;
	__u32 generation;
	__u32 routed_vni; /* of the last packet from a routed network */
};

/* How a packet meets a flow. Each flow can be met in two ways; see flows.h. */
enum side : __u8 {
	SIDE_SENT,
	SIDE_DIRECT,
	SIDE_STEERED,
	SIDE_RECORD,
	SIDE_CHOICE
};

struct flow_key {
	__u32 owner;
	enum side side;
	__u8 protocol;
	struct tuple tuple;
};

#define MAX_QUOTE 128

struct packet {
	struct parsed is;
	struct path path;
	struct ethernet ethernet;
	__u16 l3;
	__u16 vlan;  /* of the uplink that it came from */
	__u16 inner; /* the offset of a tunnel packet's inner frame */
	enum arrival arrival;
	bool at_ingress;
	enum drop_reason reason;
	__u32 exit_ifindex;   /* the tunnel's uplink, or the sending port's leg */
	__u32 recipient;      /* the ifindex of the inner frame's port, if it is on this host */
	bool recipient_known; /* on any */
	bool passed_on;	      /* by the host that its port has left */
	__u16 peer_host;      /* whose tunnel it came from */
	__u32 sequence;
	__u32 acknowledged;
	struct ends ends;
	struct ends out;  /* the ends after translation */
	struct ip sender; /* differs from ends.source only in an ICMP error */

	/* The port that it is leaving or entering. */
	__u32 ifindex;
	__u32 port;
	__u32 port_vni;
	__u32 project;
	bool filtered;
	bool stateless;
	bool has_qos;	   /* flow is translated by an address with QOS_AT_PORT */
	bool to_peer;	   /* the frame can go straight into the workload's namespace */
	bool watched;	   /* the agent must see flow before it is established */
	bool vip_filtered; /* flow is for vip, which has security groups */

	__u32 now;
	__u32 moment; /* as in a way's stamp */
	__u64 nanoseconds;
	__u64 tick;	 /* the kernel's, when those were read */
	__u32 uncached;	 /* how many packets in a row have had no place in flow_cache */
	__u32 merging;	 /* how many segments this CPU has in the merger */
	__u32 merged_at; /* the moment of the last that went there for its own sake */
	__u32 merger_shunned_until;
	bool merger_answered; /* since the last went in */
	__u8 inlet, outlet;   /* the places in uplinks of the devices last used */
	struct last_segment last_segment;
	struct flow_key key;
	__u32 handle;	  /* of the flow that key has led to */
	__u32 displaced;  /* of an ended one whose ports flow takes */
	struct flow flow; /* one that is being opened or revalidated */
	struct address_key neighbor;
	struct address_key vip;
	struct affinity_key client;
	struct claim claim;
	struct search search;
	struct query query;
	struct fragment_key fragment;
	struct snat_socket socket;
	struct slice_set free_slices;
	struct flow judged; /* a copy of flow, for judge_packet */
	struct bpf_fib_lookup fib;
	/* A reply under construction. Ethernet starts two bytes in, which aligns what follows. */
	__u8 build[2 + sizeof(struct ethernet) + sizeof(struct ipv6) + sizeof(struct icmp) +
		   MAX_QUOTE] __attribute__((aligned(8)));
};

/* A call chain has only 512 bytes of stack, so the packet lives here. A hook never changes CPU. */
TABLE(scratch, PERCPU_ARRAY, __u32, struct packet, 1, 0);

/* Declares pkt at the top of a stage. The test is for the verifier: the lookup cannot fail. */
#define USE_PACKET                               \
	struct packet *pkt = lookup(scratch, 0); \
	if (!pkt)                                \
	return 0

INLINE enum step drop(struct packet *pkt, enum drop_reason reason)
{
	pkt->reason = reason;
	return DROPPED;
}

INLINE enum step unless(struct packet *pkt, enum drop_reason reason, enum step step)
{
	return unlikely(reason) ? drop(pkt, reason) : step;
}

#define MOMENT_MASK	   0x7fffff
#define MOMENTS_PER_SECOND 60

/* About a sixtieth of a second. */
INLINE __u32 moment_of(__u64 nanoseconds)
{
	return nanoseconds >> 24 & MOMENT_MASK;
}

INLINE void start_path(struct packet *pkt)
{
	__builtin_memset(&pkt->path, 0, sizeof(pkt->path));
	pkt->path.source = pkt->ethernet.source;
	pkt->path.to.mac = pkt->ethernet.destination;
	pkt->out = pkt->ends;
}

/* Reading the tick is one instruction, and the clock a call. */
INLINE void read_clock(struct packet *pkt)
{
	__u64 tick = bpf_jiffies64();

	if (unlikely(pkt->tick != tick)) {
		__u64 nanoseconds = bpf_ktime_get_coarse_ns();

		pkt->tick = tick;
		pkt->nanoseconds = nanoseconds;
		pkt->now = nanoseconds / 1000000000;
		pkt->moment = moment_of(nanoseconds);
	}
}

INLINE void use_port(struct packet *pkt, __u32 ifindex, const struct port *port)
{
	pkt->ifindex = ifindex;
	pkt->port = port->number;
	pkt->port_vni = port->vni;
	pkt->project = port->project;
	pkt->filtered = port->filtered;
	pkt->stateless = port->stateless;
	read_clock(pkt);
}

/* The tuple at the end that sends the packet, or else at the one that receives it. */
INLINE void tuple_of(struct tuple *tuple, const struct ends *ends, const bool sent)
{
	tuple->local = sent ? ends->source : ends->destination;
	tuple->remote = sent ? ends->destination : ends->source;
	tuple->local_port = sent ? ends->source_port : ends->destination_port;
	tuple->remote_port = sent ? ends->destination_port : ends->source_port;
}

INLINE void ends_of(struct ends *ends, const struct tuple *tuple, const bool sent)
{
	ends->source = sent ? tuple->local : tuple->remote;
	ends->destination = sent ? tuple->remote : tuple->local;
	ends->source_port = sent ? tuple->local_port : tuple->remote_port;
	ends->destination_port = sent ? tuple->remote_port : tuple->local_port;
}

INLINE bool is_marked(const struct packet *pkt)
{
	return mark_of(&pkt->ethernet.source) || mark_of(&pkt->ethernet.destination);
}

INLINE bool is_icmp(const struct packet *pkt)
{
	return pkt->is.protocol == (pkt->is.ip_version == 4 ? IPPROTO_ICMP : IPPROTO_ICMPV6);
}

/* The type of an ICMP packet that is not an error, or -1. */
INLINE int icmp_type(const struct packet *pkt)
{
	return is_icmp(pkt) && !pkt->is.is_error ? pkt->is.service_port >> 8 : -1;
}

INLINE bool is_ping(const struct packet *pkt)
{
	return icmp_type(pkt) == (pkt->is.ip_version == 4 ? ICMP4_ECHO : ICMP6_ECHO);
}

INLINE bool opens_connection(const struct packet *pkt)
{
	return (pkt->is.tcp_flags & (TCP_SYN | TCP_ACK | TCP_RST)) == TCP_SYN;
}

INLINE bool is_ipv6_discovery(const struct packet *pkt)
{
	int type = pkt->is.link_control ? icmp_type(pkt) : -1;

	return type == ICMP6_NEIGHBOR_SOLICITATION || type == ICMP6_NEIGHBOR_ADVERTISEMENT;
}

INLINE bool is_discovery(const struct packet *pkt)
{
	return pkt->is.is_arp || is_ipv6_discovery(pkt);
}
