//go:build root

package e2e

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"neutrino/test/lab"
)

func TestProxiesServeHTTP(t *testing.T) {
	t.Parallel()
	s := newWebFixture(t, lab.Options{})
	s.run(t, "requests and headers", (*webFixture).testRequests, "client_not_allowed")
	s.run(t, "policies", (*webFixture).testPolicies)
	s.run(t, "cookies", (*webFixture).testCookies)
	s.run(t, "other protocols", (*webFixture).testOtherProtocols)
	s.run(t, "TLS", (*webFixture).testTLS)
	s.run(t, "TLS to members", (*webFixture).testMemberTLS)
}

func (s *webFixture) testRequests(t *testing.T) {
	balancer, web := s.site(t, nil, s.a, s.c)
	listener := "lbaas/listeners/" + web.ListenerID
	balancer.Update(listener, lab.Fields{"insert_headers": lab.Fields{"X-Forwarded-For": "true", "X-Forwarded-Port": "true", "X-Forwarded-Proto": "true"}})
	web.Add(s.b, memberPort, lab.Fields{"address": s.b.V6(), "subnet_id": s.front.Subnets[1]})
	public := s.cloud.FloatingIP(balancer.PortID).Addr
	s.CatchUp(t)
	for client, from := range map[*lab.Node]netip.Addr{s.client.Node: s.client.V4(), s.a.Node: s.a.V4(), s.Outside(): lab.GatewayAddr} {
		to := balancer.VIP
		if from == lab.GatewayAddr {
			to = public
		}
		// Each server admits only its own subnet.
		seen := fetch(t, client, append([]string{"-H", "X-Forwarded-Proto: https"}, slices.Repeat([]string{urlOf(to, "/")}, 6)...)...)
		wantText(t, "the servers of one connection from "+client.Name, serversIn(seen), "a b c")
		header := seen[0].Header
		wantText(t, "the headers", fmt.Sprint(header["X-Forwarded-For"], header["X-Forwarded-Port"], header["X-Forwarded-Proto"]), fmt.Sprintf("[%s] [80] [http]", from))
	}

	serversOf(t, s.Outside(), urlOf(public, "/"))
	serversOf(t, s.client.Node, urlOf(balancer.VIP, "/"))
	serversOf(t, s.b.Node, urlOf(balancer.VIP, "/"))
	for _, host := range s.Hosts() {
		if host.Metrics(t).Where("loadbalancer", balancer.ID).Sum("neutrino_lb_member_connections_total") == 0 {
			t.Errorf("the proxy on %s got no client", host.Name)
		}
	}
	lab.Eventually(t, "the statistics", func() error {
		var answer struct{ Stats map[string]int }
		lab.Must(t, s.cloud.Request(t.Context(), "GET", balancer.Path()+"/stats", nil, &answer))
		return exactly(answer.Stats["total_connections"], 3+3*12)
	})

	trace := s.Node("h3").Run(t, "neutrino", "trace", "--from", "client", "--to", netip.AddrPortFrom(balancer.VIP, vipPort).String())
	_, onward, _ := strings.Cut(trace, "follow one with `")
	onward, _, _ = strings.Cut(onward, "`")
	wantWords(t, trace+s.Server().Run(t, strings.Fields(onward)...), "picks port proxy-h", "members see 10.0.0.", "delivered")

	// Neither a proxy's address nor its MAC leads round the VIP's filter.
	balancer.Update(listener, lab.Fields{"allowed_cidrs": []string{"10.0.1.0/24"}})
	s.CatchUp(t)
	s.checkProxiesAreClosed(t, balancer)
	wantText(t, "the servers of an allowed client", serversOf(t, s.client.Node, urlOf(balancer.VIP, "/")), "a b c")
	s.checkProxiesAreContained(t, balancer)

	s.cloud.Delete(balancer.Path() + "?cascade=true")
	for _, host := range s.Hosts() {
		lab.Eventually(t, "the proxy to go", func() error {
			left, _ := os.ReadDir(host.Path("run", "proxies"))
			return exactly(len(left), 0)
		})
	}
	wantText(t, "the ports left", fmt.Sprint(s.cloud.AsAdmin().List("ports?device_id="+balancer.ID)), "[]")
}

