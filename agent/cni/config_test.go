package cni

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
)

func wantFailure(t *testing.T, err error, code uint, words string) {
	t.Helper()
	if err == nil || codeOf(err) != code || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v with code %d, not %q with code %d", err, codeOf(err), words, code)
	}
}

func parseRequest(keys, args string) (request, error) {
	c, err := parseConfig([]byte(`{"cniVersion": "1.1.0", "name": "blue", "type": "neutrino", "network": "blue", ` + keys + `}`))
	if err != nil {
		return request{}, err
	}
	return newRequest(c, "/run/netns/a", args)
}

func mapping(keys string) string {
	return `"runtimeConfig": {"portMappings": [{"hostPort": 80, "containerPort": 8080, ` + keys + `}]}`
}

func TestWhatCannotBeHonouredIsRefused(t *testing.T) {
	for code, cases := range map[uint]map[string]string{
		types.ErrUnsupportedField: {
			`"ipam": {"type": "host-local"}`:      `unknown key "ipam"`,
			`"capabilities": {"bandwidth": true}`: `"bandwidth"`,
			`"runtimeConfig": {"aliases": {}}`:    `"aliases"`,
		},
		types.ErrInvalidNetworkConfig: {
			`"network": ""`:                                      "names no network",
			`"securityGroups": "web"`:                            "securityGroups cannot be a JSON string",
			`"securityGroups": [""]`:                             "empty name",
			`"timeout": 30`:                                      "configuration's timeout cannot be a JSON number",
			`"timeout": "30"`:                                    "such as 30s",
			`"agentConfig": "agent.toml"`:                        "absolute",
			`"floatingIP": "public"`:                             "IPv4 address",
			`"floatingIP": "192.0.2.1", "floatingNetwork": "a"`:  "not both",
			`"publishOn": "192.0.2.1"`:                           "no effect",
			`"dns": {"nameservers": ["ns1"]}`:                    "not an IP address",
			`"runtimeConfig": {"ips": ["10.0.0"]}`:               "not an IP address",
			`"runtimeConfig": {"mac": "02:00"}`:                  "not a MAC",
			mapping(`"hostIP": "0.0.0.0"`):                       "set publishOn",
			mapping(`"hostIP": "2001:db8::1"`):                   "IPv4 address",
			mapping(`"hostIP": "192.0.2.1", "protocol": "sctp"`): "only tcp and udp",
			mapping(`"hostIP": "192.0.2.1", "hostPort": 65536`):  "1 to 65535",
		},
	} {
		for keys, words := range cases {
			_, err := parseRequest(keys, "")
			wantFailure(t, err, code, words)
		}
	}
	for args, words := range map[string]string{
		"COLOUR=red": "COLOUR", "IgnoreUnknown=1;NEUTRINO_PROT=db": "NEUTRINO_PROT", "NEUTRINO_PORT=": "is empty", "db": "KEY=VALUE",
	} {
		_, err := parseRequest(`"port": "web"`, args)
		wantFailure(t, err, types.ErrInvalidEnvironmentVariables, words)
	}
}

func TestARequestJoinsItsSources(t *testing.T) {
	r, err := parseRequest(`"port": "web", "publishOn": "192.0.2.1", "capabilities": {"portMappings": true}, "runtimeConfig": {"ips": ["10.0.0.5/24"], "portMappings": [
		{"hostIP": "0.0.0.0", "hostPort": 80, "containerPort": 81}, {"hostIP": "::", "hostPort": 80, "containerPort": 81, "protocol": "TCP"},
		{"hostIP": "192.0.2.2", "hostPort": 53, "containerPort": 53, "protocol": "udp"}]}`,
		"IgnoreUnknown=1;K8S_POD_UID=1;NEUTRINO_PORT=a=b;IP=10.0.0.5,fd00::5;MAC=02-00-00-00-00-0A;")
	const want = "a=b 02:00:00:00:00:0a [{10.0.0.5 24} {fd00::5 -1}] [{192.0.2.1 tcp 80 81} {192.0.2.2 udp 53 53}]"
	if got := fmt.Sprint(r.Port, " ", r.MAC, " ", r.Addresses, r.Published); err != nil || got != want {
		t.Errorf("got %s and %v, not %s", got, err, want)
	}
}

func TestTheManualsExampleIsValid(t *testing.T) {
	page, err := os.ReadFile("../../docs/containers.md")
	if err != nil {
		t.Fatal(err)
	}
	list, err := libcni.NetworkConfFromBytes(regexp.MustCompile(`(?ms)^\{$.*?^\}$`).Find(page))
	if err != nil {
		t.Fatal(err)
	}
	if c, err := parseConfig(list.Plugins[0].Bytes); err != nil || c.Type != "neutrino" {
		t.Errorf("got %+v and %v", c, err)
	}
}

func TestAGCNeedsAListEvenIfItIsEmpty(t *testing.T) {
	validIn := func(keys string) ([]types.GCAttachment, error) {
		c, err := parseForRemoval([]byte(`{"name": "blue"` + keys + `}`))
		if err != nil {
			t.Fatal(err)
		}
		return c.validAttachments()
	}
	_, err := validIn("")
	wantFailure(t, err, types.ErrInvalidNetworkConfig, "nothing was removed")
	for keys, count := range map[string]int{
		`, "cni.dev/valid-attachments": null`:                               0,
		`, "cni.dev/valid-attachments": []`:                                 0,
		`, "cni.dev/attachments": [{"containerID": "a", "ifname": "eth0"}]`: 1,
	} {
		if valid, err := validIn(keys); err != nil || len(valid) != count {
			t.Errorf("%s gives %v and %v", keys, valid, err)
		}
	}
}
