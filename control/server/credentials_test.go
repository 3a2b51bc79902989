package server

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
)

func TestApplicationCredentialsInGophercloud(t *testing.T) {
	c, ctx := newCloud(t, Config{}), t.Context()
	c.tenant("alice", "alpha", "admin")
	url, alice := c.URL()+"/identity/v3", c.ids["alice"]
	byPassword := gophercloud.AuthOptions{IdentityEndpoint: url, UserID: alice, Password: "secret", TenantID: c.ids["alpha"]}
	identity := must(openstack.NewIdentityV3(must(openstack.AuthenticatedClient(ctx, byPassword)), gophercloud.EndpointOpts{}))
	end := time.Now().Add(24 * time.Hour).UTC().Truncate(time.Second)
	made := must(applicationcredentials.Create(ctx, identity, alice, applicationcredentials.CreateOpts{
		Name: "cni", Roles: []applicationcredentials.Role{{Name: "member"}}, ExpiresAt: &end,
	}).Extract())
	shown := must(applicationcredentials.Get(ctx, identity, alice, made.ID).Extract())
	c.equal("shown", []any{shown.ProjectID, shown.Roles[0].Name, shown.ExpiresAt.Equal(end), shown.Secret == ""}, "[$alpha member true true]")
	pages := must(applicationcredentials.List(identity, alice, applicationcredentials.ListOpts{Name: "cni"}).AllPages(ctx))
	c.equal("listed", len(must(applicationcredentials.ExtractApplicationCredentials(pages))), "1")

	var client *gophercloud.ServiceClient
	for _, login := range []gophercloud.AuthOptions{
		{ApplicationCredentialID: made.ID}, {ApplicationCredentialName: "cni", Username: "alice", DomainID: "default"},
	} {
		login.IdentityEndpoint, login.ApplicationCredentialSecret = url, made.Secret
		client = must(openstack.NewNetworkV2(must(openstack.AuthenticatedClient(ctx, login)), gophercloud.EndpointOpts{}))
		c.equal("a network's project", must(networks.Create(ctx, client, networks.CreateOpts{}).Extract()).ProjectID, "$alpha")
	}
	c.expectAs(client.Token(), 403, "POST networks", `{'network':{'shared':true}}`)
	c.check(applicationcredentials.Delete(ctx, identity, alice, made.ID).ExtractErr())
	c.expectAs(client.Token(), 401, "GET networks", "")
}

func TestApplicationCredentialsInTheOpenStackCLI(t *testing.T) {
	t.Parallel()
	c := newCloud(t, Config{})
	var made struct{ ID, Secret string }
	c.check(json.Unmarshal([]byte(c.openstack("application credential create cni --role member --expiration 2999-01-31T12:00:00 -f json")), &made))
	c.equal("list", c.openstack("application credential list -f value -c Name"), "cni")
	c.equal("show", strings.Fields(c.openstack("application credential show cni -f value -c expires_at -c roles")), "[2999-01-31T12:00:00.000000 member]")
	c.equal("a network made with it", c.openstack("network create blue -f value -c name", "OS_AUTH_TYPE=v3applicationcredential",
		"OS_AUTH_URL="+c.URL()+"/identity/v3", "OS_APPLICATION_CREDENTIAL_ID="+made.ID, "OS_APPLICATION_CREDENTIAL_SECRET="+made.Secret), "blue")
	c.openstack("application credential delete cni")
	c.expectAs("", 401, "POST v3/auth/tokens",
		`{'auth':{'identity':{'methods':['application_credential'],'application_credential':{'id':'`+made.ID+`','secret':'`+made.Secret+`'}}}}`)
}
