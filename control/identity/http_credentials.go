package identity

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"neutrino/control/store"
)

const (
	// mostCredentials is for each user. It leaves one for every host of a large fleet.
	mostCredentials = 4096
	// expiryLayout is Keystone's, which is in UTC without saying so.
	expiryLayout = "2006-01-02T15:04:05.000000"
)

func (c call) describeCredential(a *appCredential) object {
	described := object{
		"id": a.ID, "name": a.Name, "description": a.Description, "user_id": a.UserID, "project_id": a.ProjectID, "system": nil,
		"roles": describeAll(a.Roles, c.describeRole), "unrestricted": a.Unrestricted, "expires_at": nil,
		"links": c.link("users/" + a.UserID + "/application_credentials/" + a.ID),
	}
	if !a.ExpiresAt.IsZero() {
		described["expires_at"] = a.ExpiresAt.Format(expiryLayout)
	}
	return described
}

func (s *Service) createCredential(c call) (object, error) {
	switch {
	case c.session.isRestricted():
		return nil, errRestricted
	case c.PathValue("user") != c.session.UserID:
		return nil, refuse(http.StatusForbidden, "An application credential cannot be made for another user: log in as that user.")
	case c.session.project == nil:
		return nil, refuse(http.StatusBadRequest, "An application credential is for the token's project, and this token has none: log in to a project.")
	}
	made, secret, err := s.readCredential(c)
	if err != nil {
		return nil, err
	}
	if secret == "" {
		secret, made.SecretHash = generateSecret()
	} else {
		made.SecretHash = hashPassword(secret)
	}
	err = s.store.Write(c.Context(), func(tx *store.Tx) error { return insertCredential(tx, made) })
	described := c.describeCredential(made)
	described["secret"] = secret
	return object{"application_credential": described}, err
}

// readCredential also returns the secret, if the client has chosen one.
func (s *Service) readCredential(c call) (made *appCredential, secret string, err error) {
	body, err := readFields(c, "application_credential")
	if err != nil {
		return nil, "", err
	}
	made = &appCredential{ID: newID(), UserID: c.session.UserID, ProjectID: c.session.ProjectID}
	body.name(&made.Name)
	body.text("description", &made.Description, longestText)
	body.text("secret", &secret, longestPassword)
	body.take("unrestricted", &made.Unrestricted)
	made.Roles, made.ExpiresAt = body.roles(c.session.caller().Roles), body.expiry(s.Now())
	var rules []json.RawMessage
	if body.take("access_rules", &rules); len(rules) > 0 {
		body.refuse("The field \"access_rules\" is not supported: limit the credential by its project and its roles.")
	}
	return made, secret, body.finish()
}

// roles returns those that the body names, which must be among the held ones, or else all of those.
func (f *fields) roles(held []string) (roles []string) {
	var named []reference
	if f.take("roles", &named); len(named) == 0 {
		return held
	}
	for _, reference := range named {
		role := cmp.Or(reference.ID, reference.Name)
		if !slices.Contains(held, role) {
			f.refuse("The role %.64q is not among this token's in the project: choose from %s.", role, held)
		} else if !slices.Contains(roles, role) {
			roles = append(roles, role)
		}
	}
	return roles
}

// expiry is zero for never.
func (f *fields) expiry(now time.Time) time.Time {
	var text string
	if f.text("expires_at", &text, longestText); text == "" {
		return time.Time{}
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		at, err = time.Parse(time.RFC3339, text+"Z")
	}
	if err != nil {
		f.refuse("The expires_at %q is not a time: write it as 2030-01-31T12:00:00, in UTC or with a zone.", text)
	} else if !at.After(now) || at.UTC().Year() > 9999 {
		f.refuse("The expires_at %q must lie between now and the year 9999: leave it out for a credential that never expires.", text)
	}
	return at.UTC()
}

func insertCredential(tx *store.Tx, made *appCredential) error {
	owner, err := get(tx, users, made.UserID)
	if err != nil {
		return err
	} else if !made.isWithin(owner.rolesIn(made.ProjectID)) { // A role was taken while the secret was hashed.
		return errNoRole
	}
	if other, err := appCredentials.First(tx, keyName, made.UserID+"/"+made.Name); other != nil || err != nil {
		return cmp.Or(err, refuse(http.StatusConflict, "An application credential named %q already exists: delete it, or choose another name.", made.Name))
	}
	if count, err := appCredentials.Count(tx, store.By(keyUser, made.UserID)); count >= mostCredentials || err != nil {
		return cmp.Or(err, refuse(http.StatusForbidden, "User %s has the limit of %d application credentials: delete some.", owner.Name, mostCredentials))
	}
	return appCredentials.Put(tx, made)
}

func (s *Service) listCredentials(c call) (object, error) {
	owner, err := s.selfOrAdmin(c)
	if err != nil {
		return nil, err
	}
	all, err := read(c.Context(), s, func(tx store.AnyTx) ([]*appCredential, error) { return appCredentials.Find(tx, keyUser, owner.ID) })
	// Unlike accounts, two of them may differ only in the case of their names.
	if name := c.URL.Query().Get("name"); name != "" && name != "None" {
		all = slices.DeleteFunc(all, func(a *appCredential) bool { return a.Name != name })
	}
	return c.list("application_credentials", describeAll(all, c.describeCredential)), err
}

// credential returns the one in the path, if it is the user's there.
func (s *Service) credential(c call) (*appCredential, error) {
	owner, err := s.selfOrAdmin(c)
	if err != nil {
		return nil, err
	}
	id := c.PathValue("credential")
	found, err := read(c.Context(), s, func(tx store.AnyTx) (*appCredential, error) { return appCredentials.Maybe(tx, id) })
	if found == nil || found.UserID != owner.ID {
		return nil, cmp.Or(err, refuse(http.StatusNotFound, "Could not find application credential: %s.", id))
	}
	return found, nil
}

func (s *Service) showCredential(c call) (object, error) {
	found, err := s.credential(c)
	if err != nil {
		return nil, err
	}
	return object{"application_credential": c.describeCredential(found)}, nil
}

func (s *Service) deleteCredential(c call) (object, error) {
	if c.session.isRestricted() {
		return nil, errRestricted
	}
	found, err := s.credential(c)
	if err != nil {
		return nil, err
	}
	return nil, s.store.Write(c.Context(), func(tx *store.Tx) error { return appCredentials.Delete(tx, found.ID) })
}
