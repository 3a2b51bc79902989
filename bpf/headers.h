/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* Protocol headers, and the marks that we put in frames. */
#pragma once

#include "base.h"

struct ethernet {
	struct mac destination;
	struct mac source;
	__be16 type;
};

/* A whole-struct assignment goes by the stack, in pieces of other widths, which stalls the CPU. */
INLINE void write_ethernet(struct ethernet *header, const struct mac *destination,
			   const struct mac *source, __be16 type)
{
	header->destination = *destination;
	header->source = *source;
	header->type = type;
}

struct vlan_tag {
	__be16 id;
	__be16 type;
};

#define VLAN_ID_MASK 0xfff

struct arp {
	__be16 hardware;
	__be16 protocol;
	__u8 hardware_length;
	__u8 protocol_length;
	__be16 operation;
	struct mac sender_mac;
	__be32 sender_ip;
	struct mac target_mac;
	__be32 target_ip;
} __attribute__((packed, aligned(2)));

enum {
	ARP_ETHERNET = 1,
	ARP_REQUEST = 1,
	ARP_REPLY = 2
};

struct ipv4 {
	__u8 version_and_length;
	__u8 traffic_class;
	__be16 length;
	__be16 id;
	__be16 fragment;
	__u8 ttl;
	__u8 protocol;
	__sum16 checksum;
	__be32 source;
	__be32 destination;
};

enum {
	IPV4_DONT_FRAGMENT = 0x4000,
	IPV4_MORE_FRAGMENTS = 0x2000,
	IPV4_OFFSET_MASK = 0x1fff
};

struct ipv6 {
	__be32 version_and_flow;
	__be16 payload_length;
	__u8 next_header;
	__u8 ttl;
	struct ip source;
	struct ip destination;
};

/* The first eight bytes of any extension header; the last two fields are a fragment header's. */
struct ipv6_extension {
	__u8 next_header;
	__u8 length;
	__be16 fragment;
	__be32 id;
};

#define IPV6_OFFSET_MASK 0xfff8
/* Where version_and_flow has the traffic class. */
#define IPV6_CLASS_SHIFT 20
/* Where the traffic class has the DSCP. */
#define DSCP_SHIFT 2

#define DEFAULT_TTL 64
/* The outer TTL of what a port's former host passes on. No host does that twice, so none loops. */
#define PASSED_ON_TTL 32

struct udp {
	__be16 source_port;
	__be16 destination_port;
	__be16 length;
	__sum16 checksum;
};

enum {
	DHCPV4_SERVER = 67,
	DHCPV4_CLIENT = 68,
	DHCPV6_CLIENT = 546,
	DHCPV6_SERVER = 547
};

struct tcp {
	__be16 source_port;
	__be16 destination_port;
	__be32 sequence;
	__be32 acknowledged;
	__u8 words; /* in the high four bits */
	__u8 flags;
	__be16 window;
	__sum16 checksum;
	__be16 urgent;
};

enum {
	TCP_FIN = 1,
	TCP_SYN = 2,
	TCP_RST = 4,
	TCP_PSH = 8,
	TCP_ACK = 16
};

struct icmp {
	__u8 type;
	__u8 code;
	__sum16 checksum;
	__be16 id;
	__be16 mtu; /* in "too big"; a ping has its sequence number here */
};

enum {
	ICMP4_ECHO_REPLY = 0,
	ICMP4_UNREACHABLE = 3,
	ICMP4_ECHO = 8,
	ICMP4_TIME_EXCEEDED = 11,
	ICMP4_PARAMETER_PROBLEM = 12,
	ICMP6_UNREACHABLE = 1,
	ICMP6_TOO_BIG = 2,
	ICMP6_TIME_EXCEEDED = 3,
	ICMP6_PARAMETER_PROBLEM = 4,
	ICMP6_ECHO = 128,
	ICMP6_ECHO_REPLY = 129,
	ICMP6_LISTENER_QUERY = 130,
	ICMP6_ROUTER_SOLICITATION = 133,
	ICMP6_ROUTER_ADVERTISEMENT = 134,
	ICMP6_NEIGHBOR_SOLICITATION = 135,
	ICMP6_NEIGHBOR_ADVERTISEMENT = 136,
	ICMP6_REDIRECT = 137,
	ICMP6_LISTENER_REPORT_V2 = 143,
};

/* A neighbour solicitation or advertisement, before its options. */
struct discovery {
	__u8 type;
	__u8 code;
	__sum16 checksum;
	__u8 flags;
	__u8 reserved[3];
	struct ip target;
};

enum {
	ADVERT_ROUTER = 0x80,
	ADVERT_SOLICITED = 0x40,
	ADVERT_OVERRIDE = 0x20
};

struct discovery_option {
	__u8 type;
	__u8 length; /* in units of eight bytes */
	struct mac mac;
};

enum {
	OPTION_SOURCE_MAC = 1,
	OPTION_TARGET_MAC = 2
};

