package connsync

import (
	"maps"
	"time"
)

// Proxy is what a host says of its own proxy for a load balancer.
type Proxy struct {
	// Serves means that it wants new clients.
	Serves bool
	// Revision is the load balancer's that it has.
	Revision int64
}

// Proxies are one host's, by load balancer.
type Proxies map[string]Proxy

// TellProxies replaces this host's, which the caller must not change afterwards.
func (b *Board) TellProxies(own Proxies) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !maps.Equal(b.ownProxies, own) {
		b.ownProxies = own
		b.revision++
	}
}

// HeardProxies returns those of each host that can be heard, by its number. It changes only when TakeFindings has news.
func (b *Board) HeardProxies() map[uint16]Proxies {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := map[uint16]Proxies{}
	for host, heard := range b.heard {
		if !heard.stale {
			all[host] = heard.proxies
		}
	}
	return all
}

// hearProxies follows hear.
func (b *Board) hearProxies(host uint16, told Proxies) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if heard := b.heard[host]; heard != nil {
		heard.proxies, b.reviewAt = told, time.Time{}
	}
}
