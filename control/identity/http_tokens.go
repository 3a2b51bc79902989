package identity

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"
)

// Region is the catalog's only one.
const Region = "RegionOne"

const subjectHeader = "X-Subject-Token"

func version(c call) object {
	return object{
		"id": "v3.14", "status": "stable", "updated": "2020-04-07T00:00:00Z",
		"links":       []object{{"rel": "self", "href": BaseURL(c.Request) + Prefix + "/v3/"}},
		"media-types": []object{{"base": "application/json", "type": "application/vnd.openstack.identity-v3+json"}},
	}
}

func listVersions(c call) (object, error) {
	return object{"versions": object{"values": []object{version(c)}}}, nil
}

func showVersion(c call) (object, error) { return object{"version": version(c)}, nil }

func catalog(c call) (services []object) {
	for _, service := range []struct{ kind, name, path string }{
		{"identity", "keystone", Prefix + "/v3"},
		{"network", "neutron", "/network"},
		{"load-balancer", "octavia", "/load-balancer"},
		{"key-manager", "barbican", "/key-manager"},
	} {
		var endpoints []object
		for _, side := range []string{"public", "internal", "admin"} {
			endpoints = append(endpoints, object{
				"id": service.name + "-" + side, "interface": side, "region": Region, "region_id": Region,
				"url": BaseURL(c.Request) + service.path,
			})
		}
		services = append(services, object{"id": service.name, "type": service.kind, "name": service.name, "endpoints": endpoints})
	}
	return services
}

func showCatalog(c call) (object, error) { return object{"catalog": catalog(c)}, nil }

type tokenRequest struct {
	Auth struct {
		Identity struct {
			Methods  []string `json:"methods"`
			Password struct {
				User struct {
					reference
					Password string `json:"password"`
				} `json:"user"`
			} `json:"password"`
			Token      reference       `json:"token"`
			Credential credentialProof `json:"application_credential"`
		} `json:"identity"`
		Scope json.RawMessage `json:"scope"`
	} `json:"auth"`
}

func (s *Service) createToken(c call) (object, error) {
	var request tokenRequest
	if err := readJSON(c.Request, &request); err != nil {
		return nil, err
	}
	var scope struct {
		Project *reference `json:"project"`
	}
	text := string(request.Auth.Scope)
	unscoped := text == `"unscoped"`
	if text != "" && text != "null" && !unscoped && (json.Unmarshal(request.Auth.Scope, &scope) != nil || scope.Project == nil) {
		return nil, refuse(http.StatusBadRequest, "A token can be scoped only to a project: set auth.scope.project.")
	}
	made, err := s.prove(c, request)
	if err == nil && !unscoped {
		err = s.scope(c.Context(), &made, scope.Project)
	} else if err == nil && made.credential != nil {
		err = errOwnProject
	}
	if err != nil {
		return nil, err
	}
	token, err := s.seal(made.purpose(), made.claims)
	c.response.Set(subjectHeader, token)
	return describeToken(c, made), err
}

// prove returns a session that is unscoped, unless it is an application credential's. One made from a token lasts no longer than that token.
func (s *Service) prove(c call, request tokenRequest) (session, error) {
	switch proof := request.Auth.Identity; {
	case slices.Equal(proof.Methods, []string{"password"}):
		return s.logIn(c.Context(), proof.Password.User.reference, proof.Password.User.Password, hostOf(c.RemoteAddr))
	case slices.Equal(proof.Methods, []string{"token"}):
		old, err := s.resume(c.Context(), proof.Token.ID)
		if err == nil && old.isRestricted() {
			return session{}, errRestricted
		} else if old.credential != nil {
			old.Methods = []string{"token", methodCredential}
			return old, err
		}
		old.Methods, old.ProjectID, old.project = []string{"token", "password"}, "", nil
		return old, err
	case slices.Equal(proof.Methods, []string{methodCredential}):
		return s.logInByCredential(c.Context(), proof.Credential, hostOf(c.RemoteAddr))
	default:
		return session{}, refuse(http.StatusBadRequest, `auth.identity.methods must be ["password"], ["token"] or ["application_credential"].`)
	}
}

func named(a account) object {
	return object{"id": a.ID, "name": a.Name, "domain": object{"id": domainID, "name": domainName}}
}

func describeToken(c call, s session) object {
	stamp := func(seconds int64) string { return time.Unix(seconds, 0).UTC().Format("2006-01-02T15:04:05.000000Z") }
	token := object{
		"methods": s.Methods, "audit_ids": []string{s.AuditID}, "user": named(s.user.account),
		"issued_at": stamp(s.IssuedAt), "expires_at": stamp(s.ExpiresAt),
	}
	if s.credential != nil {
		token[methodCredential] = object{"id": s.credential.ID, "name": s.credential.Name, "restricted": s.isRestricted()}
	}
	if s.project != nil {
		var roles []object
		for _, role := range s.caller().Roles {
			roles = append(roles, object{"id": role, "name": role})
		}
		token["project"], token["is_domain"], token["roles"] = named(s.project.account), false, roles
		if !c.URL.Query().Has("nocatalog") {
			token["catalog"] = catalog(c)
		}
	}
	return object{"token": token}
}

// subject is the token that a request is about.
func (s *Service) subject(c call) (session, error) {
	found, err := s.resume(c.Context(), c.Header.Get(subjectHeader))
	if errors.Is(err, ErrUnauthenticated) {
		return found, refuse(http.StatusNotFound, "The token in %s is missing, expired or revoked.", subjectHeader)
	} else if err == nil && found.UserID != c.session.UserID && !c.isAdmin() {
		return found, errNotAdmin
	}
	return found, err
}

func (s *Service) showToken(c call) (object, error) {
	found, err := s.subject(c)
	if err != nil {
		return nil, err
	}
	c.response.Set(subjectHeader, c.Header.Get(subjectHeader))
	return describeToken(c, found), nil
}

func (s *Service) deleteToken(c call) (object, error) {
	found, err := s.subject(c)
	if err != nil {
		return nil, err
	}
	return nil, s.revoke(c.Context(), found.claims)
}
