package main

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"neutrino/test/lab"
)

const requestCount = 9

// webTier is a web server on every host, behind one public address.
type webTier struct {
	lab     *lab.Lab
	members []*lab.Workload
	public  netip.Addr
}

func buildWebTier(t lab.T, l *lab.Lab) *webTier {
	heading("Creating a web tier through the OpenStack API")
	tier, cloud := &webTier{lab: l}, l.Cloud(t)
	report := func(kind, format string, args ...any) { fmt.Printf("%-15s %s\n", kind, fmt.Sprintf(format, args...)) }

	network := cloud.Network("web", "10.0.0.0/24")
	report("network", "web, 10.0.0.0/24, on VXLAN %d", cloud.SegmentationID(network))
	router := cloud.Router("web", network)
	report("router", "web, with its gateway at %s", router.Gateway.Addresses.V4())
	group := cloud.Group("web", lab.Allow("tcp", webPort, "0.0.0.0/0"))
	report("security group", "web, which lets in only TCP %d", webPort)

	balancer := cloud.LoadBalancer("web", network.Subnets[0])
	pool := balancer.Listen("TCP", 80, "ROUND_ROBIN", lab.Fields{"name": "web"})
	report("load balancer", "web, %s:80, round robin", balancer.VIP)
	for i, host := range l.Hosts() {
		member := cloud.Workload(fmt.Sprint("web", i+1), host.Name, network, lab.Groups(group))
		startWeb(t, member)
		pool.Add(member, webPort)
		tier.members = append(tier.members, member)
		report("member", "%s, %s:%d", memberName(member), member.V4(), webPort)
	}
	tier.public = cloud.FloatingIP(balancer.PortID).Addr
	report("floating IP", "%s, for the VIP", tier.public)
	l.CatchUp(t)
	return tier
}

func (w *webTier) url() string { return "http://" + w.public.String() + "/" }

func (w *webTier) showRoutes(t lab.T) {
	for _, step := range []struct {
		title, node string
		command     []string
	}{
		{"What the agent on h1 has written for BIRD to announce", "h1", []string{"ip", "route", "show", "table", "242"}},
		{"The fabric's router deals the flows to every host, by both uplinks", "outside", []string{"ip", "route", "show", w.public.String()}},
	} {
		heading(step.title)
		fmt.Printf("$ %s\n%s\n", strings.Join(step.command, " "), w.lab.Node(step.node).Run(t, step.command...))
	}
}

func (w *webTier) showRequests(t lab.T) {
	heading(fmt.Sprintf("Requests from %s, a client outside", lab.RemoteAddr))
	curl := []string{"curl", "-sS", "-m", "5", "--interface", lab.RemoteAddr.String(), w.url()}
	fmt.Printf("$ %s   # %d times\n", strings.Join(curl, " "), requestCount)
	answers := map[string]bool{}
	for range requestCount {
		answer := w.lab.Outside().Run(t, curl...)
		fmt.Println(answer)
		answers[answer] = true
	}
	for _, member := range w.members {
		if want := webAnswer(memberName(member), lab.RemoteAddr.String()); !answers[want] {
			t.Fatalf("no answer was %q", want)
		}
	}
	fmt.Println("\nNo proxy is in the path, so the members see the client's own address.")
}

func (w *webTier) showService(t lab.T) {
	heading("The VIP's entry in the kernel on h1")
	host := w.lab.Node("h1")
	dump := []string{"bpftool", "map", "dump", "pinned", host.MapPath("services")}
	fmt.Printf("$ %s\n%s\n", strings.Join(dump, " "), host.Run(t, dump...))
}

func (w *webTier) suggest(t lab.T) {
	dir, err := os.Getwd()
	lab.Must(t, err)
	tool := filepath.Join(filepath.Dir(w.lab.Options.Binary), "neutrino-lab")
	if relative, err := filepath.Rel(dir, tool); err == nil && strings.Contains(relative, "/") {
		tool = relative
	}
	if os.Getenv("NEUTRINO_LAB") != "" {
		tool = "NEUTRINO_LAB=" + w.lab.Name + " " + tool
	}
	heading("The lab is still up. As root, try:")
	fmt.Printf(`%[1]s exec outside -- curl %[2]s
%[1]s exec h1 -- neutrino status
%[1]s exec h1 -- neutrino trace --from outside --to %[3]s:80   # each decision on the way
%[1]s exec h1 -- neutrino drops
%[1]s kill h1/agent      # then curl again: traffic does not need the agent
%[1]s start h1/agent
%[1]s exec h1 -- ovs-vsctl show

With the packages python3-openstackclient and python3-octaviaclient:
%[1]s exec server -- openstack network agent list
%[1]s exec server -- openstack loadbalancer member set --weight 0 web web1

To remove every trace:
%[1]s down
`, tool, w.url(), w.public)
}
