package lab

import (
	"context"
	"net"
	"net/http"
)

// Agent makes a request on the unix socket of a host's agent, and returns the body.
func (n *Node) Agent(ctx context.Context, method, path string) ([]byte, error) {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", n.Path("run", "agent.sock"))
	}
	transport := &http.Transport{DialContext: dial, DisableKeepAlives: true, DisableCompression: true}
	return request(ctx, &http.Client{Transport: transport, Timeout: 3 * Patience()}, method, "http://"+n.Name+path)
}
