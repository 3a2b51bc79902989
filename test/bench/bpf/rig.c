// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The parts of the packet-cost rig. A lane has one CPU to itself, so plain counters are enough.

#include <stdbool.h>
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/pkt_cls.h>
#include <linux/udp.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define INLINE static __always_inline

#define FLOWS	   10000
#define CLIENTS	   100
#define LANES	   2
#define MAGIC	   0x7075746e
#define MAX_PROBE  70
#define VXLAN_PORT 4789

enum shape : __u16 {
	UDP4,
	TCP4,
	UDP6,
	REPLY4 // as UDP4, from the service to the client
};

// Offsets in a probe. An address's is that of its last four bytes.
struct layout {
	int size, addresses, ports, checksum, protocol;
	int client, service, client_port, service_port;
};

#define LAYOUT(...) ((struct layout){ __VA_ARGS__ })
#define AS_UDP4	    LAYOUT(60, 26, 34, 40, IPPROTO_UDP, 26, 30, 34, 36)
#define AS_TCP4	    LAYOUT(62, 26, 34, 50, IPPROTO_TCP, 26, 30, 34, 36)
#define AS_UDP6	    LAYOUT(MAX_PROBE, 22, 54, 60, IPPROTO_UDP, 34, 50, 54, 56)
#define AS_REPLY4   LAYOUT(60, 26, 34, 40, IPPROTO_UDP, 30, 26, 36, 34)

#define BY_SHAPE(fn, ...)                                    \
	(settings.shape == UDP4 ? fn(AS_UDP4, __VA_ARGS__) : \
	 settings.shape == TCP4 ? fn(AS_TCP4, __VA_ARGS__) : \
	 settings.shape == UDP6 ? fn(AS_UDP6, __VA_ARGS__) : \
				  fn(AS_REPLY4, __VA_ARGS__))

#define AT(type, frame, offset) (*(type *)((void *)(frame) + (offset)))

// Ends every probe. The sender fills in all but the flow.
struct label {
	__le32 magic; // plus the lane
	__be16 client;
	__be16 flow;
};

struct tunnel {
	struct ethhdr eth;
	struct iphdr ip;
	struct udphdr udp;
	__be32 flags;
	__be32 vni;
} __attribute__((packed, aligned(2)));

// The service that a flow is for, and the MAC that it is sent to. Numbers are in host order.
struct target {
	__u32 address;
	__u16 port;
	__u8 mac[ETH_ALEN];
};

struct settings {
	__u32 out_ifindex;
	__u32 cable_ifindex;
	__u32 first_address;
	__u16 first_port;
	enum shape shape;
	// No flow is seen twice, so a packet is right if it goes where any recorded one did.
	__u16 new_flows;
	// The sink keeps each flow's frame, for user space to check in full.
	__u16 recording;
	// Sinks on two devices can run on two CPUs at once, as when BFD has woken one there.
	__u16 several_sinks;
	__u8 probe[MAX_PROBE];
};

struct sample {
	__u16 length;
	__u8 frame[sizeof(struct tunnel) + MAX_PROBE];
};

// A packet is wrong if it differs from its flow's recorded one in where it is going.
struct lane {
	__u64 right;
	__u64 wrong;
	__u64 next_flow;
	__u64 own_cache_lines[13];
};

struct settings settings;
struct target targets[FLOWS];
struct sample samples[FLOWS];
struct lane lanes[LANES] __attribute__((aligned(128)));

static __u32 digests[CLIENTS * FLOWS];
// The two places that recorded packets went to.
static __u32 places[2];

