package engine

import "slices"

// The roles. Each includes those after it.
const (
	RoleAdmin  = "admin"
	RoleMember = "member"
	RoleReader = "reader"
)

// Caller is who a request comes from.
type Caller struct {
	ProjectID string
	// Roles are the user's in that project. An admin of any project is an admin of all.
	Roles []string
}

// System is the caller of what the server does on its own or for an agent.
var System = Caller{Roles: []string{RoleAdmin}}

// IsAdmin reports whether the caller may do anything.
func (c Caller) IsAdmin() bool { return slices.Contains(c.Roles, RoleAdmin) }

// CanWrite reports whether the caller may change its project's objects.
func (c Caller) CanWrite() bool {
	return c.IsAdmin() || c.ProjectID != "" && slices.Contains(c.Roles, RoleMember)
}

// CanRead reports whether the caller may see its project's objects.
func (c Caller) CanRead() bool {
	return c.CanWrite() || c.ProjectID != "" && slices.Contains(c.Roles, RoleReader)
}

// Owns reports whether the caller acts for a project.
func (c Caller) Owns(projectID string) bool {
	return c.IsAdmin() || projectID != "" && c.ProjectID == projectID
}
