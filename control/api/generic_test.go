package api_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"neutrino/control/api"
	"neutrino/control/engine"
)

func TestDecoding(t *testing.T) {
	c := newCloud(t)
	c.make("net", "alice", "networks", `'mtu':'1400','admin_state_up':'False','shared':false,'tenant_id':'alpha'`,
		"mtu", "1400", "admin_state_up", "false", "project_id", "alpha", "tenant_id", "alpha", "tags", "[]",
		"vni", "<absent>", "number", "<absent>", "provider:network_type", "<absent>")
	c.make("absent", "alice", "subnets", `'network_id':'$net','ip_version':'4','cidr':'10.0.0.9/24'`, "gateway_ip", "10.0.0.1", "cidr", "10.0.0.0/24")
	c.make("null", "alice", "subnets", `'network_id':'$net','ip_version':4,'cidr':'10.0.1.0/24','gateway_ip':null`, "gateway_ip", "<nil>")
	c.make("theirs", "admin", "networks", `'project_id':'beta'`, "project_id", "beta")
	c.expect(200, "alice", "GET networks/$net.json?fields=mtu&fields=junk", "", "network", "map[mtu:1400]")
	c.expect(200, "alice", "GET networks/", "", "networks.*.id", "[$net]")

	for _, attributes := range []string{
		`'name':null`, `'name':7`, `'junk':1`, `'vni':5`, `'status':'DOWN'`, `'tags':['a']`, `'mtu':1.5`, `'admin_state_up':'maybe'`,
		`'project_id':'beta'`, `'project_id':'alpha','tenant_id':'beta'`,
	} {
		c.refused(400, "HTTPBadRequest", "alice", "POST networks", wrap("networks", attributes))
	}
	for _, body := range []string{``, `{`, `[]`, `{'network':[]}`, `{'network':{}} {}`, `{'networks':[]}`, `{'networks':[1]}`, "{'network':{'name':'\xff'}}"} {
		c.refused(400, "HTTPBadRequest", "alice", "POST networks", body)
	}
	c.refused(400, "HTTPBadRequest", "alice", "PUT subnets/$null", `{'subnet':{'cidr':'10.9.0.0/24'}}`)
	c.refused(403, "PolicyNotAuthorized", "alice", "POST networks", `{'network':{'shared':true}}`)
	c.refused(404, "HTTPNotFound", "alice", "GET trunks", "")
	c.refused(405, "HTTPMethodNotAllowed", "alice", "DELETE networks", "")
}

func TestLimitsAreNamed(t *testing.T) {
	c := newCloud(t)
	for limit, body := range map[int]string{
		api.MaxBodyBytes:     wrap("networks", strings.Repeat(" ", api.MaxBodyBytes)),
		api.MaxNesting:       wrap("networks", `'name':`+strings.Repeat("[", 50)+strings.Repeat("]", 50)),
		api.MaxBulk:          `{'networks':[{}` + strings.Repeat(",{}", api.MaxBulk) + `]}`,
		engine.MaxTextLength: wrap("networks", `'name':'`+strings.Repeat("é", engine.MaxTextLength+1)+`'`),
	} {
		if got := c.send("alice", "POST networks", body); got.status/100 != 4 || !strings.Contains(got.text, fmt.Sprint(" ", limit, " ")) {
			t.Errorf("over the limit of %d: %d %s", limit, got.status, got.text)
		}
	}
	for limit, got := range map[int]reply{
		api.MaxQueryValues:      c.send("alice", "GET networks?"+strings.Repeat("id=x&", api.MaxQueryValues), ""),
		engine.MaxFreeFormBytes: c.send("admin", "POST ports", wrap("ports", `'binding:profile':{'x':'`+strings.Repeat("x", engine.MaxFreeFormBytes)+`'}`)),
	} {
		if got.status != 400 || !strings.Contains(got.text, fmt.Sprint(" ", limit, " ")) {
			t.Errorf("over the limit of %d: %d %s", limit, got.status, got.text)
		}
	}
	c.make("net", "alice", "networks", `'name':'`+strings.Repeat("é", engine.MaxTextLength)+`','description':'`+strings.Repeat(`\"[`, 50)+`'`)
}

