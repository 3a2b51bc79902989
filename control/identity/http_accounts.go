package identity

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"neutrino/control/engine"
	"neutrino/control/store"
)

const (
	longestText     = 255
	longestPassword = 4096
	mostTags        = 80
)

// fields are the attributes of a request body. Reading one removes it, so that what is
// left can be refused.
type fields struct {
	values map[string]json.RawMessage
	err    error
}

func readFields(c call, kind string) (*fields, error) {
	var body map[string]map[string]json.RawMessage
	if err := readJSON(c.Request, &body); err != nil {
		return nil, err
	} else if body[kind] == nil {
		return nil, refuse(http.StatusBadRequest, "The body must hold an object named %q.", kind)
	}
	return &fields{values: body[kind]}, nil
}

func (f *fields) refuse(format string, arguments ...any) {
	f.err = cmp.Or(f.err, refuse(http.StatusBadRequest, format, arguments...))
}

func (f *fields) take(name string, into any) (present bool) {
	value, present := f.values[name]
	delete(f.values, name)
	if present && json.Unmarshal(value, into) != nil {
		f.refuse("The field %q has the wrong type.", name)
	}
	return present
}

func (f *fields) text(name string, into *string, longest int) (present bool) {
	var text string
	if present = f.take(name, &text); present {
		*into = text
	}
	if utf8.RuneCountInString(text) > longest {
		f.refuse("The field %q is longer than the limit of %d characters.", name, longest)
	}
	return present
}

func (f *fields) account(into *account) {
	f.text("name", &into.Name, longestText)
	f.text("description", &into.Description, longestText)
	f.take("enabled", &into.Enabled)
	if strings.TrimSpace(into.Name) == "" || strings.ContainsFunc(into.Name, unicode.IsControl) {
		f.refuse("The name must not be blank or hold control characters.")
	}
	for _, name := range []string{"domain_id", "parent_id"} {
		var id string
		if f.take(name, &id); id != "" && id != domainID {
			f.refuse("The %s must be %q: there is one domain, and projects do not nest.", name, domainID)
		}
	}
}

// finish refuses the fields that were not read, unless they ask for nothing.
func (f *fields) finish() error {
	for _, name := range slices.Sorted(maps.Keys(f.values)) {
		if !slices.Contains([]string{"null", "false", "{}", "[]"}, string(f.values[name])) {
			f.refuse("The field %q is not supported.", name)
		}
	}
	return f.err
}

func putNamed[T any](tx *store.Tx, table store.Table[T], record *T, name string) error {
	other, err := byName(tx, table, name)
	if err != nil {
		return err
	} else if other != nil && table.ID(other) != table.ID(record) {
		return refuse(http.StatusConflict, "A %s named %q already exists.", table.Kind, name)
	}
	return table.Put(tx, record)
}

func (c call) describeAccount(collection string, a account) object {
	return object{
		"id": a.ID, "name": a.Name, "description": a.Description, "enabled": a.Enabled,
		"domain_id": domainID, "options": object{}, "links": c.link(collection + "/" + a.ID),
	}
}

func (c call) describeProject(p *project) object {
	described := c.describeAccount("projects", p.account)
	described["parent_id"], described["is_domain"], described["tags"] = domainID, false, append([]string{}, p.Tags...)
	return described
}

func (c call) describeUser(u *user) object {
	described := c.describeAccount("users", u.account)
	described["password_expires_at"] = nil
	for name, value := range map[string]string{"email": u.Email, "default_project_id": u.DefaultProjectID} {
		if value != "" {
			described[name] = value
		}
	}
	return described
}

func describeAll[T any](records []T, describe func(T) object) (described []object) {
	for _, record := range records {
		described = append(described, describe(record))
	}
	return described
}

