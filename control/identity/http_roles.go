package identity

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"neutrino/control/store"
)

func (c call) describeDomain() object {
	return object{"id": domainID, "name": domainName, "description": "", "enabled": true, "links": c.link("domains/" + domainID)}
}

func listDomains(c call) (object, error) { return c.list("domains", []object{c.describeDomain()}), nil }

func showDomain(c call) (object, error) {
	if id := c.PathValue("domain"); id != domainID {
		return nil, refuse(http.StatusNotFound, "Could not find domain: %s.", id)
	}
	return object{"domain": c.describeDomain()}, nil
}

func (c call) describeRole(role string) object {
	return object{"id": role, "name": role, "domain_id": nil, "links": c.link("roles/" + role)}
}

func listRoles(c call) (object, error) {
	return c.list("roles", describeAll(allRoles, c.describeRole)), nil
}

func (c call) role() (string, error) {
	role := c.PathValue("role")
	if !slices.Contains(allRoles, role) {
		return "", refuse(http.StatusNotFound, "Could not find role: %s. The roles are %s.", role, allRoles)
	}
	return role, nil
}

func showRole(c call) (object, error) {
	role, err := c.role()
	return object{"role": c.describeRole(role)}, err
}

// grantee returns the user in the path, once the project there is known to exist.
func (c call) grantee(tx store.AnyTx) (*user, error) {
	if _, err := get(tx, projects, c.PathValue("project")); err != nil {
		return nil, err
	}
	return get(tx, users, c.PathValue("user"))
}

func (s *Service) listGrants(c call) (object, error) {
	grantee, err := read(c.Context(), s, c.grantee)
	if err != nil {
		return nil, err
	}
	return c.list("roles", describeAll(grantee.Roles[c.PathValue("project")], c.describeRole)), nil
}

// granted returns the user and the role in the path. Unless the request gives the role, the user must have it.
func (c call) granted(tx store.AnyTx) (*user, string, error) {
	role, err := c.role()
	if err != nil {
		return nil, "", err
	}
	grantee, err := c.grantee(tx)
	if projectID := c.PathValue("project"); err == nil && c.Method != http.MethodPut && !slices.Contains(grantee.Roles[projectID], role) {
		err = refuse(http.StatusNotFound, "User %s does not have the role %s in project %s.", grantee.ID, role, projectID)
	}
	return grantee, role, err
}

func (s *Service) checkGrant(c call) (object, error) {
	return nil, s.store.Read(c.Context(), func(tx *store.Tx) error {
		_, _, err := c.granted(tx)
		return err
	})
}

// grant gives or takes one role, by the request's method.
func (s *Service) grant(c call) (object, error) {
	return nil, s.store.Write(c.Context(), func(tx *store.Tx) error {
		grantee, role, err := c.granted(tx)
		if err != nil {
			return err
		}
		grantee.setRole(c.PathValue("project"), role, c.Method == http.MethodPut)
		return errors.Join(users.Put(tx, grantee), dropLapsedCredentials(tx, grantee))
	})
}

func (s *Service) listAssignments(c call) (object, error) {
	query := c.URL.Query()
	passes := func(filter, value string) bool { return query.Get(filter) == "" || query.Get(filter) == value }
	effective := query.Has("effective") && !strings.EqualFold(query.Get("effective"), "false")
	var assignments []object
	err := s.store.Read(c.Context(), func(tx *store.Tx) error {
		if !passes("group.id", "") || !passes("scope.domain.id", "") || !passes("scope.system", "") {
			return nil
		}
		all, err := users.All(tx)
		for _, u := range slices.DeleteFunc(all, func(u *user) bool { return !passes("user.id", u.ID) }) {
			own, err := u.projects(tx)
			if err != nil {
				return err
			}
			for _, p := range own {
				roles := u.Roles[p.ID]
				if effective {
					roles = u.rolesIn(p.ID)
				}
				for _, role := range roles {
					if passes("scope.project.id", p.ID) && passes("role.id", role) {
						assignments = append(assignments, object{
							"role": object{"id": role, "name": role}, "user": named(u.account), "scope": object{"project": named(p.account)},
						})
					}
				}
			}
		}
		return err
	})
	return c.list("role_assignments", assignments), err
}
