package server

import (
	"strings"
	"testing"

	"neutrino/control/core"
)

func TestOnlyTheAdminsProjectIsUnlimited(t *testing.T) {
	c := newCloud(t, Config{Config: core.Config{DefaultQuotas: map[string]int{"port": -1}}})
	c.make("alpha", "v3/projects", `'name':'alpha'`)
	c.ids["home"] = c.expect(200, "GET v3/projects?name=admin", "").get("projects.0.id")
	c.expect(200, "GET quotas/$alpha", "", "quota.network", "100", "quota.floatingip", "50", "quota.port", "-1")
	c.expect(200, "GET quotas/$alpha/default", "", "quota.router", "20")
	c.expect(200, "GET lbaas/quotas/defaults", "", "quota.loadbalancer", "50", "quota.health_monitor", "500")
	c.expect(204, "DELETE quotas/$home", "")

	routers := func(project string) string {
		return `{'routers':[` + strings.Repeat(`{'project_id':'`+project+`'},`, 20) + `{'project_id':'` + project + `'}]}`
	}
	c.expect(201, "POST routers", routers("$home"))
	c.expect(409, "POST routers", routers("$alpha"), "NeutronError.type", "OverQuota")
	c.expect(200, "PUT quotas/$alpha", `{'quota':{'router':21}}`)
	c.expect(201, "POST routers", routers("$alpha"))
}
