package released

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"

	"neutrino/test/lab"
)

// The roots of the three APIs.
const (
	Identity = "/identity/v3/"
	Neutron  = "/network/v2.0/"
	Octavia  = "/load-balancer/v2/lbaas/"
)

// APIHost is the Host header of every request, since answers hold links that are made from it.
const APIHost = "127.0.0.1:9696"

// API sends and returns plain JSON, so that no Go type of today's decides which fields are seen.
// In a path or a body, $NAME stands for the id of the object of that name.
type API struct {
	T      lab.T
	Client *http.Client
	URL    string
	Token  string
	IDs    map[string]string
}

func (a API) expand(text string) string {
	a.T.Helper()
	return os.Expand(text, func(name string) string {
		if a.IDs[name] == "" {
			a.T.Fatalf("no object is named %s, in %s", name, text)
		}
		return a.IDs[name]
	})
}

func (a API) send(method, path, body string) (status int, header http.Header, answer []byte) {
	a.T.Helper()
	request, err := http.NewRequestWithContext(a.T.Context(), method, a.URL+a.expand(path), strings.NewReader(a.expand(body)))
	lab.Must(a.T, err)
	request.Host = APIHost
	request.Header = http.Header{"Content-Type": {"application/json"}, "X-Auth-Token": {a.Token}, "X-Subject-Token": {a.Token}}
	response, err := a.Client.Do(request)
	lab.Must(a.T, err)
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	lab.Must(a.T, err)
	return response.StatusCode, response.Header, answer
}

// Status makes a request that may be refused.
func (a API) Status(method, path, body string) int {
	a.T.Helper()
	status, _, _ := a.send(method, path, body)
	return status
}

// Do makes a request that must succeed, and returns the answer.
func (a API) Do(method, path, body string) json.RawMessage {
	a.T.Helper()
	status, _, answer := a.send(method, path, body)
	if status >= http.StatusMultipleChoices {
		a.T.Fatalf("%s %s %s: status %d: %s", method, path, body, status, answer)
	}
	return answer
}

// Object is Do for an answer that wraps one object, which it returns.
func (a API) Object(method, path, body string) lab.Fields {
	a.T.Helper()
	var wrapped map[string]lab.Fields
	lab.Must(a.T, json.Unmarshal(a.Do(method, path, body), &wrapped))
	for _, object := range wrapped {
		return object
	}
	a.T.Fatalf("%s %s: the answer holds no object", method, path)
	return nil
}

// Create adds an object to a collection, and notes its id under name.
func (a API) Create(name, collection, body string) lab.Fields {
	a.T.Helper()
	object := a.Object(http.MethodPost, collection, body)
	a.IDs[name] = object.ID()
	return object
}

// LogIn returns the API as a user of a project sees it.
func (a API) LogIn(user, password, project string) API {
	a.T.Helper()
	status, header, answer := a.send(http.MethodPost, Identity+"auth/tokens", `{"auth": {
		"identity": {"methods": ["password"], "password": {"user": {"name": "`+user+`", "password": "`+password+`", "domain": {"id": "default"}}}},
		"scope": {"project": {"name": "`+project+`", "domain": {"id": "default"}}}}}`)
	if status != http.StatusCreated {
		a.T.Fatalf("log in as %s: status %d: %s", user, status, answer)
	}
	a.Token = header.Get("X-Subject-Token")
	return a
}

// Listed returns the objects of an answer that is a list, and none for any other answer.
func Listed(answer json.RawMessage) (objects []lab.Fields) {
	var lists map[string]json.RawMessage
	_ = json.Unmarshal(answer, &lists) // what is no object has no list
	for key, text := range lists {
		var list []lab.Fields
		if !strings.HasSuffix(key, "links") && json.Unmarshal(text, &list) == nil {
			objects = append(objects, list...)
		}
	}
	return objects
}
