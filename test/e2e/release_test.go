//go:build root

package e2e

import (
	"net/http"
	"strings"
	"testing"

	"neutrino/test/lab"
)

func TestAReleasedAddressWaitsForAHostThatHasLostTheServer(t *testing.T) {
	t.Parallel()
	l := newLab(t, lab.Options{Hosts: 2})
	workloadOf := func(project, host string) (*lab.Cloud, *lab.Workload) {
		cloud := l.Project(t, project)
		network := cloud.Network(project, "10.0.0.0/24")
		cloud.Router(project, network)
		workload := cloud.Workload(project, host, network, lab.Groups(cloud.OpenGroup()))
		workload.Serve(t, memberPort)
		return cloud, workload
	}
	oldCloud, old := workloadOf("old", "h2")
	nextCloud, next := workloadOf("next", "h1")
	floating := oldCloud.FloatingIP(old.ID)
	answeredBy := func(want *lab.Workload) {
		t.Helper()
		if reply := l.Outside().MustEcho(t, lab.TCP(floating.Addr, memberPort), 10); reply.Server != want.Name {
			t.Fatalf("%s answered in place of %s", reply.Server, want.Name)
		}
	}
	admin, err := l.Server().AdminClient(t.Context())
	lab.Must(t, err)
	var taken struct {
		FloatingIP lab.Fields `json:"floatingip"`
	}
	wanted := lab.Fields{"floatingip": lab.Fields{
		"floating_network_id": nextCloud.Public().ID, "floating_ip_address": floating.Addr,
		"port_id": next.ID, "project_id": nextCloud.Get("ports/" + next.ID)["project_id"],
	}}
	take := func() error { return admin.Request(t.Context(), http.MethodPost, "floatingips", wanted, &taken) }

	lab.Must(t, l.Partition(old.Host, l.Server()))
	oldCloud.Delete("floatingips/" + floating.ID)
	lab.Eventually(t, "the address to wait for h2 alone", func() error {
		err := take()
		if err == nil {
			t.Fatal("the address was given to another project")
		} else if strings.Contains(err.Error(), "host h2 has not") {
			return nil
		}
		return err
	})
	answeredBy(old)

	lab.Must(t, l.Rejoin(old.Host, l.Server()))
	lab.Eventually(t, "the address to be free", take)
	nextCloud.Await("floatingips/"+taken.FloatingIP.ID(), "status", "ACTIVE")
	l.CatchUp(t)
	answeredBy(next)
}