func (s *webFixture) checkProxiesAreClosed(t *testing.T, balancer *lab.LoadBalancer) {
	for _, port := range s.cloud.AsAdmin().List("ports?binding:host_id=h1&network_id=" + s.front.ID + "&device_id=" + balancer.ID) {
		if fixed := port["fixed_ips"].([]any); len(fixed) > 0 {
			address := netip.MustParseAddr(fixed[0].(map[string]any)["ip_address"].(string))
			s.Node("h1").AwaitDrop(t, "ingress_denied", func() { s.a.Blocked(t, tcpTo(address)) })
			continue
		}
		iproute(t, s.a.Node, fmt.Sprintf("neighbor replace %s lladdr %s dev eth0", balancer.VIP, port["mac_address"]))
		s.Node("h1").AwaitDrop(t, "ingress_denied", func() { s.a.Blocked(t, tcpTo(balancer.VIP)) })
		iproute(t, s.a.Node, fmt.Sprintf("neighbor delete %s dev eth0", balancer.VIP))
	}
}

func (s *webFixture) checkProxiesAreContained(t *testing.T, balancer *lab.LoadBalancer) {
	process := fmt.Sprint("/proc/", s.Node("h1").SoleProxy(t, balancer.ID))
	read := func(name string) string {
		text, err := os.ReadFile(process + name)
		lab.Must(t, err)
		return strings.Join(strings.Fields(string(text)), " ")
	}
	wantWords(t, read("/status"), "Uid: 18790", "CapPrm: 0000000000000000", "NoNewPrivs: 1")
	wantWords(t, read("/limits"), "1073741824 1073741824 bytes")
	var visible []string
	entries, err := os.ReadDir(process + "/root/etc")
	lab.Must(t, err)
	for _, entry := range entries {
		visible = append(visible, entry.Name())
	}
	wantText(t, "its /etc", strings.Join(visible, " "), "ld.so.cache")
	if os.WriteFile(process+"/root/proxy/new", nil, 0o600) == nil {
		t.Error("its folder can be written")
	}
}

func (s *webFixture) testPolicies(t *testing.T) {
	balancer, web := s.site(t, nil, s.a)
	pools := map[string]string{}
	for _, server := range []*lab.Workload{s.b, s.c} {
		pools[server.Name] = balancer.Create("lbaas/pools", lab.Fields{
			"loadbalancer_id": balancer.ID, "protocol": "HTTP", "lb_algorithm": "SOURCE_IP_PORT", "members": []lab.Fields{web.Member(server, memberPort)},
		})
	}
	rule := func(kind, compare, key, value string) lab.Fields {
		fields := lab.Fields{"type": kind, "compare_type": compare, "value": value}
		if key != "" {
			fields["key"] = key
		}
		return fields
	}
	add := func(action, attribute, target string, rules ...lab.Fields) {
		fields := lab.Fields{"listener_id": web.ListenerID, "action": action, "rules": rules}
		if attribute != "" {
			fields[attribute] = target
		}
		s.cloud.Create("lbaas/l7policies", fields)
	}
	to := func(pool string, rules ...lab.Fields) {
		add("REDIRECT_TO_POOL", "redirect_pool_id", pools[pool], rules...)
	}
	const odd = `-i "a\b" #$HOME %[src] {'}`
	to("b", rule("PATH", "STARTS_WITH", "", "/api"), rule("HEADER", "EQUAL_TO", "X-Staff", "yes"))
	add("REJECT", "", "", rule("PATH", "CONTAINS", "", "/admin"))
	add("REJECT", "", "", rule("PATH", "STARTS_WITH", "", "/private/"))
	to("c", rule("HOST_NAME", "EQUAL_TO", "", "shop.example"))
	to("b", rule("FILE_TYPE", "EQUAL_TO", "", "png"))
	to("c", rule("FILE_TYPE", "REGEX", "", "^(jpe?g|gif)$"))
	to("c", rule("PATH", "REGEX", "", `(?i)^/v\d+/[^/]+$`))
	to("b", rule("COOKIE", "ENDS_WITH", "it's#1", "beta"))
	to("c", rule("HEADER", "EQUAL_TO", "X-Odd", odd))
	add("REDIRECT_TO_URL", "redirect_url", "https://new.example/a%20b?c=%25$HOME#d", rule("PATH", "EQUAL_TO", "", "/old"))
	inverted := rule("HOST_NAME", "ENDS_WITH", "", ".example")
	inverted["invert"] = true
	add("REDIRECT_PREFIX", "redirect_prefix", "https://secure.example/", rule("PATH", "STARTS_WITH", "", "/pay"), inverted)
	balancer.AwaitActive()

	for _, test := range []struct{ path, header, want string }{
		{"/", "", "a"}, {"/api/x", "", "a"}, {"/api/x", "X-Staff: yes", "b"},
		{"/api/admin", "X-Staff: yes", "b"}, {"/api/admin", "", "403"}, {"/admin", "Host: shop.example", "403"},
		{"/%61dmin", "", "403"}, {"/%61dmin/100%", "", "403"}, {"/.//private%2Fx", "", "403"}, {"/x/%2e./private/", "", "403"}, {"/x/private/100%25..", "", "a"},
		{"/", "Host: Shop.Example:80", "c"}, {"/", "Host: shop.example.org", "a"},
		{"/x/a.png?b=c", "", "b"}, {"/apng", "", "a"}, {"/a.b.jpeg", "", "c"}, {"/a.gif/gif", "", "a"},
		{"/V12/users", "", "c"}, {"/v12/users/1", "", "a"},
		{"/", "Cookie: a=b; it's#1=in-beta", "b"}, {"/", "X-Odd: " + odd, "c"}, {"/", "X-Odd: -i", "a"},
		{"/old", "", "302 https://new.example/a%20b?c=%25$HOME#d"},
		{"/pay?now=1", "", "302 https://secure.example/pay?now=1"}, {"/pay", "Host: www.example", "a"},
	} {
		body, verdict, _ := strings.Cut(curl(t, s.client.Node, "--path-as-is", "-H", test.header, "-w", "<>%{http_code} %{redirect_url}", urlOf(balancer.VIP, test.path)), "<>")
		if verdict = strings.TrimSpace(verdict); verdict == "200" {
			verdict = strings.Split(body, `"`)[3]
		}
		wantText(t, test.path+" with "+test.header, verdict, test.want)
	}
}

