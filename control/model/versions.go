package model

import (
	"fmt"
	"slices"
	"strings"
)

// Object is a resource as decoded JSON, with its numbers as json.Number.
type Object = map[string]any

// Version is one form of a resource. Whichever side is the newer converts, since only it
// knows both forms. A conversion is nil where none is needed: readers skip a field that
// they do not know, and take a missing one as zero.
type Version struct {
	Name string
	// Up rewrites an object of the version before into this one, in an agent whose server is older.
	Up func(Object) error
	// Down does the reverse, in a server whose agent is older. It must not let through what the
	// object forbids. An error refuses the whole fetch, so that the host keeps what it has.
	Down func(Object) error
}

// History is a resource's versions, oldest first.
type History []Version

// Catalog is what one release speaks, by the resource's name.
type Catalog map[string]History

// Names returns the versions' names.
func (h History) Names() []string {
	names := make([]string, len(h))
	for i, version := range h {
		names[i] = version.Name
	}
	return names
}

// Newest names the version of the Go type.
func (h History) Newest() string {
	if len(h) == 0 {
		return ""
	}
	return h[len(h)-1].Name
}

// Names returns the versions of each resource, as a heartbeat reports them.
func (c Catalog) Names() map[string][]string {
	names := make(map[string][]string, len(c))
	for resource, history := range c {
		names[resource] = history.Names()
	}
	return names
}

// Agree returns the newest version of a resource that the server, whose catalog this is, shares with an agent.
func (c Catalog) Agree(resource string, agentReads []string) (string, error) {
	for _, version := range slices.Backward(c[resource]) {
		if slices.Contains(agentReads, version.Name) {
			return version.Name, nil
		}
	}
	return "", fmt.Errorf("no version of %s is common: the agent reads %.60q and the server writes %q: upgrade the older of the two",
		resource, strings.Join(agentReads, ", "), strings.Join(c[resource].Names(), ", "))
}

// since returns the versions that came after one.
func (c Catalog) since(resource, version string) (History, error) {
	history := c[resource]
	i := slices.Index(history.Names(), version)
	if i < 0 {
		return nil, fmt.Errorf("this release does not know version %.20q of %s: upgrade the older of the agent and the server", version, resource)
	}
	return history[i+1:], nil
}

// Upgrade rewrites objects from a version into the newest.
func (c Catalog) Upgrade(resource, from string, objects ...Object) error {
	steps, err := c.since(resource, from)
	for _, step := range steps {
		if err := convert(objects, step.Up); err != nil {
			return fmt.Errorf("a %s cannot be read as version %s: %w: upgrade the server", resource, step.Name, err)
		}
	}
	return err
}

// Downgrade rewrites objects from the newest version into an older one.
func (c Catalog) Downgrade(resource, to string, objects ...Object) error {
	steps, err := c.since(resource, to)
	for _, step := range slices.Backward(steps) {
		if err := convert(objects, step.Down); err != nil {
			return fmt.Errorf("a %s needs version %s, and the agent reads %s: %w: upgrade the agent", resource, step.Name, to, err)
		}
	}
	return err
}

func convert(objects []Object, rewrite func(Object) error) error {
	if rewrite == nil {
		return nil
	}
	for _, object := range objects {
		if err := rewrite(object); err != nil {
			return err
		}
	}
	return nil
}
