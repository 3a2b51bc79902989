package main

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/portsbinding"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"neutrino/control/server"
)

func TestFreePortsWithAnApplicationCredential(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, config := t.Context(), server.Config{StateDir: t.TempDir(), Log: slog.New(slog.DiscardHandler)}
	running, err := server.Start(ctx, config)
	check(err)
	defer running.Close()
	api, err := logInBy(ctx, config.CloudsPath())
	check(err)
	network, err := networks.Create(ctx, api, networks.CreateOpts{}).Extract()
	check(err)
	port, err := ports.Create(ctx, api, portsbinding.CreateOptsExt{CreateOptsBuilder: ports.CreateOpts{NetworkID: network.ID, Name: "web"}, HostID: "h1"}).Extract()
	check(err)
	identity, err := openstack.NewIdentityV3(api.ProviderClient, gophercloud.EndpointOpts{})
	check(err)
	admin, err := api.GetAuthResult().(tokens.CreateResult).ExtractUser()
	check(err)
	credential, err := applicationcredentials.Create(ctx, identity, admin.ID, applicationcredentials.CreateOpts{Name: "operator"}).Extract()
	check(err)
	for name, value := range map[string]string{
		"OS_CLOUD": "", "OS_AUTH_URL": running.URL() + "/identity/v3", "OS_PASSWORD": "left over", "OS_PROJECT_NAME": "left over",
		"OS_APPLICATION_CREDENTIAL_ID": credential.ID, "OS_APPLICATION_CREDENTIAL_SECRET": credential.Secret,
	} {
		t.Setenv(name, value)
	}

	var output strings.Builder
	root := newRootCommand()
	root.SetArgs([]string{"free-ports", "h1"})
	root.SetOut(&output)
	if check(root.ExecuteContext(ctx)); !strings.Contains(output.String(), port.ID+"  web   the next host to plug it\n") {
		t.Errorf("it printed %q", output.String())
	}
	if err := root.ExecuteContext(ctx); err == nil || !strings.HasPrefix(err.Error(), "Host 'h1' has neither agents nor ports") {
		t.Errorf("the second time, got %v", err)
	}
}
