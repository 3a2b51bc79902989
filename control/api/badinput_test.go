package api_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

var awkwardValues = []string{
	`null`, `""`, `"\u0000"`, `-1`, `0`, `4294967296`, `true`, `[]`, `[null]`, `[{}]`, `{}`, `"::/0"`, `"255.255.255.255"`,
}

// variants returns JSON texts in which one part of a value, at any depth, is awkward.
func variants(value any) []string {
	texts := append([]string{}, awkwardValues...)
	vary := func(part any, replace func(any)) {
		for _, variant := range variants(part) {
			replace(json.RawMessage(variant))
			text, _ := json.Marshal(value)
			texts = append(texts, string(text))
		}
		replace(part)
	}
	switch typed := value.(type) {
	case map[string]any:
		for name, part := range typed {
			vary(part, func(with any) { typed[name] = with })
		}
	case []any:
		for i, part := range typed {
			vary(part, func(with any) { typed[i] = with })
		}
	}
	return texts
}

func parse(t *testing.T, text string) (object map[string]any) {
	if err := json.Unmarshal([]byte(text), &object); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return object
}

// shown returns a sample's attributes.
func (c *cloud) shown(t *testing.T, s sample) map[string]any {
	spec := specAt(s.path)
	reply := parse(t, c.expect(200, "admin", "GET "+s.path+"/$"+spec.Singular, "").text)
	if object, isWrapped := reply[spec.BodyKey].(map[string]any); isWrapped {
		return object
	}
	return reply
}

// survives checks that a request is answered without a failure, and that a refusal writes nothing.
func (c *cloud) survives(request, body string) reply {
	before := c.sequence()
	got := c.send("admin", request, body)
	if got.status >= 500 && got.status != http.StatusNotImplemented || got.status >= 400 && c.sequence() != before {
		c.Errorf("%s %s: %d %s", request, body, got.status, got.text)
	}
	return got
}

func TestNoBodyCausesAFailureOrAPartialWrite(t *testing.T) {
	c := world(t)
	rewind := c.checkpoint()
	for _, endpoint := range c.handler.Routes {
		a := attemptAt(endpoint)
		if endpoint.Method == http.MethodGet || endpoint.Method == http.MethodDelete || a.body == "" {
			continue
		}
		for _, body := range variants(parse(t, c.expand(a.body))) {
			c.survives(a.request, body)
		}
		rewind()
	}
	// Then every attribute that an object shows, added to a create and alone in an update.
	for _, s := range samples {
		singular := specAt(s.path).Singular
		shown := c.shown(t, s)
		for name, value := range shown {
			for request, others := range map[string]string{"POST " + s.path: s.attributes + ",", "PUT " + s.path + "/$" + singular: ""} {
				for _, variant := range variants(value) {
					got := c.survives(request, wrap(s.path, fmt.Sprintf("%s%q:%s", others, name, variant)))
					if strings.Contains(got.text, "not allowed in POST") || strings.Contains(got.text, "read-only") {
						break
					}
				}
			}
		}
		c.expect(200, "admin", "GET "+s.path, "")
		rewind()
	}
}

func TestNoPathOrQueryCausesAFailure(t *testing.T) {
	c := world(t)
	awkward := []string{"%00", "%ff", "..%2f", "%27", "-1", strings.Repeat("x", 3000)}
	for _, endpoint := range c.handler.Routes {
		for _, text := range awkward {
			c.survives(endpoint.Method+" "+wildcard.ReplaceAllString(endpoint.Path, text), attemptAt(endpoint).body)
		}
	}
	for _, s := range samples {
		shown := c.shown(t, s)
		shown["marker"], shown["offset"], shown["limit"], shown["fields"], shown["sort"] = nil, nil, nil, nil, nil
		for name := range shown {
			c.survives("GET "+s.path+"?sort_dir=desc&sort_key="+name, "")
			for _, text := range append(awkward, "", "id=x") {
				c.survives("GET "+s.path+"?"+name+"="+text, "")
			}
		}
	}
}
