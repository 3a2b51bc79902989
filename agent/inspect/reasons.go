package inspect

// Explanation says what a drop reason means, and what to change.
type Explanation struct {
	Meaning string `json:"meaning"`
	Remedy  string `json:"remedy"`
}

// Explain describes one of loader.DropReasons.
func Explain(reason string) Explanation { return explanations[reason] }

// Tests keep this complete, and equal to the table in docs/troubleshooting.md.
var explanations = map[string]Explanation{
	"bandwidth_limit": {
		"A port, a floating IP or a router's gateway is over the bandwidth limit of its QoS policy, or a port over that of libvirt's `<bandwidth>`.",
		"`neutrino trace` names the limit. Raise it with `openstack network qos rule set --max-kbps`, or with `virsh domiftune`.",
	},
	"client_not_allowed": {
		"The client is not in the listener's `allowed_cidrs`.",
		"Add its prefix with `openstack loadbalancer listener set --allowed-cidr`.",
	},
	"congestion": {
		"The underlay marked a tunnel packet as congested, and the packet inside does not use ECN.",
		"Look for a full link in the underlay, or a switch that rewrites the ECN field.",
	},
	"connection_limit": {
		"The listener has as many connections as its limit allows.",
		"Raise it with `openstack loadbalancer listener set --connection-limit`.",
	},
	"egress_denied": {
		"No egress rule of the sending port's security groups allows the packet.",
		"Add one with `openstack security group rule create --egress`.",
	},
	"firewall_denied": {
		"A router's firewall denies the packet, or has no rule for it.",
		"Put an allow rule before the others with `openstack firewall group policy add rule`.",
	},
	"firewall_rejected": {
		"A router's firewall has a reject rule for the packet.",
		"Remove the rule, or put an allow rule before it.",
	},
	"flow_table_full": {
		"A new flow could not be stored.",
		"Raise `recent_flows` with the agent's `--map-size`.",
	},
	"forged_server": {
		"A port with port security sent a DHCP answer, a router advertisement or a redirect.",
		"Stop the workload's server or, if it is meant to serve, turn the port's security off.",
	},
	"fragment_out_of_order": {
		"A fragment waited in vain for the first fragment of its packet, which has the ports, or found no room to wait.",
		"Look for loss on the way here, and see that the agent runs. Or have the sender use packets that fit the network's MTU.",
	},
	"host_address": {
		"The packet was leaving by a routed network for a host's tunnel address, for the bus, or for what an `ip rule` of this host prohibits.",
		"Tenants may not reach those. Give the service that they need another address.",
	},
	"ingress_denied": {
		"No ingress rule of the receiving port's security groups allows the packet.",
		"Add one with `openstack security group rule create --ingress`.",
	},
	"internal_error": {
		"The kernel refused a step, most likely for lack of memory.",
		"Look at the host's free memory. If there is enough, report it with a capture from `neutrino drops --pcap`.",
	},
	"malformed": {
		"The frame's headers are cut short or contradict each other.",
		"Find the sender with `neutrino drops --follow`.",
	},
	"migrating": {
		"The packet would open a flow while the agent replaces the table of flows, which takes a moment.",
		"Nothing: the sender's next attempt passes.",
	},
	"no_flow": {
		"The packet continues a connection that this host does not know, or tries to open one through SNAT.",
		"A few are normal as connections close. For many, raise the agent's timeouts; to be reachable, give the port a floating IP.",
	},
	"no_gateway": {
		"No host with a link to the external network sends or answers for this traffic.",
		"Give a host the network in `--bridge-mappings` and `--physical-interfaces`, or in `--routed-networks`, and see that its L3 agent is alive and enabled.",
	},
	"no_listener": {
		"The load balancer has no enabled listener for that protocol and port.",
		"Create one with `openstack loadbalancer listener create`, or enable it.",
	},
	"no_host_route": {
		"The packet is for a routed network, and this host has no route to its destination through an uplink.",
		"See `ip route get` and the routing daemon. The fabric usually gives each host a default route.",
	},
	"no_member": {
		"The listener's pool has no member that takes new connections.",
		"Add members, or see why they are down with `openstack loadbalancer status show`.",
	},
	"no_neighbor": {
		"Nothing answers ARP or neighbour solicitations for the destination or the next hop.",
		"See with `neutrino where` that something has the address, and that it is up.",
	},
	"no_route": {
		"The router has no route to the destination.",
		"Attach the subnet, set an external gateway, or add a route with `openstack router set --route`.",
	},
	"not_ip": {
		"The frame is neither IP nor ARP, and reached a router or a port with port security.",
		"If the workload needs it, turn port security off at both ends.",
	},
	"not_on_this_host": {
		"The packet was sent here for a port or an address that is elsewhere.",
		"A few are normal while a port moves. If it lasts, run `neutrino status` on the sending host.",
	},
	"packet_rate_limit": {
		"A port, a floating IP or a router's gateway is over the packet rate limit of its QoS policy, or a port over that of its Open vSwitch record.",
		"`neutrino trace` names the limit. Raise the `max_kpps` of the policy's rule.",
	},
	"peer_unreachable": {
		"This host has no underlay next hop to the host that the packet is for.",
		"Fix the route to its tunnel address; `neutrino status` names it.",
	},
	"port_arriving": {
		"The port is prepared on this host, and its former host has yet to let it go.",
		"A few are normal in a live migration. If it lasts, `neutrino status` says why.",
	},
	"port_closed": {
		"The packet is for a router's own address, or for a port of a floating IP that is not forwarded. Those answer only pings.",
		"Send to a floating IP, a forwarded port or a VIP instead. Late answers to ended SNAT connections count here too.",
	},
	"port_unbound": {
		"The address belongs to a port that is not plugged in on any host, or is disabled.",
		"Start the workload, or run `neutrino plug` on its host.",
	},
	"punt_queue_full": {
		"The packet needed the agent, for DHCP or to find a neighbour, and the agent is stopped or stuck.",
		"Start or restart the agent.",
	},
	"rate_limited": {
		"One port or router sent too many packets that need the agent, for DHCP or to find a neighbour.",
		"Look for a workload that scans or loops.",
	},
	"reserved_mac": {
		"The frame bears a MAC from `0e:4e:54` to `0e:4e:57`, which only the programs may use.",
		"Give the sender another MAC.",
	},
	"snat_exhausted": {
		"The port has no public port of the router's address that is free towards this destination, and its host has none to spare.",
		"The server lends more, if the agent can reach it. If it lasts, give the port a floating IP, or widen the server's `--snat-ports`.",
	},
	"spoofed_source": {
		"The source address or MAC is not the sender's, or cannot come from that side of the router.",
		"Correct the workload's address, or allow it with `openstack port set --allowed-address`.",
	},
	"too_big": {
		"The packet exceeds the MTU of the next network or of the underlay, and may not be fragmented.",
		"Lower the sender's MTU, and let ICMP errors reach it.",
	},
	"ttl_exceeded": {
		"The packet's TTL ran out, or it crossed more than four routers.",
		"It is normal for traceroute. Otherwise look for a loop in the routers' extra routes.",
	},
	"unknown_peer": {
		"A tunnel packet came from an address that belongs to no known host, or a liveness probe was forged.",
		"If the sender is one of your hosts, see that it has joined and sends from its `--local-ip`.",
	},
	"unknown_port": {
		"The device is plugged in, but its port is not programmed on this host.",
		"A few are normal while plugging. If it lasts, `neutrino status` says why.",
	},
	"unknown_vlan": {
		"Open vSwitch flooded a frame on a local VLAN that is no network's.",
		"A few are normal while a network leaves the host. If it lasts, look for a port that was added to `br-int` by hand.",
	},
	"unknown_vni": {
		"A tunnel packet came for a network that this host does not carry.",
		"A few are normal while ports come and go. If it lasts, run `neutrino status` on both hosts.",
	},
	"unsupported": {
		"The programs cannot carry this: a fragmented tunnel packet, or an unknown tunnel option.",
		"See with `neutrino drops --follow` which it is, and correct the underlay's MTU.",
	},
	"untranslated": {
		"The packet would cross a gateway with a tenant's address: it comes from outside for a fixed address, SNAT cannot carry its protocol, or the network is routed and its source is not announced.",
		"Use a floating IP, or a subnet in the external network's address scope. On a bridged network, turning the router's SNAT off also works.",
	},
	"vip_denied": {
		"No ingress rule of the security groups of the VIP's port allows the client.",
		"Add a rule for the listener's port, or open the VIP to all with `openstack port set --no-security-group`.",
	},
	"vlan_tagged": {
		"A port sent or was sent a frame with a VLAN tag.",
		"Send untagged frames, and use a port for each network.",
	},
}
