package released

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"testing"

	"neutrino/control/server"
	"neutrino/test/lab"
)

// withoutMigrated leaves out of decoded JSON what the upgrade is meant to change: the groups
// of the port that was made a VIP, and so its revision.
func (u *upgraded) withoutMigrated(tree any) any {
	switch tree := tree.(type) {
	case []any:
		for _, item := range tree {
			u.withoutMigrated(item)
		}
	case map[string]any:
		migrated := tree["id"] == u.IDs["ownPort"] || tree["port_id"] == u.IDs["ownPort"]
		maps.DeleteFunc(tree, func(key string, value any) bool {
			u.withoutMigrated(value)
			return migrated && (key == "security_groups" || key == "revision_number" || key == "updated_at")
		})
	}
	return tree
}

func (a API) expect(path, attribute, want string) {
	a.T.Helper()
	if got := fmt.Sprint(a.Object(http.MethodGet, path, "")[attribute]); got != want {
		a.T.Fatalf("%s of %s is %s, want %s", attribute, path, got, want)
	}
}

// checkMigration also restores a backup of the upgraded data, which must not be upgraded again.
func (u *upgraded) checkMigration(t *testing.T, config server.Config) {
	admin := u.admin
	admin.expect(Neutron+"ports/$ownPort", "security_groups", "[]")
	admin.Create("newProject", Identity+"projects", `{"project": {"name": "new"}}`)
	defaultGroup := Listed(admin.Do(http.MethodGet, Neutron+"security-groups?name=default&project_id=$web", ""))[0].ID()
	admin.Do(http.MethodPut, Neutron+"ports/$vipPort", `{"port": {"security_groups": ["`+defaultGroup+`"]}}`)

	var backup bytes.Buffer
	lab.Must(t, server.Backup(t.Context(), config, &backup))
	config.StateDir, config.Database, config.DefaultQuotas = t.TempDir(), "", map[string]int{"subnetpool": 9}
	lab.Must(t, server.Restore(t.Context(), config, &backup, false))
	restored, err := server.Start(t.Context(), config)
	lab.Must(t, err)
	defer func() { lab.Must(t, restored.Close()) }()
	defer admin.Client.CloseIdleConnections()
	admin.URL = restored.URL()

	admin.expect(Neutron+"ports/$vipPort", "security_groups", "["+defaultGroup+"]")
	admin.expect(Neutron+"quotas/$newProject", "subnet", "200")
	for _, old := range []string{"$web", "$closed"} {
		admin.expect(Neutron+"quotas/"+old, "subnet", "-1")
		admin.expect(Neutron+"quotas/"+old, "subnetpool", "9")
		admin.expect(Octavia+"quotas/"+old, "listener", "-1")
	}
	admin.Do(http.MethodDelete, Neutron+"quotas/$web", "")
	admin.expect(Neutron+"quotas/$web", "subnet", "200")
	admin.expect(Neutron+"quotas/$web/details", "floatingip", "map[limit:50 reserved:0 used:6]") // four floating IPs and two gateways
	admin.expect(Octavia+"quotas/$web", "listener", "-1")

	admin.Do(http.MethodDelete, Octavia+"loadbalancers/$dns?cascade=true", "")
	admin.expect(Neutron+"ports/$ownPort", "security_groups", "["+defaultGroup+"]")
}
