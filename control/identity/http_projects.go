package identity

import (
	"errors"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/store"
)

func (c call) describeProject(p *project) object {
	described := c.describeAccount("projects", p.account)
	described["parent_id"], described["is_domain"], described["tags"] = domainID, false, append([]string{}, p.Tags...)
	return described
}

// listProjects shows a user who is no admin only its own, since clients turn a project's name into its id this way.
func (s *Service) listProjects(c call) (object, error) {
	all, err := read(c.Context(), s, func(tx store.AnyTx) ([]*project, error) {
		if c.isAdmin() {
			return projects.All(tx)
		}
		return c.session.user.projects(tx)
	})
	return c.list("projects", describeAll(slices.DeleteFunc(all, c.failsTagFilters), c.describeProject)), err
}

func (c call) failsTagFilters(p *project) bool {
	for name, values := range c.URL.Query() {
		if matches := engine.TagFilter(name, values); matches != nil && !matches(p.Tags) {
			return true
		}
	}
	return false
}

// showProject gives a stranger only the id back. The CLI cannot name an RBAC policy's target without that.
func (s *Service) showProject(c call) (object, error) {
	id := c.PathValue("project")
	found, err := read(c.Context(), s, func(tx store.AnyTx) (*project, error) { return get(tx, projects, id) })
	if err != nil {
		return nil, err
	} else if !c.isAdmin() && len(c.session.user.rolesIn(id)) == 0 {
		return object{"project": object{"id": id, "name": id, "domain_id": domainID}}, nil
	}
	return object{"project": c.describeProject(found)}, nil
}

func (s *Service) saveProject(c call) (object, error) {
	body, err := readFields(c, "project")
	if err != nil {
		return nil, err
	}
	saved := &project{account: account{ID: newID(), Enabled: true}}
	err = s.store.Write(c.Context(), func(tx *store.Tx) (err error) {
		if id := c.PathValue("project"); id != "" {
			if saved, err = get(tx, projects, id); err != nil {
				return err
			}
		}
		body.account(&saved.account)
		if body.take("tags", &saved.Tags); len(saved.Tags) > mostTags {
			body.refuse("A project can have at most %d tags.", mostTags)
		}
		if err := body.finish(); err != nil {
			return err
		}
		return putNamed(tx, projects, saved, saved.Name)
	})
	if err != nil {
		return nil, err
	}
	return object{"project": c.describeProject(saved)}, nil
}

// deleteProject leaves the project's networks and other objects, as Keystone does.
func (s *Service) deleteProject(c call) (object, error) {
	var deleted *project
	id := c.PathValue("project")
	err := s.store.Write(c.Context(), func(tx *store.Tx) (err error) {
		if deleted, err = get(tx, projects, id); err != nil {
			return err
		}
		return errors.Join(projects.Delete(tx, id), users.Each(tx, keyProject, id, func(u *user) error {
			if delete(u.Roles, id); u.DefaultProjectID == id {
				u.DefaultProjectID = ""
			}
			return errors.Join(users.Put(tx, u), dropLapsedCredentials(tx, u))
		}))
	})
	if err == nil {
		s.Log.Info("project deleted: any objects that it had stay, and lists find them by project_id", "project_id", id, "name", deleted.Name)
	}
	return nil, err
}
