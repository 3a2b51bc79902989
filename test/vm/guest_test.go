//go:build root && long

package vm

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"neutrino/test/lab"
)

func TestGuestLeasesItsAddressAndFetchesAPage(t *testing.T) {
	l := lab.New(t, lab.Options{Hosts: 2})
	l.ExpectDrops(t, "unknown_vni") // h2 can flood to h1 just before it has the network, and just after.
	cloud := l.Cloud(t)
	network := cloud.Network("net", "10.0.0.0/24")
	web, port := cloud.Workload("web", "h2", network), cloud.Port(network)

	listener, err := lab.Inside(web.Node, func() (net.Listener, error) { return net.Listen("tcp4", ":80") })
	lab.Must(t, err)
	defer listener.Close()
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:errcheck // It ends with the listener.
		fmt.Fprintln(w, "a page for", r.RemoteAddr)
	}))

	console := Guest(t, l.Node("h1"), port, fmt.Sprintf("wget -q -O - http://%s/", web.V4()))
	for _, want := range []string{
		fmt.Sprintf("lease ip=%s/24 router=10.0.0.1 mtu=%d", port.V4(), network.MTU),
		fmt.Sprintf("a page for %s:", port.V4()),
	} {
		if !strings.Contains(console, want) {
			t.Errorf("the console lacks %q:\n%s", want, console)
		}
	}
}