func TestBulkIsAllOrNothing(t *testing.T) {
	c := routed(t)
	port := `{'network_id':'$net','fixed_ips':[{'ip_address':'10.0.0.50'}]}`
	c.refused(409, "IpAddressAlreadyAllocated", "alice", "POST ports", `{'ports':[`+port+`,`+port+`]}`)
	c.expect(201, "alice", "POST ports", `{'ports':[`+port+`,{'port':{'network_id':'$net'}}]}`, "ports.*.fixed_ips.0.ip_address", "[10.0.0.50 10.0.0.2]")
}

func TestTagsAndRevisions(t *testing.T) {
	c := newCloud(t)
	c.make("net", "alice", "networks", ``, "revision_number", "1")
	c.expect(200, "alice", "PUT networks/$net/tags", `{'tags':['red','blue']}`, "tags", "[blue red]")
	c.expect(201, "alice", "PUT networks/$net/tags/a%2Fb", "")
	c.expect(204, "alice", "GET networks/$net/tags/a%2Fb", "")
	c.expect(204, "alice", "DELETE networks/$net/tags/red", "")
	c.refused(400, "HTTPBadRequest", "alice", "PUT networks/$net/tags/%ff", "")
	c.refused(404, "TagNotFound", "alice", "GET networks/$net/tags/red", "")
	c.make("sub", "alice", "subnets", `'network_id':'$net','ip_version':4,'cidr':'10.0.0.0/24'`)
	c.expect(200, "alice", "GET networks/$net", "", "network.tags", "[a/b blue]", "network.revision_number", "5", "network.subnets", "[$sub]")

	for _, step := range []struct {
		method, header string
		status         int
	}{
		{"PUT", "revision_number=4", 412}, {"DELETE", "revision_number=4", 412}, {"PUT", "revision_number=x", 400},
		{"PUT", "revision_number=5", 200}, {"PUT", `"an-etag"`, 200}, {"DELETE", "revision_number=7", 204},
	} {
		if got := c.send("alice", step.method+" networks/$net", `{'network':{'name':'x'}}`, "If-Match", step.header); got.status != step.status {
			t.Errorf("%+v: got %d %s", step, got.status, got.text)
		}
	}
}

func TestFilters(t *testing.T) {
	c := routed(t)
	c.make("group", "alice", "security-groups", ``)
	c.make("a", "alice", "ports", `'network_id':'$net','name':'a','security_groups':['$group'],'mac_address':'02:00:00:00:00:0a'`)
	c.make("b", "alice", "ports", `'network_id':'$net','name':'b','admin_state_up':false`)
	c.expect(200, "alice", "PUT ports/$a/tags", `{'tags':['x','y']}`)
	c.expect(200, "alice", "PUT ports/$b/tags", `{'tags':['x']}`)
	for query, want := range map[string]string{
		"name=a&name=b&name=a": "[a b]", "name=": "[]", "name=&name=b": "[ b]", "id=junk&id=$b": "[b]",
		"admin_state_up=False": "[b]", "tenant_id=alpha&name=a": "[a]", "security_groups=$group": "[a]",
		"mac_address=02:00:00:00:00:0A": "[a]", "fixed_ips=ip_address=10.0.0.3": "[b]", "changed_since=2001-01-01T00:00:00": "[ a b]",
		"fixed_ips=subnet_id=$sub&fixed_ips=ip_address_substr=0.2": "[a]",
		"tags=x,y": "[a]", "tags=x&tags=y": "[a]", "tags-any=x,y": "[a b]", "not-tags=x,y": "[ b]", "not-tags-any=y,z": "[ b]",
	} {
		c.expect(200, "alice", "GET ports?sort_key=name&sort_dir=asc&"+query, "", "ports.*.name", want)
	}
	c.expect(200, "alice", "GET ports?name=", "", "ports.*.id", "[$interface]")
	c.expect(200, "alice", "GET networks?router:external=False", "", "networks.*.id", "[$net]")
	c.expect(200, "alice", "GET networks?subnets=$sub", "", "networks.*.subnets", "[[$sub]]")
	for _, query := range []string{"junk=1", "binding:host_id=h1", "fixed_ips=junk", "sort_key=junk&sort_dir=asc", "sort_key=name", "limit=-1"} {
		c.refused(400, "HTTPBadRequest", "alice", "GET ports?"+query, "")
	}
	c.refused(400, "InvalidInput", "alice", "GET ports?admin_state_up=maybe", "")
	c.refused(404, "PortNotFound", "alice", "GET ports?marker=junk", "")
}

