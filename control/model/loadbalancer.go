package model

import "net/netip"

// The load balancer drivers, each of which is also a provider's name.
const (
	// ProviderEBPF runs in the dataplane.
	ProviderEBPF = "ebpf"
	// ProviderHAProxy runs a proxy on each of the load balancer's hosts, behind the dataplane's VIP.
	ProviderHAProxy = "haproxy"
)

// LoadBalancer is what Neutron calls a logical device: a VIP and all that is behind it.
type LoadBalancer struct {
	ID        string `json:"id"`
	Name      string `json:"name,omitempty"`
	ProjectID string `json:"project_id,omitempty"`
	Number    Number `json:"number"`
	// Revision rises with every change of configuration anywhere in the tree, but not of status.
	Revision int64 `json:"revision_number"`
	// Provider names the driver, whichever of its names the client used.
	Provider           string     `json:"provider"`
	AdminStateUp       bool       `json:"admin_state_up"`
	ProvisioningStatus Status     `json:"provisioning_status"`
	VIP                netip.Addr `json:"vip_address"`
	VIPNetworkID       string     `json:"vip_network_id"`
	// VIPPortID is the port that holds the address, its MAC and any floating IP.
	VIPPortID string `json:"vip_port_id"`
	// SecurityGroupIDs are that port's. They filter the clients, unless there are none.
	SecurityGroupIDs []string   `json:"security_groups,omitempty"`
	Listeners        []Listener `json:"listeners,omitempty"`
	Pools            []Pool     `json:"pools,omitempty"`
	// Hosts are those that the load balancer is scheduled to. The first reports its
	// status, and it and the second check its members.
	// The first live one announces a VIP that is on a physical network.
	Hosts []string `json:"hosts,omitempty"`
	// FormerHosts have left Hosts, and may be finishing the connections that they relayed.
	FormerHosts []string `json:"former_hosts,omitempty"`
	// Proxies are in order of their hosts' names. One whose host has left Hosts is finishing its connections.
	Proxies []Proxy `json:"proxies,omitempty"`
}

// Listener accepts connections on one port of the VIP.
type Listener struct {
	ID     string `json:"id"`
	Number Number `json:"number"`
	// IPProtocol is 6, 17 or 132. HTTP and HTTPS listeners are TCP.
	IPProtocol   uint8  `json:"ip_protocol"`
	Port         uint16 `json:"protocol_port"`
	AdminStateUp bool   `json:"admin_state_up"`
	PoolID       string `json:"default_pool_id,omitempty"`
	// ConnectionLimit is -1 for none.
	ConnectionLimit int `json:"connection_limit"`
	// AllowedCIDRs admits everyone when it is empty.
	AllowedCIDRs []netip.Prefix `json:"allowed_cidrs,omitempty"`
	// These end a connection that is idle or does not open, and are zero for the host's own timeouts.
	IdleSeconds    uint32 `json:"idle_seconds,omitempty"`
	OpeningSeconds uint32 `json:"opening_seconds,omitempty"`
	// Frontend is set if proxies serve the listener. The two timeouts above are then zero.
	Frontend *Frontend `json:"frontend,omitempty"`
}

// Algorithm is how a pool picks a member for a new connection.
type Algorithm string

// The algorithms. All are weighted.
const (
	RoundRobin       Algorithm = "ROUND_ROBIN"
	LeastConnections Algorithm = "LEAST_CONNECTIONS"
	SourceIP         Algorithm = "SOURCE_IP"
	SourceIPPort     Algorithm = "SOURCE_IP_PORT"
)

// Pool is a set of members.
type Pool struct {
	ID           string    `json:"id"`
	Number       Number    `json:"number"`
	Algorithm    Algorithm `json:"lb_algorithm"`
	AdminStateUp bool      `json:"admin_state_up"`
	// Persistence, if set, keeps a client on one member.
	Persistence *Persistence `json:"session_persistence,omitempty"`
	Members     []Member     `json:"members,omitempty"`
	// Monitor is nil when the pool has none, or a disabled one.
	Monitor *HealthMonitor `json:"healthmonitor,omitempty"`
	// Backend is set if proxies connect to the members.
	Backend *Backend `json:"backend,omitempty"`
}

// The types of Persistence that need a proxy.
const (
	// HTTPCookie is a cookie that the proxy adds.
	HTTPCookie = "HTTP_COOKIE"
	// AppCookie is one that the members set.
	AppCookie = "APP_COOKIE"
)

// Persistence is session persistence.
type Persistence struct {
	// Cookie is HTTPCookie or AppCookie, or empty to go by the client's address.
	Cookie string `json:"cookie,omitempty"`
	// CookieName is an AppCookie's, and a token as HTTP defines it.
	CookieName     string `json:"cookie_name,omitempty"`
	TimeoutSeconds int    `json:"persistence_timeout"`
	// PrefixBits is how much of the address names a client.
	PrefixBits int `json:"prefix_bits"`
}

// Member is a server in a pool.
type Member struct {
	ID      string     `json:"id"`
	Name    string     `json:"name,omitempty"`
	Number  Number     `json:"number"`
	Address netip.Addr `json:"address"`
	Port    uint16     `json:"protocol_port"`
	// NetworkID and SubnetID are where the address is reached from.
	NetworkID string `json:"network_id"`
	SubnetID  string `json:"subnet_id"`
	// Weight is 0 to 256. Zero keeps open connections and takes no new ones.
	Weight       int  `json:"weight"`
	Backup       bool `json:"backup,omitempty"`
	AdminStateUp bool `json:"admin_state_up"`
	// Health is what the probing host last reported, StatusOnline or StatusError, or empty.
	Health Status `json:"health,omitempty"`
	// The monitor's address and port are zero when they are the member's own.
	MonitorAddress netip.Addr `json:"monitor_address,omitzero"`
	MonitorPort    uint16     `json:"monitor_port,omitempty"`
	// Owners are the other projects that its addresses may lead to, by the choice of an admin or of their network's owner.
	Owners []string `json:"owners,omitempty"`
}

// HealthMonitor says how a pool's members are probed.
type HealthMonitor struct {
	ID string `json:"id"`
	// Type is PING, TCP, HTTP, HTTPS, TLS-HELLO or UDP-CONNECT.
	Type           string `json:"type"`
	DelaySeconds   int    `json:"delay"`
	TimeoutSeconds int    `json:"timeout"`
	// MaxRetries successes in a row bring a member back; MaxRetriesDown failures take it out.
	MaxRetries     int    `json:"max_retries"`
	MaxRetriesDown int    `json:"max_retries_down"`
	HTTPMethod     string `json:"http_method,omitempty"`
	HTTPVersion    string `json:"http_version,omitempty"`
	URLPath        string `json:"url_path,omitempty"`
	ExpectedCodes  string `json:"expected_codes,omitempty"`
	DomainName     string `json:"domain_name,omitempty"`
}

// ListenerStats is one host's share of a listener's traffic.
type ListenerStats struct {
	ListenerID        string `json:"listener_id"`
	BytesIn           uint64 `json:"bytes_in"`
	BytesOut          uint64 `json:"bytes_out"`
	ActiveConnections uint64 `json:"active_connections"`
	TotalConnections  uint64 `json:"total_connections"`
	RequestErrors     uint64 `json:"request_errors"`
}
