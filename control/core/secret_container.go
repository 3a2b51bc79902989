package core

import (
	"slices"
	"strings"

	"neutrino/control/engine"
)

// Container names secrets that belong together. Only a generic one can change.
type Container struct {
	engine.Meta
	KeyManagerMeta
	Ref     string           `json:"container_ref,omitempty" api:"derived"`
	Type    string           `json:"type" api:"required,enum=generic|rsa|certificate"`
	Entries []ContainerEntry `json:"secret_refs" api:"create"`
	// Consumers is always empty, since a load balancer keeps a copy. Clients expect to see it.
	Consumers []Object `json:"consumers,omitempty" api:"derived"`
}

// ContainerEntry is one of a container's secrets.
type ContainerEntry struct {
	Name string `json:"name" api:"null"`
	Ref  string `json:"secret_ref" api:"required"`
}

// Containers are visible only to their project.
var Containers = engine.Declare[Container](engine.Spec{
	Dialect: engine.Barbican, Singular: "container", Omit: keyManagerOmits, Quota: true, QuotaAlias: "containers",
})

const maxContainerEntries = 64

var containerRules = engine.Rules[Container]{
	Create: createContainer,
	Expand: func(tx *Tx, c *Container) error {
		c.Ref, c.KeyManagerMeta = tx.Root+"/containers/"+c.ID, keyManagerMetaOf(c.Meta)
		return nil
	},
}

// containerNames are those of a typed container's entries. It must have the first, and an rsa one the second too.
var containerNames = map[string][]string{
	"rsa":         {"public_key", "private_key", "private_key_passphrase"},
	"certificate": {"certificate", "private_key", "private_key_passphrase", "intermediates"},
}

func createContainer(tx *Tx, c *Container, _ Input) error {
	given := c.Entries
	c.Entries = nil
	for _, entry := range given {
		if err := c.add(tx, entry); err != nil {
			return err
		}
	}
	if names := containerNames[c.Type]; names != nil && (c.refOf(names[0]) == "" || c.Type == "rsa" && c.refOf(names[1]) == "") {
		return engine.BadRequest("A container of type %s needs secrets named %s and %s.", c.Type, names[0], names[1])
	}
	return nil
}

func (c *Container) refOf(name string) string {
	if i := slices.IndexFunc(c.Entries, func(e ContainerEntry) bool { return e.Name == name }); i >= 0 {
		return c.Entries[i].Ref
	}
	return ""
}

func (c *Container) add(tx *Tx, entry ContainerEntry) error {
	switch names := containerNames[c.Type]; {
	case names != nil && !slices.Contains(names, entry.Name):
		return engine.BadRequest("A container of type %s has no secret named %s: use %s.", c.Type, engine.Quote(entry.Name), strings.Join(names, ", "))
	case entry.Name != "" && c.refOf(entry.Name) != "":
		return engine.BadRequest("The container already has a secret named %s: choose another name.", engine.Quote(entry.Name))
	case len(c.Entries) >= maxContainerEntries:
		return engine.BadRequest("The container already has the limit of %d secrets.", maxContainerEntries)
	}
	c.Entries = append(c.Entries, entry)
	_, err := Secrets.Lookup(tx, referredID(entry.Ref))
	return err
}

func (c *Container) remove(_ *Tx, entry ContainerEntry) error {
	at := slices.IndexFunc(c.Entries, func(e ContainerEntry) bool { return e.Name == entry.Name && referredID(e.Ref) == referredID(entry.Ref) })
	if at < 0 {
		return engine.NotFound("SecretNotFound", "Container %s does not have the secret %s under that name.", c.ID, engine.Quote(entry.Ref))
	}
	c.Entries = slices.Delete(c.Entries, at, at+1)
	return nil
}

func editContainer(edit func(*Container, *Tx, ContainerEntry) error) func(*Tx, *Container) (any, error) {
	return func(tx *Tx, c *Container) (any, error) {
		var entry ContainerEntry
		if err := tx.Body.Decode(&entry); err != nil {
			return nil, err
		} else if c.Type != "generic" {
			return nil, engine.BadRequest("Container %s is of type %s, and only a generic one can change: create another.", c.ID, c.Type)
		}
		if err := edit(c, tx, entry); err != nil {
			return nil, err
		}
		return Object{"container_ref": tx.Root + "/containers/" + c.ID}, Containers.Save(tx, c)
	}
}
