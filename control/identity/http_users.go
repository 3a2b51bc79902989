package identity

import (
	"cmp"
	"errors"

	"neutrino/control/store"
)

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
	own, err := read(c.Context(), s, found.projects)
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
