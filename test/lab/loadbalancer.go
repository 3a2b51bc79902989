package lab

import (
	"encoding/base64"
	"net/http"
	"net/netip"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
)

// LoadBalancer is a load balancer. Its methods wait until it is ACTIVE again.
type LoadBalancer struct {
	ID     string     `json:"id"`
	VIP    netip.Addr `json:"vip_address"`
	PortID string     `json:"vip_port_id"`
	cloud  *Cloud
}

// LoadBalancer creates a load balancer with its VIP on a subnet.
func (c *Cloud) LoadBalancer(name, subnetID string, extra ...Fields) *LoadBalancer {
	c.t.Helper()
	lb, fields := &LoadBalancer{cloud: c}, Fields{"name": name, "vip_subnet_id": subnetID}.with(extra...)
	if fields["provider"] == "haproxy" {
		c.lab.ExpectDrops(c.t, PluggingDrops...) // The proxies' ports speak as they are plugged.
	}
	c.create("lbaas/loadbalancers", fields, lb)
	lb.AwaitActive()
	return lb
}

// Path is the load balancer's own, for Cloud's methods.
func (lb *LoadBalancer) Path() string { return "lbaas/loadbalancers/" + lb.ID }

// AwaitActive waits until the last change to the load balancer is in place.
func (lb *LoadBalancer) AwaitActive() {
	lb.cloud.t.Helper()
	lb.cloud.Await(lb.Path(), "provisioning_status", "ACTIVE")
}

// Create adds a listener, pool, member or monitor, and returns its id.
func (lb *LoadBalancer) Create(collection string, fields Fields) string {
	lb.cloud.t.Helper()
	id := lb.cloud.Create(collection, fields).ID()
	lb.AwaitActive()
	return id
}

// Update changes the load balancer or one of its parts.
func (lb *LoadBalancer) Update(objectPath string, fields Fields) {
	lb.cloud.t.Helper()
	lb.cloud.Update(objectPath, fields)
	lb.AwaitActive()
}

// Delete removes one of the load balancer's parts.
func (lb *LoadBalancer) Delete(objectPath string) {
	lb.cloud.t.Helper()
	lb.cloud.Delete(objectPath)
	lb.AwaitActive()
}

// Pool is a listener and its default pool.
type Pool struct {
	ID, ListenerID string
	lb             *LoadBalancer
}

// Listen adds a listener, such as "TCP" on 80, with an empty pool. The extra attributes
// are the pool's.
func (lb *LoadBalancer) Listen(protocol string, port uint16, algorithm string, extra ...Fields) *Pool {
	lb.cloud.t.Helper()
	listener := lb.Create("lbaas/listeners", Fields{"loadbalancer_id": lb.ID, "protocol": protocol, "protocol_port": port})
	pool := lb.Create("lbaas/pools", Fields{"listener_id": listener, "protocol": protocol, "lb_algorithm": algorithm}.with(extra...))
	return &Pool{ID: pool, ListenerID: listener, lb: lb}
}

// Path is the pool's own, for Cloud's methods.
func (p *Pool) Path() string { return "lbaas/pools/" + p.ID }

// MemberPath is the path of one of the pool's members.
func (p *Pool) MemberPath(id string) string { return p.Path() + "/members/" + id }

// Member describes a workload's address, in the VIP's family, as a member.
func (p *Pool) Member(workload *Workload, port uint16) Fields {
	fixed := workload.first(p.lb.VIP.BitLen())
	return Fields{"name": workload.Name, "address": fixed.Address, "subnet_id": fixed.SubnetID, "protocol_port": port}
}

// Add makes a workload a member, and returns the member's id.
func (p *Pool) Add(workload *Workload, port uint16, extra ...Fields) string {
	p.lb.cloud.t.Helper()
	return p.lb.Create(p.Path()+"/members", p.Member(workload, port).with(extra...))
}

// Replace makes these the pool's only members, in one request.
func (p *Pool) Replace(members ...Fields) {
	p.lb.cloud.t.Helper()
	p.lb.cloud.Put(p.Path()+"/members", Fields{"members": append([]Fields{}, members...)})
	p.lb.AwaitActive()
}

// Monitor gives the pool the quickest health monitor of a type, and returns its id.
func (p *Pool) Monitor(kind string, extra ...Fields) string {
	p.lb.cloud.t.Helper()
	p.lb.cloud.lab.ExpectDrops(p.lb.cloud.t, PluggingDrops...) // The probe port speaks as it is plugged.
	fields := Fields{"pool_id": p.ID, "type": kind, "delay": 1, "timeout": 1, "max_retries": 1, "max_retries_down": 2}
	return p.lb.Create("lbaas/healthmonitors", fields.with(extra...))
}

// Secret stores bytes in the key manager, and returns their reference.
func (c *Cloud) Secret(payload []byte) string {
	c.t.Helper()
	var answer struct {
		Ref string `json:"secret_ref"`
	}
	body := Fields{
		"payload": base64.StdEncoding.EncodeToString(payload), "payload_content_type": "application/octet-stream", "payload_content_encoding": "base64",
	}
	base, _, _ := strings.Cut(c.Neutron.Endpoint, "/network")
	options := &gophercloud.RequestOpts{JSONBody: body, JSONResponse: &answer}
	_, err := c.Neutron.Request(c.t.Context(), http.MethodPost, base+"/key-manager/v1/secrets", options) //nolint:bodyclose // gophercloud closes it.
	Must(c.t, err)
	return answer.Ref
}
