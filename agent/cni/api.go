package cni

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/pagination"

	"neutrino/agent/plug"
)

// api is the server's networking API, as the credential's project sees it.
type api = gophercloud.ServiceClient

func (c *call) logIn(ctx context.Context) error {
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	login, err := readCredential(c.config.Credential)
	if err != nil {
		return err
	}
	provider, err := openstack.NewClient(login.Auth.URL)
	if err != nil {
		return badConfig("auth_url in %s: %w", c.config.Credential, err)
	}
	provider.HTTPClient.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: login.roots, MinVersion: tls.VersionTLS12}}
	// gophercloud looks for the API's version without a context.
	provider.HTTPClient.Timeout = c.config.timeout()
	options := &gophercloud.AuthOptions{ApplicationCredentialID: login.Auth.ID, ApplicationCredentialSecret: login.Auth.Secret}
	if err := openstack.AuthenticateV3(ctx, provider, options, gophercloud.EndpointOpts{}); err != nil {
		return explain(err, "log in with %s", c.config.Credential)
	}
	roles, rolesErr := provider.GetAuthResult().(tokens.CreateResult).ExtractRoles()
	if slices.ContainsFunc(roles, func(role tokens.Role) bool { return role.Name == "admin" }) {
		return badConfig("the credential %s has the role admin, which no host should hold: create one with --role member", c.config.Credential)
	}
	client, err := openstack.NewNetworkV2(provider, gophercloud.EndpointOpts{Region: login.Region, Availability: gophercloud.Availability(login.Interface)})
	if err = errors.Join(rolesErr, err); err != nil {
		return explain(err, "find the networking API for the region_name and interface of %s", c.config.Credential)
	}
	c.api = client
	return nil
}

func list[T any](ctx context.Context, pager pagination.Pager, extract func(pagination.Page) ([]T, error)) (all []T, err error) {
	err = pager.EachPage(ctx, func(_ context.Context, page pagination.Page) (bool, error) {
		some, err := extract(page)
		all = append(all, some...)
		return true, err
	})
	return all, err
}

// findOne looks an object up as the openstack client does: by id, or else by a name that no other has.
func findOne[T any](ctx context.Context, kind, text string, pager func(id, name string) pagination.Pager, extract func(pagination.Page) ([]T, error)) (one T, err error) {
	var found []T
	if plug.IsPortID(text) {
		found, err = list(ctx, pager(text, ""), extract)
	}
	if len(found) == 0 && err == nil {
		found, err = list(ctx, pager("", text), extract)
	}
	switch {
	case err != nil:
		return one, explain(err, "find %s %q", kind, text)
	case len(found) == 0:
		return one, badConfig("the credential's project has no %[1]s %[2]q: see `openstack %[1]s list`", kind, text)
	case len(found) > 1:
		return one, badConfig("%d %ss are named %q: give the id of one", len(found), kind, text)
	}
	return found[0], nil
}

func (c *call) findNetwork(ctx context.Context, text string) (networks.Network, error) {
	return findOne(ctx, "network", text, func(id, name string) pagination.Pager {
		return networks.List(c.api, networks.ListOpts{ID: id, Name: name})
	}, networks.ExtractNetworks)
}

func (c *call) findGroup(ctx context.Context, text string) (groups.SecGroup, error) {
	return findOne(ctx, "security group", text, func(id, name string) pagination.Pager {
		return groups.List(c.api, groups.ListOpts{ID: id, Name: name})
	}, groups.ExtractGroups)
}

func (c *call) findPort(ctx context.Context, text string) (ports.Port, error) {
	return findOne(ctx, "port", text, func(id, name string) pagination.Pager {
		return ports.List(c.api, ports.ListOpts{ID: id, Name: name})
	}, ports.ExtractPorts)
}

func (c *call) findFloatingIP(ctx context.Context, address string) (floatingips.FloatingIP, error) {
	return findOne(ctx, "floating ip", address, func(string, string) pagination.Pager {
		return floatingips.List(c.api, floatingips.ListOpts{FloatingIP: address})
	}, floatingips.ExtractFloatingIPs)
}

func (c *call) floatingIPs(ctx context.Context, filter floatingips.ListOpts) ([]floatingips.FloatingIP, error) {
	found, err := list(ctx, floatingips.List(c.api, filter), floatingips.ExtractFloatingIPs)
	return found, explain(err, "list floating IPs")
}

// named is the objects that the configuration names.
type named struct {
	networkID, floatingNetworkID string
	// groupIDs is nil if none are asked for.
	groupIDs *[]string
}

func (c *call) findNamed(ctx context.Context) (n named, err error) {
	network, err := c.findNetwork(ctx, c.config.Network)
	if n.networkID = network.ID; err != nil {
		return n, err
	}
	if c.config.FloatingNetwork != "" {
		network, err = c.findNetwork(ctx, c.config.FloatingNetwork)
		if n.floatingNetworkID = network.ID; err != nil {
			return n, err
		}
	}
	if c.config.SecurityGroups == nil {
		return n, nil
	}
	ids := []string{}
	for _, name := range c.config.SecurityGroups {
		group, err := c.findGroup(ctx, name)
		if err != nil {
			return n, err
		}
		ids = append(ids, group.ID)
	}
	slices.Sort(ids)
	n.groupIDs = new(slices.Compact(ids))
	return n, nil
}
