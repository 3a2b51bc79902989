package main

import (
	"encoding/json"
	"net/http"
	"strings"

	"neutrino/test/released"
)

// collections are the lists to record, each with the paths to record under every one of its objects.
var collections = map[string]string{
	released.Identity + "projects":                 "",
	released.Identity + "users":                    "projects",
	released.Identity + "role_assignments":         "",
	released.Neutron + "agents":                    "",
	released.Neutron + "availability_zones":        "",
	released.Neutron + "quotas":                    "",
	released.Neutron + "subnetpools":               "",
	released.Neutron + "networks":                  "tags dhcp-agents",
	released.Neutron + "network-ip-availabilities": "",
	released.Neutron + "subnets":                   "",
	released.Neutron + "ports":                     "",
	released.Neutron + "security-groups":           "",
	released.Neutron + "security-group-rules":      "",
	released.Neutron + "routers":                   "l3-agents",
	released.Neutron + "floatingips":               "",
	released.Neutron + "fwaas/firewall_rules":      "",
	released.Neutron + "fwaas/firewall_policies":   "",
	released.Neutron + "fwaas/firewall_groups":     "",
	released.Octavia + "quotas":                    "",
	released.Octavia + "loadbalancers":             "stats status",
	released.Octavia + "listeners":                 "stats",
	released.Octavia + "pools":                     "members",
	released.Octavia + "healthmonitors":            "",
}

func (r *recorder) readAnswers() {
	r.Answers = map[string]json.RawMessage{}
	read := func(path string) json.RawMessage {
		r.Answers[path] = r.admin.Do(http.MethodGet, path, "")
		return r.Answers[path]
	}
	for collection, parts := range collections {
		objects := released.Listed(read(collection))
		if len(objects) == 0 {
			r.t.Fatalf("%s is empty: create one in createObjects", collection)
		}
		for _, object := range objects {
			for part := range strings.FieldsSeq(parts) {
				read(collection + "/" + object.ID() + "/" + part)
			}
		}
	}
	read(released.Neutron + "quotas/" + r.IDs["web"] + "/details")
}
