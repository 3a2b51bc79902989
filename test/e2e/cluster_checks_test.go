//go:build root

package e2e

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"neutrino/loader"
	"neutrino/test/lab"
)

func checkOnlyTLS(t *testing.T, from, server, bus *lab.Node) {
	response, err := from.HTTP().Get(fmt.Sprintf("http://%s:9696/healthz", server.UnderlayAddr()))
	if err == nil {
		defer response.Body.Close()
		lab.Must(t, exactly(response.StatusCode, http.StatusBadRequest))
	} else if !errors.Is(err, unix.ECONNRESET) {
		t.Error(err)
	}
	conn, err := from.Dial(t.Context(), "tcp", netip.AddrPortFrom(bus.UnderlayAddr(), 4222).String())
	lab.Must(t, err)
	defer conn.Close()
	if greeting, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(greeting, `"tls_required":true`) {
		t.Errorf("the bus of %s greets with %q, %v", bus.Name, greeting, err)
	}
}

// storedPorts returns a network's ports by their address, which no two may share.
func storedPorts(t *testing.T, server *lab.Node, network *lab.Network) map[netip.Addr]string {
	t.Helper()
	client, err := server.AdminClient(t.Context())
	lab.Must(t, err)
	stored := map[netip.Addr]string{}
	for marker := ""; ; {
		var page struct{ Ports []lab.Port }
		lab.Must(t, client.Request(t.Context(), http.MethodGet, "ports?limit=500&network_id="+network.ID+marker, nil, &page))
		if len(page.Ports) == 0 {
			return stored
		}
		for _, port := range page.Ports {
			if other, taken := stored[port.V4()]; taken {
				t.Errorf("%s belongs to both %s and %s", port.V4(), other, port.ID)
			}
			stored[port.V4()], marker = port.ID, "&marker="+port.ID
		}
	}
}

// awaitAddresses waits, without asking for a sync, until h1's kernel knows every one of the ports and
// none of the addresses that are gone. Most are bound to h2 but not plugged, so h2 need only be following the server.
func awaitAddresses(t *testing.T, l *lab.Lab, ports map[netip.Addr]string, gone ...netip.Addr) {
	t.Helper()
	table := openPinned(t, l.Node("h1"), "addresses")
	defer table.Close()
	lab.Eventually(t, "h1 to know every port", func() error {
		var key loader.AddressKey
		var value loader.Address
		known, entries := 0, table.Iterate()
		for entries.Next(&key, &value) {
			if address := netip.AddrFrom16(key.Ip.Bytes).Unmap(); slices.Contains(gone, address) {
				return fmt.Errorf("it still has %s", address)
			} else if ports[address] != "" {
				known++
			}
		}
		return errors.Join(entries.Err(), exactly(known, len(ports)))
	})
	for _, host := range l.Hosts() {
		lab.Eventually(t, host.Name+" to follow the server", func() error {
			text, err := host.Agent(t.Context(), http.MethodGet, "/v1/status")
			var status struct{ Server struct{ Problem string } }
			if err == nil && json.Unmarshal(text, &status) == nil && status.Server.Problem == "" {
				return nil
			}
			return errors.Join(err, fmt.Errorf("its status is %s", text))
		})
	}
}
