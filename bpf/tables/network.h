/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Networks, the ports of this host, and where each MAC and IP address is. */
#pragma once

#include "../base.h"

struct network {
	__u32 number;
	__u32 uplink_ifindex; /* 0 unless the network is physical and this host has a link to it */
	__u32 leg_ifindex;    /* the uplink's leg; 0 if the uplink is itself an OVS port */
	__u16 vlan;	      /* on the uplink; 0 for flat */
	__u16 local_vlan;     /* in br-int; 0 if no port of this host is on the network */
	__u16 mtu;
	bool physical;
	bool routed; /* this host reaches it by its routes; the uplink is any one of theirs */
};

/* By VNI. A tunnel packet with any other is dropped. */
TABLE(networks, HASH, __u32, struct network, 16384, GROWING);

/* From a tunnelled network's VLAN in br-int to its VNI. */
TABLE(local_vlans, ARRAY, __u32, __u32, 4096, 0);

#define MAX_FLOOD_HOSTS 990

/* The other hosts that get a copy of a tunnelled network's broadcasts. */
struct flood_list {
	__u16 with_ports; /* this many, at the start, have ports on the network */
	__u16 total;	  /* the rest only route into it, and get only address announcements */
	__u16 hosts[MAX_FLOOD_HOSTS];
};

/* By VNI. */
TABLE(flood_lists, HASH, __u32, struct flood_list, 16384, GROWING);

#define MAX_PORT_GROUPS 32

/* A limit on bits or on packets. A rate of 0 is none. */
struct rate {
	__u32 thousands_per_second;
	__u32 burst_thousands;
};

/* Those of one direction. */
struct limits {
	struct rate bits, packets;
};

struct marking {
	bool marks;
	__u8 dscp;
	bool enforced; /* only another that is enforced replaces it */
	__u8 pad;
};

/* A port's part in a move between hosts. */
enum gate : __u8 {
	GATE_OPEN,
	GATE_WATCHED, /* another host may ask for it, so its frames are counted */
	GATE_SHUT,    /* it is still elsewhere: its frames go to the agent, and it gets none */
};

struct port {
	__u32 number;
	__u32 vni;
	__u32 leg_ifindex; /* 0 if the device is itself an OVS port */
	struct mac mac;
	__u16 mtu;
	bool filtered;	    /* port security is on */
	bool has_peer;	    /* a veth whose other end is in another namespace */
	bool physical;	    /* its network is flat or VLAN */
	bool answer_dhcpv4; /* the agent answers these; otherwise they are switched */
	bool answer_dhcpv6;
	bool answer_router_solicitations;
	__u16 group_count;
	__u32 groups[MAX_PORT_GROUPS]; /* 0 after group_count */
	__u32 project;		       /* a digest of its id; 0 if that is not known */
	struct rate bits, packets;     /* that it may send */
	enum gate gate;
	bool proxy;	/* a load balancer's: see groups_allow */
	bool stateless; /* it is filtered, by groups that judge each packet */
	__u8 pad;
	struct limits received;
	struct marking marking; /* of what it sends */
};

/* These two fields are older than struct limits, and keep their names. */
INLINE const struct limits *sent_limits(const struct port *port)
{
	return (const struct limits *)&port->bits;
}

/* By the ifindex of the workload's device. A device that is not here passes nothing. */
TABLE(ports, HASH, __u32, struct port, 8192, GROWING);

struct endpoint_key {
	__u32 vni;
	struct mac mac;
	__u16 pad;
};

enum endpoint_kind : __u8 {
	ENDPOINT_NONE,
	ENDPOINT_PORT,
	ENDPOINT_ROUTER,
	ENDPOINT_FRONT, /* a frontend: a VIP's MAC or this host's; the IP address says which */
};

struct endpoint {
	enum endpoint_kind kind;
	bool announce;	 /* ROUTER: this host takes its frames from the physical network */
	bool firewalled; /* ROUTER: the interface has a firewall */
	bool gateway;	 /* ROUTER: the interface is on the external network */
	__u32 host;	 /* PORT on another host */
	__u32 ifindex;	 /* PORT on this host */
	__u32 router;
	__u32 guest;   /* ROUTER: its project, if it has only joined another's shared network */
	bool border;   /* ROUTER: it joins several projects' networks, so it checks sources */
	bool departed; /* PORT: it has just left this host, which passes on what still comes */
	__u8 pad[2];
};