// walk follows one kind of link to its end, and returns the pages and the last reply.
func (c *cloud) walk(request, relation string) (pages [][]string, last reply) {
	for request != "" {
		last = c.expect(200, "alice", "GET "+request, "")
		pages, request = append(pages, strings.Fields(strings.Trim(last.get("networks.*.name"), "[]"))), last.link(relation)
	}
	return pages, last
}

func (r reply) link(relation string) string {
	for _, link := range []string{"networks_links.0.", "networks_links.1."} {
		if r.get(link+"rel") == relation {
			return r.get(link + "href")
		}
	}
	return ""
}

func TestPaging(t *testing.T) {
	const count = engine.MaxPage + 1
	c := newCloud(t)
	var names, bodies []string
	for i := range count {
		names, bodies = append(names, fmt.Sprintf("n%04d", i)), append(bodies, fmt.Sprintf(`{'name':'n%04d','mtu':%d}`, i, 1450-i))
	}
	for chunk := range slices.Chunk(bodies, api.MaxBulk) {
		c.expect(201, "alice", "POST networks", `{'networks':[`+strings.Join(chunk, ",")+`]}`)
	}
	c.make("hidden", "bob", "networks", `'name':'bob'`)

	pages, _ := c.walk("networks?fields=name", "next")
	if all := slices.Sorted(slices.Values(slices.Concat(pages...))); len(pages) != 2 || !slices.Equal(all, names) {
		t.Errorf("without a limit: %d networks on %d pages", len(all), len(pages))
	}
	pages, last := c.walk("networks?limit=400&sort_key=mtu&sort_dir=desc", "next")
	if len(pages) != 3 || !slices.Equal(slices.Concat(pages...), names) {
		t.Errorf("by MTU: %v", pages)
	}
	back, _ := c.walk(last.link("previous"), "previous")
	if !slices.Equal(slices.Concat(back...), slices.Concat(pages[1], pages[0])) {
		t.Errorf("backwards: %v", back)
	}
}

func TestQuotas(t *testing.T) {
	c := newCloud(t)
	c.expect(200, "admin", "PUT quotas/alpha", `{'quota':{'network':'1'}}`, "quota.network", "1", "quota.port", "-1")
	c.refused(400, "HTTPBadRequest", "admin", "PUT quotas/alpha", `{'quota':{'trunk':1}}`)
	c.refused(409, "OverQuota", "alice", "POST networks", `{'networks':[{},{}]}`)
	c.make("one", "alice", "networks", ``)
	c.refused(409, "OverQuota", "admin", "POST networks", `{'network':{'project_id':'alpha'}}`)
	c.make("theirs", "bob", "networks", ``)
	c.expect(200, "alice", "GET quotas/alpha/details.json", "", "quota.network", "map[limit:1 reserved:0 used:1]")
	c.expect(200, "admin", "GET quotas", "", "quotas.*.project_id", "[alpha]")
	c.expect(204, "admin", "DELETE quotas/alpha", "")
	c.expect(200, "admin", "GET quotas", "", "quotas", "[]")
	c.make("two", "alice", "networks", ``)
}

func TestALostDatabaseIsA503(t *testing.T) {
	c := newCloud(t)
	_ = c.core.Store.Close()
	c.expect(503, "alice", "GET networks", "", "NeutronError.type", "ServiceUnavailable")
}