func (s *webFixture) testCookies(t *testing.T) {
	balancer, web := s.site(t, lab.Fields{"session_persistence": lab.Fields{"type": "HTTP_COOKIE"}}, s.a, s.b)
	url, clients := urlOf(balancer.VIP, "/"), []*lab.Node{s.client.Node, s.a.Node, s.b.Node, s.c.Node}
	logIn := func(name string) (jar, server string) {
		jar = t.TempDir() + "/" + name
		return jar, fetch(t, s.client.Node, "--cookie-jar", jar, url+"login")[0].Server
	}
	wantText(t, "without a cookie", serversOf(t, s.client.Node, url), "a b")
	jar, server := logIn("inserted")
	wantText(t, "with the proxy's cookie", serversOf(t, s.a.Node, url, "--cookie", jar), server)

	balancer.Update(web.Path(), lab.Fields{"session_persistence": lab.Fields{"type": "APP_COOKIE", "cookie_name": "it's#1"}})
	s.CatchUp(t)
	jars := map[string]string{}
	for i := range 2 {
		jar, server := logIn(fmt.Sprint(i))
		jars[server] = jar
	}
	sticks := func(when string) {
		for server, jar := range jars {
			for _, client := range clients {
				// The proxy that saw the cookie has to tell the others.
				lab.Eventually(t, when+", the application's cookie to lead "+client.Name+" to "+server, func() error {
					if got := serversOf(t, client, url, "--cookie", jar); got != server {
						return fmt.Errorf("it leads to %s", got)
					}
					return nil
				})
			}
		}
	}
	lab.Must(t, exactly(len(jars), 2))
	sticks("at first")
	web.Add(s.c, memberPort)
	balancer.Update(web.Path(), lab.Fields{"lb_algorithm": "LEAST_CONNECTIONS"})
	balancer.Update(web.Path(), lab.Fields{"lb_algorithm": "ROUND_ROBIN"})
	sticks("after three changes")

	balancer.Update(web.Path(), lab.Fields{"session_persistence": lab.Fields{"type": "SOURCE_IP"}})
	s.CatchUp(t)
	first := serversOf(t, s.client.Node, url)
	if len(first) != 1 {
		t.Errorf("one address reached %s", first)
	}
	balancer.Update(web.Path(), lab.Fields{"lb_algorithm": "LEAST_CONNECTIONS"})
	wantText(t, "the same address after a change", serversOf(t, s.client.Node, url), first)
}

