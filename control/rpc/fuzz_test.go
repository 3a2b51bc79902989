package rpc

import (
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"neutrino/control/model"
)

func FuzzCallSubject(f *testing.F) {
	for _, seed := range []string{"q-plugin.h1.verb", "q-plugin.rack%2E1.verb", "q-plugin.%681.verb", "q-plugin.%.verb", "a.*.>", ".."} {
		f.Add(callPrefix + seed)
	}
	f.Fuzz(func(t *testing.T, subject string) {
		host, _, ok := parseCallSubject(subject)
		if ok && (!strings.Contains(subject, "."+EncodeToken(host)+".") || !server.IsValidLiteralSubject(InboxOfHost(host))) {
			t.Errorf("%q passed for a call of host %q", subject, host)
		}
	})
}

func FuzzJoinToken(f *testing.F) {
	f.Add(JoinToken{strings.Repeat("a", 64), "proof.more"}.String() + "\r\n")
	f.Add(joinTokenPrefix + "..")
	f.Fuzz(func(t *testing.T, text string) {
		if token, err := ParseJoinToken(text); err == nil && token.String() != strings.TrimSpace(text) {
			t.Errorf("%q was read as %q", text, token)
		}
	})
}

// FuzzReply gives an agent's decoder any bytes. What it accepts, it must read the same from a server of its own release.
func FuzzReply(f *testing.F) {
	for _, reply := range []string{
		`null`, `{"ports":[null,7]}`, `[{"id":"n","subnets":[{"cidr":"10.0.0.0/24","gateway_ip":"10.0.0.1"}]}]`,
		`{"ports":[{"port_id":"p","mac_address":"fa:16:3e:00:00:01","fixed_ips":[{"ip_address":"fd00::1"}]}],"next":"p"}`,
		`[{"id":"g","rules":[{"direction":"ingress","ports":{"min":1,"max":2},"remote_ip_prefix":"::/0"}]}]`,
		`{"widgets":[{"number":1e400,"address":{}}]}`, `{"tunnels":[{"host":"h1","ip_address":"192.0.2.1"}]}`,
	} {
		f.Add([]byte(`{"resource_version":"1.0","reply":` + reply + `}`))
	}
	f.Add([]byte(`{"resource_version":"9.9","reply":[]}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		checkReply[PortPage](t, ownCatalog, body)
		checkReply[TunnelsReply](t, ownCatalog, body)
		checkReply[[]model.Network](t, ownCatalog, body)
		checkReply[[]model.SecurityGroup](t, ownCatalog, body)
		checkReply[[]model.Router](t, ownCatalog, body)
		checkReply[[]model.LoadBalancer](t, ownCatalog, body)
		checkReply[ChangesReply](t, ownCatalog, body)
		checkReply[page[widget3]](t, release3, body)
	})
}

func checkReply[Reply any](t *testing.T, catalog model.Catalog, body []byte) {
	holds := cargoOf[Reply]()
	again := func(body []byte) ([]byte, error) {
		reply, err := decodeReply[Reply](catalog, holds, body)
		if err != nil {
			return nil, err
		}
		return encodeReply(catalog, holds, catalog[holds.resource].Newest(), reply)
	}
	if first, err := again(body); err == nil {
		if second, err := again(first); err != nil || string(second) != string(first) {
			t.Errorf("%s was read as %s, and that as %s: %v", body, first, second, err)
		}
	}
}
