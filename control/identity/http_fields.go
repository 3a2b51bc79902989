package identity

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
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

// name keeps the present one if the body has none.
func (f *fields) name(into *string) {
	if f.text("name", into, longestText); strings.TrimSpace(*into) == "" || strings.ContainsFunc(*into, unicode.IsControl) {
		f.refuse("The name must not be blank or hold control characters.")
	}
}

func (f *fields) account(into *account) {
	f.name(&into.Name)
	f.text("description", &into.Description, longestText)
	f.take("enabled", &into.Enabled)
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
