package lab

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
)

// Cloud is the API for a test that expects its calls to succeed: an error fails the test.
// Paths are relative to /v2.0/, such as "ports/ID" or "lbaas/pools".
type Cloud struct {
	*Client
	t   T
	lab *Lab
	// defaults go into every object that is created.
	defaults Fields
}

// Cloud acts as a plain member of an ordinary project.
func (l *Lab) Cloud(t T) *Cloud {
	t.Helper()
	return l.Project(t, defaultProject)
}

// Project acts as a plain member of the named project, which the first call creates.
func (l *Lab) Project(t T, name string) *Cloud {
	t.Helper()
	client, err := l.client(t.Context(), name)
	Must(t, err)
	t.Cleanup(client.Neutron.HTTPClient.CloseIdleConnections)
	return &Cloud{Client: client, t: t, lab: l, defaults: Fields{}}
}

// Admin acts as the admin, in the admin's own project.
func (l *Lab) Admin(t T) *Cloud {
	t.Helper()
	return l.Project(t, adminProject)
}

// AsAdmin acts as the admin on this project's behalf: the project owns what it creates.
// Use it for the one call that a member may not make, such as creating a provider network.
func (c *Cloud) AsAdmin() *Cloud {
	c.t.Helper()
	admin := c.lab.Admin(c.t)
	admin.defaults = Fields{"project_id": c.ProjectID}.with(c.defaults)
	return admin
}

// In returns the same login for a subtest.
func (c *Cloud) In(t T) *Cloud {
	other := *c
	other.t = t
	return &other
}

// OpenStack runs the stock client as this user, and returns what it prints. It splits the command at spaces.
func (c *Cloud) OpenStack(command string) string {
	c.t.Helper()
	return c.lab.Server().run(c.t, c.credentials.environment(), append([]string{"openstack"}, strings.Fields(command)...))
}

// call ignores the test's context, which has ended by the time that cleanups run.
func (c *Cloud) call(method, path, key string, body, result any) {
	c.t.Helper()
	Must(c.t, c.wrapped(context.Background(), method, path, key, body, result))
}

func (c *Cloud) create(collection string, fields Fields, result any) {
	c.t.Helper()
	c.call(http.MethodPost, collection, singular(collection), c.defaults.with(fields), result)
}

// Create adds an object to a collection, and returns it.
func (c *Cloud) Create(collection string, fields Fields) (object Fields) {
	c.t.Helper()
	c.create(collection, fields, &object)
	return object
}

// CreateAll adds many objects to a collection, in bulk requests.
func (c *Cloud) CreateAll(collection string, all []Fields) (objects []Fields) {
	c.t.Helper()
	for batch := range slices.Chunk(all, 250) {
		var bodies, created []Fields
		for _, fields := range batch {
			bodies = append(bodies, c.defaults.with(fields))
		}
		c.call(http.MethodPost, collection, plural(collection), bodies, &created)
		objects = append(objects, created...)
	}
	return objects
}

// Get returns one object.
func (c *Cloud) Get(objectPath string) (object Fields) {
	c.t.Helper()
	c.call(http.MethodGet, objectPath, singular(path.Dir(objectPath)), nil, &object)
	return object
}

// List returns the first page of a collection, which may be followed by a query.
func (c *Cloud) List(collection string) (objects []Fields) {
	c.t.Helper()
	c.call(http.MethodGet, collection, plural(collection), nil, &objects)
	return objects
}

// Update changes an object, and returns it.
func (c *Cloud) Update(objectPath string, fields Fields) (object Fields) {
	c.t.Helper()
	c.call(http.MethodPut, objectPath, singular(path.Dir(objectPath)), fields, &object)
	return object
}

// Put sends a bare body to an action, such as "routers/ID/add_extraroutes".
func (c *Cloud) Put(actionPath string, body Fields) {
	c.t.Helper()
	Must(c.t, c.Request(context.Background(), http.MethodPut, actionPath, body, nil))
}

// Delete removes an object.
func (c *Cloud) Delete(objectPath string) {
	c.t.Helper()
	Must(c.t, c.Request(context.Background(), http.MethodDelete, objectPath, nil, nil))
}

// Await waits until an object's attribute prints as want does.
func (c *Cloud) Await(objectPath, attribute string, want any) {
	c.t.Helper()
	Eventually(c.t, fmt.Sprintf("%s of %s to be %v", attribute, objectPath, want), func() error {
		if got := c.Get(objectPath)[attribute]; fmt.Sprint(got) != fmt.Sprint(want) {
			return fmt.Errorf("it is %v", got)
		}
		return nil
	})
}
