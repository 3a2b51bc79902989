package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"path"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
)

// Fields are an object's attributes, as the API names them.
type Fields map[string]any

// ID returns the object's id.
func (f Fields) ID() string {
	id, _ := f["id"].(string)
	return id
}

func (f Fields) with(extras ...Fields) Fields {
	merged := maps.Clone(f)
	for _, extra := range extras {
		maps.Copy(merged, extra)
	}
	return merged
}

// Client calls a lab's API as one user, and returns errors. Cloud is the terser form.
type Client struct {
	// Neutron and Octavia suit gophercloud's own packages too.
	Neutron, Octavia *gophercloud.ServiceClient
	// ProjectID is that of the user's token.
	ProjectID   string
	keystone    *gophercloud.ServiceClient
	credentials credentials
}

// Request sends body, unless nil, to a path such as "ports/ID" or "lbaas/pools", and
// decodes the answer into result, unless nil. Test an error with gophercloud.ResponseCodeIs.
func (c *Client) Request(ctx context.Context, method, path string, body, result any) error {
	service := c.Neutron
	if strings.HasPrefix(path, "lbaas/") {
		service = c.Octavia
	}
	options := &gophercloud.RequestOpts{
		JSONBody:     body,
		JSONResponse: result,
		OkCodes:      []int{http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusNoContent},
	}
	_, err := service.Request(ctx, method, service.ServiceURL(path), options) //nolint:bodyclose // gophercloud closes it.
	return err
}

// wrapped is Request for a body and an answer that are wrapped in an object under key.
func (c *Client) wrapped(ctx context.Context, method, path, key string, body, result any) error {
	if body != nil {
		body = Fields{key: body}
	}
	var answer map[string]json.RawMessage
	if err := c.Request(ctx, method, path, body, &answer); err != nil || result == nil {
		return err
	}
	if err := json.Unmarshal(answer[key], result); err != nil {
		return fmt.Errorf("%s %s: decode %q: %w", method, path, key, err)
	}
	return nil
}

// plural returns a collection's key in a body: "security-groups?name=x" has "security_groups".
func plural(collection string) string {
	collection, _, _ = strings.Cut(collection, "?")
	return strings.ReplaceAll(path.Base(collection), "-", "_")
}

func singular(collection string) string {
	if stem, found := strings.CutSuffix(plural(collection), "ies"); found {
		return stem + "y"
	}
	return strings.TrimSuffix(plural(collection), "s")
}

func (l *Lab) createPublicNetwork(ctx context.Context) error {
	client, err := l.client(ctx, adminProject)
	if err != nil {
		return err
	}
	defer client.Neutron.HTTPClient.CloseIdleConnections()
	fields := Fields{"name": "public", "router:external": true, "provider:physical_network": "public", "provider:network_type": "flat"}
	if l.Options.Bond {
		fields = fields.with(Fields{"provider:network_type": "vlan", "provider:segmentation_id": PublicVLAN})
	}
	var network Network
	if err := client.wrapped(ctx, http.MethodPost, "networks", "network", fields, &network); err != nil {
		return err
	}
	subnets := []Fields{
		subnetFields(network.ID, PublicPrefix).with(Fields{"name": "public-v4", "gateway_ip": GatewayAddr, "enable_dhcp": false}),
		subnetFields(network.ID, PublicPrefix6).with(Fields{"name": "public-v6", "gateway_ip": GatewayAddr6, "enable_dhcp": false}),
	}
	for _, subnet := range subnets {
		if !l.Options.BGP {
			break
		} else if subnet["subnetpool_id"], err = client.createScopedPool(ctx, subnet); err != nil {
			return err
		}
	}
	return client.wrapped(ctx, http.MethodPost, "subnets", "subnets", subnets, nil)
}

// createScopedPool makes an address scope and a pool for a subnet, both of its name.
func (c *Client) createScopedPool(ctx context.Context, subnet Fields) (id string, err error) {
	var scope, pool Fields
	err = c.wrapped(ctx, http.MethodPost, "address-scopes", "address_scope", Fields{"name": subnet["name"], "ip_version": subnet["ip_version"]}, &scope)
	if err != nil {
		return "", err
	}
	fields := Fields{"name": subnet["name"], "prefixes": []any{subnet["cidr"]}, "address_scope_id": scope.ID()}
	if err := c.wrapped(ctx, http.MethodPost, "subnetpools", "subnetpool", fields, &pool); err != nil {
		return "", err
	}
	return pool.ID(), nil
}

func subnetFields(networkID string, prefix netip.Prefix) Fields {
	version := 6
	if prefix.Addr().Is4() {
		version = 4
	}
	return Fields{"network_id": networkID, "cidr": prefix, "ip_version": version}
}
