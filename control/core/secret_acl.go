package core

import "neutrino/control/engine"

// serveACL answers with the one access list that there is, Barbican's default, since Terraform reads it at each refresh.
func serveACL[T any](r *engine.Registry, resource *engine.Resource[T]) {
	resource.Action(r, "GET acl", func(*Tx, *T) (any, error) { return Object{"read": Object{"project-access": true}}, nil })
	resource.Action(r, "PUT acl", keepACL[T])
	resource.Action(r, "PATCH acl", keepACL[T])
	resource.Action(r, "DELETE acl", func(*Tx, *T) (any, error) { return nil, nil })
}

func keepACL[T any](tx *Tx, _ *T) (any, error) {
	var body struct {
		Read struct {
			ProjectAccess *bool    `json:"project-access"`
			Users         []string `json:"users"`
		} `json:"read"`
	}
	if err := tx.Body.Decode(&body); err != nil {
		return nil, err
	}
	if access := body.Read.ProjectAccess; len(body.Read.Users) > 0 || access != nil && !*access {
		return nil, engine.BadRequest("Access lists are not supported: a secret is for its project's members and no one else. " +
			"Leave the list out, since a load balancer needs none.")
	}
	return Object{"acl_ref": tx.Location}, nil
}
