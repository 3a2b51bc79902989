//go:build root

package lab_test

import (
	"net/http"
	"testing"

	"github.com/gophercloud/gophercloud/v2"

	"neutrino/test/lab"
)

func TestACloudHasOnlyAMembersRights(t *testing.T) {
	l := lab.New(t, lab.Options{Hosts: 1, Bare: true})
	lab.Must(t, l.Start(t.Context(), "server"))
	cloud := l.Cloud(t)
	provider := lab.Fields{"provider:network_type": "flat", "provider:physical_network": "rack"}
	if err := cloud.Request(t.Context(), http.MethodPost, "networks", lab.Fields{"network": provider}, nil); !gophercloud.ResponseCodeIs(err, http.StatusForbidden) {
		t.Errorf("a member's provider network gave %v", err)
	}
	path := "networks/" + cloud.AsAdmin().NetworkWith(provider).ID
	if owner := cloud.Get(path)["project_id"]; owner != cloud.ProjectID {
		t.Errorf("what the admin made for project %s belongs to %v", cloud.ProjectID, owner)
	}
	if err := l.Project(t, "other").Request(t.Context(), http.MethodGet, path, nil, nil); !gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
		t.Errorf("another project's read gave %v", err)
	}
	if user := cloud.OpenStack("token issue -f value -c project_id"); user != cloud.ProjectID {
		t.Errorf("the stock client acts in project %s, not %s", user, cloud.ProjectID)
	}
}