INLINE __sum16 checksum(const void *start, int size, __u32 sum)
{
#pragma unroll
	for (int i = 0; i < size / 2; i++)
		sum += ((const __u16 *)start)[i];
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

INLINE void finish_checksums(const struct layout at, void *probe)
{
	__sum16 sum;

	if (at.ports == ETH_HLEN + sizeof(struct iphdr))
		AT(struct iphdr, probe, ETH_HLEN).check =
			checksum(probe + ETH_HLEN, sizeof(struct iphdr), 0);
	// The addresses and the ports are adjacent, so one sum covers both.
	sum = checksum(probe + at.addresses, at.size - at.addresses,
		       bpf_htons(at.protocol + at.size - at.ports));
	AT(__sum16, probe, at.checksum) = sum ?: 0xffff;
}

INLINE struct label *label_of(const struct layout at, void *probe)
{
	return probe + at.size - sizeof(struct label);
}

// Returns NULL if the frame is no probe.
INLINE struct lane *lane_of(const struct layout at, void *probe, void *end)
{
	__u32 lane;

	if (probe + at.size > end)
		return NULL;
	lane = label_of(at, probe)->magic - MAGIC;
	if (lane >= LANES)
		return NULL;
	return lane ? &lanes[1] : &lanes[0];
}

INLINE __be32 client_address(const struct label *label)
{
	return bpf_htonl(settings.first_address + bpf_ntohs(label->client));
}

INLINE int shape_probe(const struct layout at, void *probe, void *end)
{
	struct lane *lane = lane_of(at, probe, end);
	struct label *label = label_of(at, probe);
	struct target *target;
	__u64 flow;

	if (!lane)
		return XDP_DROP;
	flow = lane->next_flow;
	if (flow >= FLOWS)
		return XDP_DROP;
	lane->next_flow = flow + 1 < FLOWS ? flow + 1 : 0;

	target = &targets[flow];
	__builtin_memcpy(probe, settings.probe, at.size - sizeof(*label));
	__builtin_memcpy(probe, target->mac, ETH_ALEN);
	AT(__be32, probe, at.client) = client_address(label);
	AT(__be32, probe, at.service) = bpf_htonl(target->address);
	AT(__be16, probe, at.client_port) = bpf_htons(settings.first_port + flow);
	AT(__be16, probe, at.service_port) = bpf_htons(target->port);
	label->flow = bpf_htons(flow);
	finish_checksums(at, probe);
	return bpf_redirect(settings.out_ifindex, 0);
}

#define BOUNDS(ctx) (void *)(long)(ctx)->data, (void *)(long)(ctx)->data_end

// Turns each of the sender's datagrams into the next flow's probe, and sends it to the host.
SEC("xdp")
int wire(struct xdp_md *ctx)
{
	return BY_SHAPE(shape_probe, BOUNDS(ctx));
}

INLINE bool is_probe(const struct layout at, void *frame, void *end)
{
	return lane_of(at, frame, end);
}

INLINE bool is_tunnelled(const struct layout at, void *frame, void *end)
{
	return is_probe(at, frame + sizeof(struct tunnel), end);
}

// Takes probes from one host to the next, without the cost of the lab's bridge.
SEC("xdp")
int cable(struct xdp_md *ctx)
{
	if (!BY_SHAPE(is_tunnelled, BOUNDS(ctx)))
		return XDP_PASS;
	return bpf_redirect(settings.cable_ifindex, 0);
}

// The same for any tunnel packet, to a host that runs no XDP. It arrives as if the two hosts shared
// one veth.
SEC("tc")
int socket_cable(struct __sk_buff *skb)
{
	struct tunnel *outer = (void *)(long)skb->data;

	if ((void *)&outer->flags > (void *)(long)skb->data_end ||
	    outer->eth.h_proto != bpf_htons(ETH_P_IP) || outer->ip.protocol != IPPROTO_UDP ||
	    outer->udp.dest != bpf_htons(VXLAN_PORT))
		return TC_ACT_OK;
	bpf_skb_change_type(skb, PACKET_HOST);
	return bpf_redirect_peer(settings.cable_ifindex, 0);
}

INLINE __u32 mix(__u32 digest, __u32 word)
{
	return digest * 31 + word;
}

INLINE __u32 mix_mac(__u32 digest, const void *mac)
{
	return mix(mix(digest, AT(__u32, mac, 0)), AT(__u16, mac, 4));
}

// Counts the probe that follows an outer header of the given size. False if there is none.
INLINE bool count(const struct layout at, void *frame, void *end, const int outer, __u32 digest)
{
	void *probe = frame + outer;
	struct lane *lane = lane_of(at, probe, end);
	struct label *label = label_of(at, probe);
	__u64 flow, index;
	bool right;

	if (!lane)
		return false;
	flow = bpf_ntohs(label->flow);
	index = bpf_ntohs(label->client) % CLIENTS * FLOWS + flow;
	barrier_var(flow);
	barrier_var(index);
	if (flow >= FLOWS || index >= CLIENTS * FLOWS)
		return false;

	digest = mix(mix_mac(digest, probe), AT(__be32, probe, at.service));
	digest = mix(digest, AT(__be16, probe, at.service_port));
	if (settings.recording) {
		digests[index] = digest;
		if (digest != places[0]) {
			places[1] = places[0];
			places[0] = digest;
		}
		samples[flow].length = outer + at.size;
		__builtin_memcpy(samples[flow].frame, frame, outer + at.size);
	}
	right = settings.new_flows ? digest == places[0] || digest == places[1] :
				     digest == digests[index];
	right = right && AT(__be32, probe, at.client) == client_address(label) &&
		AT(__be16, probe, at.client_port) == bpf_htons(settings.first_port + flow);
	if (right && settings.several_sinks)
		__sync_fetch_and_add(&lane->right, 1);
	else if (right)
		lane->right++;
	else
		lane->wrong++;
	return true;
}

INLINE bool consume(const struct layout at, void *frame, void *end)
{
	struct tunnel *outer = frame;
	__u32 digest;

	if (frame + sizeof(*outer) + at.size > end)
		return count(at, frame, end, 0, 0);
	digest = mix(mix_mac(outer->ip.daddr, outer->eth.h_dest), outer->udp.dest);
	return count(at, frame, end, sizeof(*outer), mix(digest, outer->vni));
}

// The sinks let all else through, since the host's own traffic shares the link.
SEC("xdp")
int wire_sink(struct xdp_md *ctx)
{
	return BY_SHAPE(consume, BOUNDS(ctx)) ? XDP_DROP : XDP_PASS;
}

// A packet that is redirected into a workload's namespace meets TC, but not XDP.
SEC("tc")
int port_sink(struct __sk_buff *skb)
{
	return BY_SHAPE(consume, BOUNDS(skb)) ? TC_ACT_STOLEN : TC_ACT_OK;
}

// A tap runs this as it queues a frame for its guest, and keeps as many bytes as it returns.
SEC("socket")
int tap_sink(struct __sk_buff *skb)
{
	static __u8 frame[60]; // The stack allows no unaligned reads.

	if (bpf_skb_load_bytes(skb, 0, frame, sizeof(frame)))
		return skb->len;
	return count(AS_UDP4, frame, frame + sizeof(frame), 0, 0) ? 0 : skb->len;
}

// Stands in for the sink where a row's packets are meant to be dropped.
SEC("xdp")
int discard(struct xdp_md *ctx)
{
	if (!BY_SHAPE(is_probe, BOUNDS(ctx)))
		return XDP_PASS;
	lanes[0].right++;
	return XDP_DROP;
}

char _license[] SEC("license") = "Dual MIT/GPL";
