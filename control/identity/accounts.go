package identity

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"neutrino/control/engine"
	"neutrino/control/store"
)

// allRoles each include those after them. A role's id is its name.
var allRoles = []string{engine.RoleAdmin, engine.RoleMember, engine.RoleReader}

// AdminName names the user and the project that a new deployment starts with.
const AdminName = "admin"

// The only domain.
const (
	domainID   = "default"
	domainName = "Default"
)

// account is what users and projects have in common.
type account struct {
	ID          string `json:"id"`
	Name        string `json:"name"`
	Description string `json:"description"`
	Enabled     bool   `json:"enabled"`
}

type project struct {
	account
	Tags []string `json:"tags,omitempty"`
}

type user struct {
	account
	Email            string `json:"email,omitempty"`
	DefaultProjectID string `json:"default_project_id,omitempty"`
	PasswordHash     string `json:"password_hash,omitempty"`
	// Generation rises when the password changes or the user is disabled, ending all tokens.
	Generation int `json:"generation"`
	// PasswordSeed is set while the password is one that the server made.
	PasswordSeed string `json:"password_seed,omitempty"`
	// Roles are by project id.
	Roles map[string][]string `json:"roles,omitempty"`
}

const (
	keyName    = "name"
	keyProject = "project_id"
)

var (
	projects = store.Table[project]{
		Kind: "project",
		ID:   func(p *project) string { return p.ID },
		Keys: func(p *project) []store.Key { return []store.Key{store.By(keyName, strings.ToLower(p.Name))} },
	}
	users = store.Table[user]{
		Kind: "user",
		ID:   func(u *user) string { return u.ID },
		Keys: func(u *user) []store.Key {
			keys := []store.Key{store.By(keyName, strings.ToLower(u.Name)), store.By(keyProject, u.DefaultProjectID)}
			for id := range u.Roles {
				keys = append(keys, store.By(keyProject, id))
			}
			return keys
		},
	}
)

func newID() string {
	id := uuid.New()
	return hex.EncodeToString(id[:])
}

// get answers 404 for a record that does not exist.
func get[T any](tx store.AnyTx, table store.Table[T], id string) (*T, error) {
	record, err := table.Maybe(tx, id)
	if record == nil && err == nil {
		return nil, refuse(http.StatusNotFound, "Could not find %s: %s.", table.Kind, id)
	}
	return record, err
}

// byName returns nil if no record has the name, in any case.
func byName[T any](tx store.AnyTx, table store.Table[T], name string) (*T, error) {
	return table.First(tx, keyName, strings.ToLower(name))
}

// ProjectIDs lists every project.
func ProjectIDs(tx store.AnyTx) ([]string, error) { return projects.IDs(tx, store.Query{}) }

// IsAdminProject reports whether a project is the one named AdminName.
func IsAdminProject(tx store.AnyTx, id string) (bool, error) {
	home, err := byName(tx, projects, AdminName)
	return home != nil && home.ID == id, err
}

// projects returns those in which the user has a role.
func (u *user) projects(tx store.AnyTx) ([]*project, error) {
	return projects.GetMany(tx, slices.Sorted(maps.Keys(u.Roles)))
}

// rolesIn returns the user's highest role in a project and those that it includes.
func (u *user) rolesIn(projectID string) []string { return withIncluded(u.Roles[projectID]) }

func withIncluded(roles []string) []string {
	for i, role := range allRoles {
		if slices.Contains(roles, role) {
			return allRoles[i:]
		}
	}
	return nil
}

func (u *user) setRole(projectID string, role string, held bool) {
	roles := slices.DeleteFunc(u.Roles[projectID], func(r string) bool { return r == role })
	if held {
		roles = append(roles, role)
	}
	if u.Roles == nil {
		u.Roles = map[string][]string{}
	}
	if u.Roles[projectID] = roles; len(roles) == 0 {
		delete(u.Roles, projectID)
	}
}

func (u *user) setPasswordHash(hash string) {
	u.PasswordHash, u.PasswordSeed = hash, ""
	u.Generation++
}

// ResetAdmin gives the admin user a new generated password, and restores that user, its
// project and its role if they were disabled or removed.
func (s *Service) ResetAdmin(ctx context.Context) error { return s.store.Write(ctx, s.resetAdmin) }

func (s *Service) resetAdmin(tx *store.Tx) error {
	home, err := byName(tx, projects, AdminName)
	if err != nil {
		return err
	} else if home == nil {
		home = &project{account: account{ID: newID(), Name: AdminName}}
	}
	admin, err := byName(tx, users, AdminName)
	if err != nil {
		return err
	} else if admin == nil {
		admin = &user{account: account{ID: newID(), Name: AdminName}}
	}
	home.Enabled, admin.Enabled = true, true
	seed := rand.Text()
	admin.setPasswordHash(hashPassword(s.passwordFrom(seed)))
	admin.PasswordSeed = seed
	admin.setRole(home.ID, engine.RoleAdmin, true)
	return errors.Join(projects.Put(tx, home), users.Put(tx, admin))
}

func (s *Service) passwordFrom(seed string) string {
	return hex.EncodeToString(s.sign("generated password", seed)[:16])
}

// AdminPassword returns the generated password, or "" once someone has chosen another.
// Every server can work it out, so each can write its own clouds.yaml.
func (s *Service) AdminPassword(ctx context.Context) (password string, err error) {
	admin, err := read(ctx, s, func(tx store.AnyTx) (*user, error) { return byName(tx, users, AdminName) })
	if admin == nil || admin.PasswordSeed == "" {
		return "", err
	}
	return s.passwordFrom(admin.PasswordSeed), nil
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