func (s *Service) listProjects(c call) (object, error) {
	all, err := read(c.Context(), s, projects.All)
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

func (s *Service) showProject(c call) (object, error) {
	id := c.PathValue("project")
	if !c.isAdmin() && len(c.session.user.rolesIn(id)) == 0 {
		return nil, errNotAdmin
	}
	found, err := read(c.Context(), s, func(tx store.AnyTx) (*project, error) { return get(tx, projects, id) })
	if err != nil {
		return nil, err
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
	id := c.PathValue("project")
	return nil, s.store.Write(c.Context(), func(tx *store.Tx) error {
		if _, err := get(tx, projects, id); err != nil {
			return err
		}
		return errors.Join(projects.Delete(tx, id), users.Each(tx, keyProject, id, func(u *user) error {
			if delete(u.Roles, id); u.DefaultProjectID == id {
				u.DefaultProjectID = ""
			}
			return errors.Join(users.Put(tx, u), dropLapsedCredentials(tx, u))
		}))
	})
}

func (s *Service) listUsers(c call) (object, error) {
	all, err := read(c.Context(), s, users.All)
	return c.list("users", describeAll(all, c.describeUser)), err
}

// selfOrAdmin returns the user in the path, or the caller if the path names none.
func (s *Service) selfOrAdmin(c call) (*user, error) {
	id := cmp.Or(c.PathValue("user"), c.session.UserID)
	if id != c.session.UserID && !c.isAdmin() {
		return nil, errNotAdmin
	}
	return read(c.Context(), s, func(tx store.AnyTx) (*user, error) { return get(tx, users, id) })
}

func (s *Service) showUser(c call) (object, error) {
	found, err := s.selfOrAdmin(c)
	if err != nil {
		return nil, err
	}
	return object{"user": c.describeUser(found)}, nil
}

func (s *Service) listUserProjects(c call) (object, error) {
	found, err := s.selfOrAdmin(c)
	if err != nil {
		return nil, err
	}
	own, err := read(c.Context(), s, func(tx store.AnyTx) ([]*project, error) {
		return projects.GetMany(tx, slices.Sorted(maps.Keys(found.Roles)))
	})
	return c.list("projects", describeAll(own, c.describeProject)), err
}

func (s *Service) saveUser(c call) (object, error) {
	body, err := readFields(c, "user")
	if err != nil {
		return nil, err
	}
	var password, hash string
	newPassword := body.text("password", &password, longestPassword)
	if newPassword && c.session.isRestricted() && c.PathValue("user") == c.session.UserID {
		return nil, errRestricted
	} else if password != "" {
		hash = hashPassword(password) // slow, so not while holding the clock
	}
	saved := &user{account: account{ID: newID(), Enabled: true}}
	err = s.store.Write(c.Context(), func(tx *store.Tx) (err error) {
		if id := c.PathValue("user"); id != "" {
			if saved, err = get(tx, users, id); err != nil {
				return err
			}
		}
		body.account(&saved.account)
		body.text("email", &saved.Email, longestText)
		body.text("default_project_id", &saved.DefaultProjectID, longestText)
		if err := body.finish(); err != nil {
			return err
		}
		if saved.DefaultProjectID != "" {
			if _, err := get(tx, projects, saved.DefaultProjectID); err != nil {
				return err
			}
		}
		if newPassword {
			saved.setPasswordHash(hash)
		} else if !saved.Enabled {
			saved.Generation++
		}
		return putNamed(tx, users, saved, saved.Name)
	})
	if err != nil {
		return nil, err
	}
	return object{"user": c.describeUser(saved)}, nil
}

func (s *Service) deleteUser(c call) (object, error) {
	return nil, s.store.Write(c.Context(), func(tx *store.Tx) error {
		if _, err := get(tx, users, c.PathValue("user")); err != nil {
			return err
		}
		return errors.Join(users.Delete(tx, c.PathValue("user")), dropLapsedCredentials(tx, &user{account: account{ID: c.PathValue("user")}}))
	})
}

func (s *Service) changePassword(c call) (object, error) {
	// The old password is the proof, so a token is optional here.
	if sender, err := s.resume(c.Context(), c.Header.Get("X-Auth-Token")); err == nil && sender.isRestricted() {
		return nil, errRestricted
	}
	body, err := readFields(c, "user")
	if err != nil {
		return nil, err
	}
	var original, password string
	body.text("original_password", &original, longestPassword)
	if body.text("password", &password, longestPassword); password == "" {
		body.refuse("The new password must not be empty.")
	}
	if err := body.finish(); err != nil {
		return nil, err
	}
	proven, err := s.logIn(c.Context(), reference{ID: c.PathValue("user")}, original, hostOf(c.RemoteAddr))
	if err != nil {
		return nil, err
	}
	hash := hashPassword(password)
	return nil, s.store.Write(c.Context(), func(tx *store.Tx) error {
		current, err := get(tx, users, proven.UserID)
		if err != nil {
			return err
		} else if current.Generation != proven.Generation {
			return errBadLogin
		}
		current.setPasswordHash(hash)
		return users.Put(tx, current)
	})
}
