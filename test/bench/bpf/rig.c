// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The two ends of the packet-cost rig. One CPU runs both, so plain counters are enough.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/pkt_cls.h>
#include <linux/udp.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define FLOWS 10000
#define MAGIC 0x6e657574

// A minimum-size Ethernet frame.
struct probe {
	struct ethhdr eth;
	struct iphdr ip;
	struct udphdr udp;
	__be32 magic;
	__be32 flow;
	__u8 padding[10];
} __attribute__((packed, aligned(2)));

struct tunnelled {
	struct ethhdr eth;
	struct iphdr ip;
	struct udphdr udp;
	__be32 flags;
	__be32 vni;
	struct probe inner;
} __attribute__((packed, aligned(2)));

// Where a flow is sent. Numbers are in host order.
struct target {
	__u32 address;
	__u16 port;
	__u8 mac[ETH_ALEN];
};

struct settings {
	__u32 out_ifindex;
	__u32 first_address;
	__u16 first_port;
	__u8 source_mac[ETH_ALEN];
	// Each pass over the flows comes from another address, so every packet is a new flow.
	__u16 new_flows;
	// The sink keeps each flow's frame, for user space to check in full.
	__u16 recording;
};

struct sample {
	__u16 length;
	__u8 frame[sizeof(struct tunnelled)];
};

// A packet is wrong if it differs from its flow's recorded one in where it is going.
struct arrivals {
	__u64 right;
	__u64 wrong;
};

struct settings settings;
struct target targets[FLOWS];
struct sample samples[FLOWS];
struct arrivals arrivals;

static __u32 digests[FLOWS];
static __u32 next_flow, pass;

static __always_inline __sum16 checksum(const void *start, int size, __u32 sum)
{
	for (int i = 0; i < size / 2; i++)
		sum += ((const __u16 *)start)[i];
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

static __always_inline void finish_checksums(struct probe *probe)
{
	// The addresses and the datagram are adjacent, so one sum covers both.
	const int start = __builtin_offsetof(struct probe, ip.saddr);
	__sum16 sum;

	probe->ip.check = 0;
	probe->ip.check = checksum((void *)probe + ETH_HLEN, sizeof(probe->ip), 0);
	probe->udp.check = 0;
	sum = checksum((void *)probe + start, sizeof(*probe) - start,
		       bpf_htons(IPPROTO_UDP) + probe->udp.len);
	probe->udp.check = sum ? sum : 0xffff;
}

// Turns each of the sender's datagrams into the next flow's, and sends it to the host.
SEC("xdp")
int wire(struct xdp_md *ctx)
{
	void *end = (void *)(long)ctx->data_end;
	struct probe *probe = (void *)(long)ctx->data;
	__u32 flow = next_flow;
	struct target *target;

	if ((void *)(probe + 1) > end || probe->eth.h_proto != bpf_htons(ETH_P_IP) || flow >= FLOWS)
		return XDP_DROP;

	target = &targets[flow];
	__builtin_memcpy(probe->eth.h_dest, target->mac, ETH_ALEN);
	__builtin_memcpy(probe->eth.h_source, settings.source_mac, ETH_ALEN);
	probe->ip.saddr = bpf_htonl(settings.first_address + (pass & 0xffff));
	probe->ip.daddr = bpf_htonl(target->address);
	probe->udp.source = bpf_htons(settings.first_port + flow);
	probe->udp.dest = bpf_htons(target->port);
	probe->magic = bpf_htonl(MAGIC);
	probe->flow = bpf_htonl(flow);
	finish_checksums(probe);

	if (++next_flow == FLOWS) {
		next_flow = 0;
		pass += settings.new_flows;
	}
	return bpf_redirect(settings.out_ifindex, 0);
}

static __always_inline __u32 mix(__u32 digest, __u32 word)
{
	return digest * 31 + word;
}

static __always_inline __u32 mix_mac(__u32 digest, const __u8 *mac)
{
	return mix(mix(digest, *(const __u32 *)mac), *(const __u16 *)(mac + 4));
}

// Counts a probe that ends a frame of the given size. Returns 0 if it is no probe.
static __always_inline int count(void *frame, const int size, __u32 digest)
{
	struct probe *probe = frame + size - sizeof(*probe);
	__u64 flow = bpf_ntohl(probe->flow);

	barrier_var(flow);
	if (probe->magic != bpf_htonl(MAGIC) || flow >= FLOWS)
		return 0;

	digest = mix_mac(digest, probe->eth.h_dest);
	digest = mix(mix(mix(digest, probe->ip.daddr), probe->udp.dest), probe->udp.source);
	if (settings.recording) {
		digests[flow] = digest;
		samples[flow].length = size;
		__builtin_memcpy(samples[flow].frame, frame, size);
	}
	if (digests[flow] == digest)
		arrivals.right++;
	else
		arrivals.wrong++;
	return 1;
}

static __always_inline int consume(void *frame, void *end)
{
	struct tunnelled *outer = frame;

	if ((void *)(outer + 1) <= end) {
		__u32 digest = mix_mac(outer->ip.daddr, outer->eth.h_dest);

		return count(frame, sizeof(*outer), mix(mix(digest, outer->udp.dest), outer->vni));
	}
	if (frame + sizeof(struct probe) <= end)
		return count(frame, sizeof(struct probe), 0);
	return 0;
}

// The sinks let all else through, since the host's own traffic shares the link.
SEC("xdp")
int wire_sink(struct xdp_md *ctx)
{
	return consume((void *)(long)ctx->data, (void *)(long)ctx->data_end) ? XDP_DROP : XDP_PASS;
}

// A packet that is redirected into a workload's namespace meets TC, but not XDP.
SEC("tc")
int port_sink(struct __sk_buff *skb)
{
	return consume((void *)(long)skb->data, (void *)(long)skb->data_end) ? TC_ACT_STOLEN :
									       TC_ACT_OK;
}

char _license[] SEC("license") = "Dual MIT/GPL";
