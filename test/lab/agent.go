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
	client := &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}, Timeout: 3 * Patience()}
	return request(ctx, client, method, "http://"+n.Name+path)
}

// Resync has a host's agent run a full sync, and returns when it is done.
func (n *Node) Resync(t T) {
	t.Helper()
	_, err := n.Agent(context.Background(), http.MethodPost, "/v1/resync")
	Must(t, err)
}

// Resync returns when every host has applied all that the API has accepted.
func (l *Lab) Resync(t T) {
	t.Helper()
	for _, host := range l.Hosts() {
		host.Resync(t)
	}
}