func (s *webFixture) testOtherProtocols(t *testing.T) {
	const announcedPort = 8081
	s.b.Serve(t, echoPort)
	headers := make(chan string, 100)
	listener := listenIn(t, s.a.Node, announcedPort)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			line, _ := bufio.NewReader(conn).ReadString('\n')
			select {
			case headers <- line:
			default:
			}
			conn.Close()
		}
	}()
	for _, subnet := range []string{s.front.Subnets[1], s.cloud.Public().Subnets[0]} {
		balancer, client := s.cloud.LoadBalancer(t.Name(), subnet, proxied), s.a.Node
		if balancer.VIP.Is4() {
			client = s.Outside()
		}
		for _, protocol := range []string{"TCP", "UDP"} {
			balancer.Listen(protocol, vipPort, "ROUND_ROBIN").Add(s.b, echoPort)
		}
		s.CatchUp(t)
		for _, call := range []lab.Call{lab.TCP(balancer.VIP, vipPort), lab.UDP(balancer.VIP, vipPort)} {
			if peer := client.Reach(t, call).Peer.Addr(); peer == s.a.V6() || !strings.HasPrefix(peer.String(), "10.0.0.") && peer.Is4() {
				t.Errorf("%v: the member saw %s, which is no proxy's or relay's address on its subnet", call, peer)
			}
		}
		client.MustEcho(t, tcpTo(balancer.VIP), megabyte)
		if balancer.VIP.Is6() {
			continue
		}
		balancer.Listen("SCTP", vipPort, "ROUND_ROBIN").Add(s.b, echoPort)
		balancer.Create("lbaas/listeners", lab.Fields{"loadbalancer_id": balancer.ID, "protocol": "TCP", "protocol_port": 81, "default_pool": lab.Fields{
			"protocol": "PROXY", "lb_algorithm": "SOURCE_IP",
			"members": []lab.Fields{{"address": s.a.V4(), "subnet_id": s.front.Subnets[0], "protocol_port": announcedPort}},
		}})
		s.CatchUp(t)
		s.checkSCTP(t, client, balancer.VIP)
		conn, err := client.Dial(t.Context(), "tcp", net.JoinHostPort(balancer.VIP.String(), "81"))
		lab.Must(t, err)
		from := netip.MustParseAddrPort(conn.LocalAddr().String())
		wantText(t, "the PROXY header", <-headers, fmt.Sprintf("PROXY TCP4 %s %s %d 81\r\n", from.Addr(), balancer.VIP, from.Port()))
		conn.Close()
	}
}

// checkSCTP has b answer one packet. It uses raw sockets, since the kernel may lack the protocol.
func (s *webFixture) checkSCTP(t *testing.T, client *lab.Node, vip netip.Addr) {
	const clientPort, length = 5000, 16
	checksum := func(packet []byte) uint32 {
		return crc32.Checksum(slices.Concat(packet[:8], make([]byte, 4), packet[12:]), crc32.MakeTable(crc32.Castagnoli))
	}
	sockets := map[*lab.Node]net.PacketConn{}
	for _, node := range []*lab.Node{client, s.b.Node} {
		socket, err := lab.Inside(node, func() (net.PacketConn, error) { return net.ListenPacket("ip4:132", "0.0.0.0") })
		lab.Must(t, err)
		defer socket.Close()
		lab.Must(t, socket.SetDeadline(time.Now().Add(lab.Patience())))
		sockets[node] = socket
	}
	pass := func(from, to *lab.Node, address net.Addr, source, destination uint16) (sender net.Addr, ports [2]uint16) {
		packet := make([]byte, length, 2*length+60)
		binary.BigEndian.PutUint32(packet, uint32(source)<<16|uint32(destination))
		binary.LittleEndian.PutUint32(packet[8:], checksum(packet))
		_, err := sockets[from].WriteTo(packet, address)
		lab.Must(t, err)
		_, sender, err = sockets[to].ReadFrom(packet[:cap(packet)])
		if lab.Must(t, err); binary.LittleEndian.Uint32(packet[8:]) != checksum(packet) {
			t.Errorf("%s got a wrong checksum", to.Name)
		}
		return sender, [2]uint16{binary.BigEndian.Uint16(packet), binary.BigEndian.Uint16(packet[2:])}
	}
	relay, ports := pass(client, s.b.Node, &net.IPAddr{IP: vip.AsSlice()}, clientPort, vipPort)
	wantText(t, "the member's view", fmt.Sprint(relay.String()[:7], ports[1]), fmt.Sprint("10.0.0.", echoPort))
	sender, ports := pass(s.b.Node, client, relay, ports[1], ports[0])
	wantText(t, "the client's view", fmt.Sprint(sender, ports), fmt.Sprint(vip, [2]uint16{vipPort, clientPort}))
}