/* VXLAN, Geneve and GRE with a key all start with eight bytes of this shape. */
struct tunnel {
	__be16 flags;
	__be16 protocol;
	__be32 network;
};

enum {
	VXLAN_PORT = 4789,
	GENEVE_PORT = 6081
};
enum {
	VXLAN_HAS_VNI = 0x0800,
	GRE_HAS_KEY = 0x2000
};

/* One hook tells the next what it has decided through a reserved MAC: 0e:4e, the mark, and 24 bits
 * of detail. Neither a port nor a physical network may send one.
 */
enum mark {
	/* As source: the packet is for a frontend on the network whose VNI is the detail. */
	MARK_STEERED = 0x54,
	/* As source: the sender has no external link, or the detail tells of a detour (detour.h).
	 * The destination MAC holds the router. With no router, it has no choice for a VIP's
	 * client, and the detail is the edges left to ask. */
	MARK_OUTBOUND = 0x55,
	/* As destination: the port is found, and its ifindex is the detail. */
	MARK_VERDICT = 0x56,
	/* As MARK_STEERED, but the destination MAC holds a relayed member's number (relay.h). */
	MARK_RELAYED = 0x57,
};

#define MAX_MARK_DETAIL 0xffffff

/* Returns 0 for an ordinary address. */
INLINE __u8 mark_of(const struct mac *mac)
{
	if (likely(HALVES(mac)[0] != bpf_htons(0x0e4e)) || (mac->bytes[2] & 0xfc) != MARK_STEERED)
		return 0;
	return mac->bytes[2];
}

/* The number in the last four bytes. */
INLINE __u32 mac_number(const struct mac *mac)
{
	return (__u32)bpf_ntohs(HALVES(mac)[1]) << 16 | bpf_ntohs(HALVES(mac)[2]);
}

INLINE __u32 mark_detail(const struct mac *mac)
{
	return mac_number(mac) & MAX_MARK_DETAIL;
}

INLINE void set_mac_number(struct mac *mac, __u32 number)
{
	HALVES(mac)[0] = bpf_htons(0x0200);
	HALVES(mac)[1] = bpf_htons(number >> 16);
	HALVES(mac)[2] = bpf_htons(number);
}

INLINE void set_mark(struct mac *mac, enum mark mark, __u32 detail)
{
	set_mac_number(mac, mark << 24 | detail);
	HALVES(mac)[0] = bpf_htons(0x0e4e);
}

/* An SNAT reply is steered to a host, which finds the port. Its destination is then a group
 * address, as no other steered frame's is: 12 bits of its slice, and the router's number.
 */
INLINE void set_slice_mac(struct mac *mac, __u32 router, __u32 slice)
{
	set_mac_number(mac, router);
	HALVES(mac)[0] = bpf_htons((slice & 0xf00) << 4 | 0x0300 | (slice & 0xff));
}

/* The destination of a MARK_OUTBOUND frame has, in the same way, the host that it is sent to. It
 * needs that again once it has been fragmented.
 */
INLINE void set_outbound_mac(struct mac *mac, __u32 router, __u32 host)
{
	set_slice_mac(mac, router, host);
	mac->bytes[0] &= ~1;
}

#define host_of_mac slice_of_mac

INLINE __u32 slice_of_mac(const struct mac *mac)
{
	return (mac->bytes[0] & 0xf0) << 4 | mac->bytes[1];
}

INLINE bool is_for_slice(const struct ethernet *ethernet)
{
	return mac_is_group(&ethernet->destination) && mark_of(&ethernet->source) == MARK_STEERED;
}

/* Values of skb->mark, which survives a redirect. A workload's own is cleared by its veth. */
enum {
	SKB_ALLOWED = 0x4e540001,  /* the port's egress hook lets it through */
	SKB_RETURNED = 0x4e540010, /* that hook turns it round: the port had sent it */
	SKB_INJECT = 0x4d000000,   /* with a VNI: to_trunk delivers it on that network */
	SKB_RECEIVED = 0x49000000, /* the same, as if that network's uplink had received it */
	SKB_AGAIN = 0x48000000,	   /* with an ifindex: to_trunk gives it to that device's ingress */
	/* These go with a port's ifindex. */
	SKB_PASSED = 0x4a000000,   /* from_port has passed it, so br-int takes it from that port */
	SKB_SWITCHED = 0x4b000000, /* from OVS: from_trunk applies that port's policy */
	SKB_TRUSTED = 0x4c000000,  /* the same from a program, whose reserved MACs are trusted */
};

INLINE __u32 skb_mark_kind(__u32 mark)
{
	return mark & ~MAX_MARK_DETAIL;
}

INLINE bool is_marked_for_port(__u32 mark)
{
	return skb_mark_kind(mark) == SKB_SWITCHED || skb_mark_kind(mark) == SKB_TRUSTED;
}

INLINE bool has_ports(__u8 protocol)
{
	return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP || protocol == IPPROTO_SCTP ||
	       protocol == IPPROTO_UDPLITE || protocol == IPPROTO_DCCP;
}
