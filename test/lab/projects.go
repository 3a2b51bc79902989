package lab

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/projects"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/roles"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/users"
)

const (
	adminProject = "admin"
	// defaultProject is the one that Lab.Cloud acts in.
	defaultProject = "demo"
)

// logins holds a client for each project, since every login costs the server a password hash.
type logins struct {
	sync.Mutex
	byProject map[string]*Client
}

// client returns the admin's client, or that of a project's member. The first call creates
// the project, lifts its quotas, and adds a user of the same name who has the role member there.
func (l *Lab) client(ctx context.Context, project string) (*Client, error) {
	l.logins.Lock()
	defer l.logins.Unlock()
	if l.logins.byProject == nil {
		admin, err := l.Server().AdminClient(ctx)
		if err != nil {
			return nil, err
		}
		l.logins.byProject = map[string]*Client{adminProject: admin}
	}
	if client := l.logins.byProject[project]; client != nil {
		return client, nil
	}
	member, err := addMember(ctx, l.logins.byProject[adminProject], project)
	if err != nil {
		return nil, fmt.Errorf("create project %q and its member: %w", project, err)
	}
	l.logins.byProject[project], err = l.Server().login(ctx, member)
	return l.logins.byProject[project], err
}

func addMember(ctx context.Context, admin *Client, name string) (credentials, error) {
	member := admin.credentials
	member.Auth = maps.Clone(member.Auth)
	maps.Copy(member.Auth, map[string]string{"username": name, "project_name": name, "password": "password of " + name})
	project, err := projects.Create(ctx, admin.keystone, projects.CreateOpts{Name: name}).Extract()
	if err != nil {
		return member, err
	}
	if err := admin.LiftQuotas(ctx, project.ID); err != nil {
		return member, err
	}
	user, err := users.Create(ctx, admin.keystone, users.CreateOpts{Name: name, Password: member.Auth["password"]}).Extract()
	if err != nil {
		return member, err
	}
	return member, roles.Assign(ctx, admin.keystone, "member", roles.AssignOpts{UserID: user.ID, ProjectID: project.ID}).ExtractErr()
}

// LiftQuotas has an admin's client make a project unlimited.
func (c *Client) LiftQuotas(ctx context.Context, projectID string) error {
	for service, url := range map[*gophercloud.ServiceClient]string{
		c.Neutron: c.Neutron.ServiceURL("quotas", projectID), c.Octavia: c.Octavia.ServiceURL("lbaas", "quotas", projectID),
	} {
		var body struct {
			Quota map[string]int `json:"quota"`
		}
		if _, err := service.Get(ctx, url, &body, nil); err != nil { //nolint:bodyclose // gophercloud closes it
			return err
		}
		for resource := range body.Quota {
			body.Quota[resource] = -1
		}
		if _, err := service.Put(ctx, url, body, nil, &gophercloud.RequestOpts{OkCodes: []int{http.StatusOK, http.StatusAccepted}}); err != nil { //nolint:bodyclose // as above
			return err
		}
	}
	return nil
}

// AdminClient logs in as the admin at this one of the lab's servers.
func (n *Node) AdminClient(ctx context.Context) (*Client, error) {
	admin, err := n.lab.credentials()
	if err != nil {
		return nil, err
	}
	return n.login(ctx, admin)
}

// login returns a client that connects from inside the node.
func (n *Node) login(ctx context.Context, user credentials) (*Client, error) {
	provider, err := openstack.NewClient("http://" + apiAddress + "/identity/v3")
	if err != nil {
		return nil, err
	}
	provider.HTTPClient = http.Client{Transport: &http.Transport{DialContext: n.Dial}, Timeout: 3 * Patience()}
	err = openstack.Authenticate(ctx, provider, gophercloud.AuthOptions{
		Username:    user.Auth["username"],
		Password:    user.Auth["password"],
		TenantName:  user.Auth["project_name"],
		DomainID:    "default",
		AllowReauth: true,
	})
	if err != nil {
		return nil, fmt.Errorf("log in to the lab's server as %s: %w", user.Auth["username"], err)
	}
	project, err := provider.GetAuthResult().(tokens.CreateResult).ExtractProject()
	if err != nil {
		return nil, err
	}
	neutron, neutronErr := openstack.NewNetworkV2(provider, gophercloud.EndpointOpts{})
	octavia, octaviaErr := openstack.NewLoadBalancerV2(provider, gophercloud.EndpointOpts{})
	keystone, keystoneErr := openstack.NewIdentityV3(provider, gophercloud.EndpointOpts{})
	client := &Client{Neutron: neutron, Octavia: octavia, ProjectID: project.ID, keystone: keystone, credentials: user}
	return client, errors.Join(neutronErr, octaviaErr, keystoneErr)
}
