package sim

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"neutrino/control/api"
	"neutrino/control/identity"
	"neutrino/control/server"
)

// Fields are an object's attributes, as the API names them.
type Fields = map[string]any

func (s *Sim) logIn(cloudsPath string) {
	text, err := os.ReadFile(cloudsPath)
	s.must(err)
	var file struct {
		Clouds map[string]struct{ Auth map[string]string }
	}
	s.must(yaml.Unmarshal(text, &file))
	admin := file.Clouds[server.CloudName].Auth
	s.logInAs(admin["username"], admin["password"], admin["project_name"])
}

func (s *Sim) logInAs(user, password, project string) {
	domain := Fields{"id": "default"}
	response := s.serve(http.MethodPost, identity.Prefix+"/v3/auth/tokens", Fields{"auth": Fields{
		"identity": Fields{
			"methods":  []string{"password"},
			"password": Fields{"user": Fields{"name": user, "password": password, "domain": domain}},
		},
		"scope": Fields{"project": Fields{"name": project, "domain": domain}},
	}})
	if s.token = response.Header().Get("X-Subject-Token"); s.token == "" {
		s.t.Fatalf("log in: %s", response.Body)
	}
}

// AddProject creates a project with a plain member. The result only makes requests, as that member.
func (s *Sim) AddProject(name string) (member *Sim, projectID string) {
	s.t.Helper()
	const root = identity.Prefix + "/v3/"
	create := func(kind string, fields Fields) string {
		var answer map[string]struct{ ID string }
		response := s.serve(http.MethodPost, root+kind+"s", Fields{kind: fields})
		if json.Unmarshal(response.Body.Bytes(), &answer) != nil || answer[kind].ID == "" {
			s.t.Fatalf("create %s %s: %s", kind, name, response.Body)
		}
		return answer[kind].ID
	}
	password := "password of " + name
	projectID = create("project", Fields{"name": name})
	s.serve(http.MethodPut, root+"projects/"+projectID+"/users/"+create("user", Fields{"name": name, "password": password})+"/roles/member", nil)
	member = &Sim{Server: s.Server, t: s.t, log: s.log}
	member.logInAs(name, password, name)
	return member, projectID
}

func (s *Sim) serve(method, path string, body any) *httptest.ResponseRecorder {
	var text []byte
	if body != nil {
		var err error
		text, err = json.Marshal(body)
		s.must(err)
	}
	request := httptest.NewRequestWithContext(s.t.Context(), method, s.Server.URL()+path, bytes.NewReader(text))
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Auth-Token", s.token)
	response := httptest.NewRecorder()
	s.Server.Handler.ServeHTTP(response, request)
	return response
}

// Request calls the API as the admin, or as a project's member, on a path such as "ports/ID" or "lbaas/pools". Its
// error is the API's refusal. An internal error of the server fails the test.
func (s *Sim) Request(method, resource string, body any) (answer Fields, err error) {
	s.t.Helper()
	root := api.NetworkPrefix
	if strings.HasPrefix(resource, "lbaas/") {
		root = api.LoadBalancerPrefix
	}
	response := s.serve(method, root+"/v2.0/"+resource, body)
	if response.Code >= http.StatusInternalServerError && response.Code != http.StatusNotImplemented {
		s.t.Fatalf("%s %s: %d %s", method, resource, response.Code, response.Body)
	} else if response.Code >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%s %s: %d %s", method, resource, response.Code, response.Body)
	}
	if response.Body.Len() > 0 {
		s.must(json.Unmarshal(response.Body.Bytes(), &answer))
	}
	return answer, nil
}

func plural(collection string) string {
	collection, _, _ = strings.Cut(collection, "?")
	return strings.ReplaceAll(path.Base(collection), "-", "_")
}

func singular(collection string) string {
	if stem, found := strings.CutSuffix(plural(collection), "ies"); found {
		return stem + "y"
	}
	return strings.TrimSuffix(plural(collection), "s")
}

// TryCreate adds an object to a collection, and returns its id.
func (s *Sim) TryCreate(collection string, fields Fields) (string, error) {
	s.t.Helper()
	answer, err := s.Request(http.MethodPost, collection, Fields{singular(collection): fields})
	if err != nil {
		return "", err
	}
	return answer[singular(collection)].(Fields)["id"].(string), nil
}

// TryUpdate changes an object.
func (s *Sim) TryUpdate(collection, id string, fields Fields) error {
	s.t.Helper()
	_, err := s.Request(http.MethodPut, collection+"/"+id, Fields{singular(collection): fields})
	return err
}

// Create is TryCreate for a request that must succeed.
func (s *Sim) Create(collection string, fields Fields) string {
	s.t.Helper()
	id, err := s.TryCreate(collection, fields)
	s.must(err)
	return id
}

// CreateMany adds objects that are all alike, in bulk requests.
func (s *Sim) CreateMany(collection string, count int, fields Fields) {
	s.t.Helper()
	const bulk = 250
	for batch := range slices.Chunk(slices.Repeat([]Fields{fields}, count), bulk) {
		_, err := s.Request(http.MethodPost, collection, Fields{plural(collection): batch})
		s.must(err)
	}
}

// Update is TryUpdate for a request that must succeed.
func (s *Sim) Update(collection, id string, fields Fields) {
	s.t.Helper()
	s.must(s.TryUpdate(collection, id, fields))
}

// Delete removes an object.
func (s *Sim) Delete(collection, id string) {
	s.t.Helper()
	_, err := s.Request(http.MethodDelete, collection+"/"+id, nil)
	s.must(err)
}

// Get returns an object.
func (s *Sim) Get(collection, id string) Fields {
	s.t.Helper()
	answer, err := s.Request(http.MethodGet, collection+"/"+id, nil)
	s.must(err)
	return answer[singular(collection)].(Fields)
}

// List returns the first page of a collection.
func (s *Sim) List(collection string) (objects []Fields) {
	s.t.Helper()
	answer, err := s.Request(http.MethodGet, collection, nil)
	s.must(err)
	for _, object := range answer[plural(collection)].([]any) {
		objects = append(objects, object.(Fields))
	}
	return objects
}

// Await waits until an object's attribute has a value.
func (s *Sim) Await(collection, id, attribute string, want any) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("%s of %s/%s to be %q", attribute, collection, id, want), func() error {
		if got := s.Get(collection, id)[attribute]; got != want {
			return fmt.Errorf("it is %v", got)
		}
		return nil
	})
}
