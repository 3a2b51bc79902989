package haproxy

import (
	"cmp"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"neutrino/control/model"
)

// specWith has every kind of place that a tenant's text can reach.
func specWith(key, value, pattern, url string) Spec {
	var policies []model.L7Policy
	for _, kind := range []string{"HOST_NAME", "PATH", "FILE_TYPE", "HEADER", "COOKIE", "SSL_DN_FIELD"} {
		policy := model.L7Policy{PoolID: "pool"}
		for _, compare := range []string{"EQUAL_TO", "STARTS_WITH", "ENDS_WITH", "CONTAINS"} {
			policy.Rules = append(policy.Rules, model.L7Rule{Type: kind, Compare: compare, Key: key, Value: value, Invert: compare == "CONTAINS"})
		}
		policy.Rules = append(policy.Rules, model.L7Rule{Type: kind, Compare: "REGEX", Key: key, Value: pattern})
		policies = append(policies, policy, model.L7Policy{Reject: true, Rules: policy.Rules})
	}
	ssl := []model.L7Rule{{Type: "SSL_CONN_HAS_CERT"}, {Type: "SSL_VERIFY_RESULT", Value: "10"}}
	policies = append(policies, model.L7Policy{Reject: true, Rules: ssl},
		model.L7Policy{RedirectURL: url, RedirectCode: 301, Rules: ssl}, model.L7Policy{RedirectPrefix: "http://a/" + url, RedirectCode: 308, Rules: ssl})
	link := func(id, address string) Link {
		return Link{Port: &model.Port{ID: strings.Repeat(id, 12), FixedIPs: model.FixedIPs{{SubnetID: id, Address: netip.MustParseAddr(address)}}}}
	}
	members := []model.Member{
		{ID: "one", Number: 1, Address: netip.MustParseAddr("10.0.0.1"), Port: 80, SubnetID: "4", Weight: 256, AdminStateUp: true},
		{ID: "two", Number: 2, Address: netip.MustParseAddr("fd00::1"), Port: 80, SubnetID: "6", Backup: true, AdminStateUp: true},
	}
	balancer := &model.LoadBalancer{AdminStateUp: true, VIP: netip.MustParseAddr("fd00:1::9")}
	add := func(id string, algorithm model.Algorithm, persistence *model.Persistence, backend model.Backend, frontend model.Frontend) {
		number := model.Number(10 + len(balancer.Pools))
		balancer.Pools = append(balancer.Pools, model.Pool{
			ID: id, Number: number, Algorithm: algorithm, AdminStateUp: true, Persistence: persistence, Members: members, Backend: &backend,
		})
		balancer.Listeners = append(balancer.Listeners, model.Listener{Number: number, Port: uint16(number), AdminStateUp: true, PoolID: id, Frontend: &frontend})
	}
	add("pool", model.RoundRobin, &model.Persistence{Cookie: model.AppCookie, CookieName: key}, model.Backend{ProxyProtocol: 1},
		model.Frontend{HTTP: true, Policies: policies, InsertHeaders: model.InsertableHeaders, ClientData: 31536000000})
	add("cookie", model.LeastConnections, &model.Persistence{Cookie: model.HTTPCookie}, model.Backend{ProxyProtocol: 2}, model.Frontend{TCPInspect: 5})
	add("source", model.SourceIP, &model.Persistence{TimeoutSeconds: 1 << 30, PrefixBits: 64}, model.Backend{}, model.Frontend{MemberData: 1})
	add("ports", model.SourceIPPort, nil, model.Backend{TLS: &model.TLS{Versions: []string{"TLSv1", "TLSv1.3"}, ALPN: []string{"h2"}}}, model.Frontend{HTTP: true})
	return Spec{
		Balancer: balancer, Entry: link("e", "10.9.9.9"), Arms: map[string]Link{"4": link("4", "10.0.0.9"), "6": link("6", "fd00::9")},
		Peers: map[string]netip.Addr{"other": netip.MustParseAddr("fd00::8")}, PeerSubnetID: "6",
	}
}

// shape counts the words of each line.
func shape(text string) (counts []int) {
	for line := range strings.Lines(text) {
		counts = append(counts, len(strings.Fields(line)))
	}
	return counts
}

func checkWithHAProxy(t *testing.T, text string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), configName)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{})
	if err = cmp.Or(err, os.WriteFile(file, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	// Debian puts it where only root's PATH looks.
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin")
	command := exec.CommandContext(t.Context(), "haproxy", "-c", "-f", file)
	command.ExtraFiles = []*os.File{socket}
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s\n%s", err, output, text)
	}
}

func FuzzTenantsTextStaysText(f *testing.F) {
	for _, text := range []string{
		"plain", "a b\tc", "a\nlisten evil\r\n", `"quoted" 'too'`, `back\slash\`, "#comment", "$HOME${PATH}", "%[src]%ci%", "-i", "--", "}", "{ a }",
		"a,b)(c", "if", "||", "!a", "é\xff", "a\x00b", ".", "/", "",
	} {
		f.Add(text, text, text, text)
	}
	for _, pattern := range []string{`^*`, `(?i)ǅ[^\x00-\x{10ffff}]\p{Greek}\x{1000}`, `(?P<1a>x)[\d\-z]{2,}\b?`, `[^/]{900}`, `(a{900}){900}`, `(?=a)`, strings.Repeat("(", 60) + "a" + strings.Repeat(")*", 60)} {
		f.Add("!#$%&'*+.^_`|~-", "v", pattern, "u")
	}
	plain := shape(render(specWith("k", "v", "p", "u"), 1, nil).text.String())
	f.Fuzz(func(t *testing.T, key, value, pattern, url string) {
		// Each is tried alone too, so that one which is refused does not hide the others.
		accepted := []string{"k", "v", "p", "u"}
		for i, text := range []string{key, value, pattern, url} {
			tried := slices.Clone(accepted)
			if tried[i] = text; len(text) <= 255 && render(specWith(tried[0], tried[1], tried[2], tried[3]), 1, nil).err == nil {
				accepted = tried
			}
		}
		text := render(specWith(accepted[0], accepted[1], accepted[2], accepted[3]), 1, nil).text.String()
		if !slices.Equal(shape(text), plain) {
			t.Fatalf("%q changes the lines or words of the configuration:\n%s", accepted, text)
		}
		checkWithHAProxy(t, text)
	})
}

func TestOnlyHealthLeavesTheConfigurationAsItIs(t *testing.T) {
	spec := specWith("k", "v", "p", "u")
	well := render(spec, 1, nil)
	spec.Down = map[string]bool{"one": true}
	if render(spec, 1, nil).text.String() != well.text.String() {
		t.Error("a failing member would take a new process")
	}
	checkWithHAProxy(t, render(spec, 1, spec.Down).text.String())
	spec.Astray = map[string]bool{"one": true}
	if text := render(spec, 1, nil).text.String(); strings.Contains(text, "10.0.0.1:") {
		t.Errorf("a member at another project's address is kept:\n%s", text)
	}
	delete(spec.Arms, "6")
	if err := render(spec, 1, nil).err; err == nil || !strings.Contains(err.Error(), "no port on subnet 6") {
		t.Errorf("without a port for a member, the error is %v", err)
	}
}