/* Where a frame goes. Frames for any other MAC are left to OVS. */
TABLE(endpoints, HASH, struct endpoint_key, struct endpoint, 131072, GROWING);

/* Where a port is. It is unbound if both ifindex and host are 0. */
struct place {
	__u32 vni;
	__u32 ifindex; /* on this host */
	__u16 host;    /* on another */
	__u16 mtu;
	struct mac mac;
	__u16 pad;
};

struct address_key {
	__u32 vni;
	struct ip ip;
};

enum address_kind : __u8 {
	ADDRESS_NONE,
	ADDRESS_PORT,
	ADDRESS_PROBE,	/* a probe port; see probe_targets */
	ADDRESS_SHARED, /* an allowed address pair: it is wherever it was last announced */
	ADDRESS_ROUTER,
	ADDRESS_FLOATING,
	ADDRESS_VIP,	    /* or a floating IP in front of one */
	ADDRESS_FORWARDING, /* a floating IP that has port forwardings */
};

/* Why the packets of a floating IP, a VIP or a router's gateway must look in public_qos. */
#define QOS_AT_PORT    1 /* for what they send and, at a floating IP's port, receive */
#define QOS_ON_ARRIVAL 2 /* a gateway host limits what they receive */

struct address {
	enum address_kind kind;
	bool announce;	/* this host answers for it on the physical network */
	struct mac mac; /* the answer to ARP and neighbour solicitations; it has an endpoint */
	__u32 number;	/* of the port, floating IP or load balancer */
	__u32 router;	/* from ROUTER on: the routing table that replies leave by */
	/* PORT, PROBE, FLOATING. Without one, a floating IP follows its inside address. */
	struct place place;
	/* FLOATING: the fixed address. VIP: the address that its services are listed under. */
	struct address_key inside;
	__u32 project;
	/* VIP: the other hosts that a routed fabric deals its packets to, and the first to ask. */
	__u16 next_edge;
	__u8 other_edges;
	__u8 qos;
};

TABLE(addresses, HASH, struct address_key, struct address, 131072, GROWING);

/* A MAC learnt from ARP or neighbour discovery. Only addresses that have an entry, or
 * are ADDRESS_SHARED, are learnt.
 */
struct neighbor {
	struct mac mac;
	bool resolved;
	bool used;   /* set by traffic; the agent clears it when it asks again */
	__u32 heard; /* seconds since boot */
};

TABLE(neighbors, LRU_HASH, struct address_key, struct neighbor, 16384, 0);

/* Where a MAC that has no endpoint, such as VRRP's, last announced an address. */
struct station {
	__u32 host;
	__u32 ifindex;
};

TABLE(stations, LRU_HASH, struct endpoint_key, struct station, 4096, 0);

INLINE struct station *find_station(__u32 vni, const struct mac *mac)
{
	struct endpoint_key key = { .vni = vni, .mac = *mac };

	return bpf_map_lookup_elem(&stations, &key);
}

INLINE struct network *find_network(__u32 vni)
{
	return bpf_map_lookup_elem(&networks, &vni);
}

INLINE struct port *find_port(__u32 ifindex)
{
	return bpf_map_lookup_elem(&ports, &ifindex);
}

INLINE struct endpoint *find_endpoint(__u32 vni, const struct mac *mac)
{
	struct endpoint_key key = { .vni = vni, .mac = *mac };

	return bpf_map_lookup_elem(&endpoints, &key);
}

INLINE struct address *find_address(__u32 vni, const struct ip *ip)
{
	struct address_key key = { .vni = vni, .ip = *ip };

	return bpf_map_lookup_elem(&addresses, &key);
}

/* A shared address is not static: only neighbors knows where it is. */
INLINE struct address *find_static_address(__u32 vni, const struct ip *ip)
{
	struct address *address = find_address(vni, ip);

	return address && address->kind != ADDRESS_SHARED ? address : NULL;
}
