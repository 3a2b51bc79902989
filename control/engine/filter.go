package engine

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// filter is one condition of a list request.
type filter[T any] struct {
	matches func(*T) (bool, error)
	// derived means that the object must be expanded first.
	derived bool
	// key, if set, names an index in which every match has one of the values.
	key    string
	values []string
	// alsoShared means that matches may also be among other projects' objects that the caller sees.
	alsoShared bool
}

func plainFilter[T any](matches func(*T) bool) filter[T] {
	return filter[T]{matches: func(object *T) (bool, error) { return matches(object), nil }}
}

// parseFilter reads one query parameter. Its values are alternatives.
func (r *Resource[T]) parseFilter(tx *Tx, name string, values []string) (filter[T], error) {
	if custom := r.rules(tx).Filters[name]; custom != nil {
		return filter[T]{matches: func(object *T) (bool, error) {
			for _, value := range values {
				if matches, err := custom(tx, object, value); matches || err != nil {
					return matches, err
				}
			}
			return false, nil
		}}, nil
	}
	if matches := TagFilter(name, values); matches != nil {
		return plainFilter(func(object *T) bool { return matches(MetaOf(object).Tags) }), nil
	} else if name == "changed_since" {
		return changedSinceFilter[T](values[0])
	}
	if i := slices.IndexFunc(r.schema, func(a *attribute) bool { return a.alias == name }); i >= 0 && name != "" {
		name = r.schema[i].name
	}
	a := r.queryAttribute(tx, name)
	if a == nil {
		return filter[T]{}, BadRequest("%s is an invalid attribute for filtering %s.", Quote(name), r.spec.Plural)
	}
	if a.kind.Kind() == reflect.Slice && isRecord(a.kind.Elem()) {
		return recordFilter[T](a, values)
	}
	values, err := canonicalValues(a, values)
	for _, s := range r.rules(tx).Sharing {
		if s.Attribute == a.name {
			return filter[T]{matches: func(object *T) (bool, error) {
				shown, err := r.Shows(tx, object, s.Action)
				return matchesAny(shown, values), err
			}}, err
		}
	}
	f := plainFilter(func(object *T) bool {
		return matchesAny(a.render(reflect.ValueOf(object).Elem(), r.spec.Dialect), values)
	})
	f.derived = a.is(derived)
	// Zero values are not in the index.
	zero := func(value string) bool { return value == "" || value == "false" || value == "0" }
	if a.name == "id" || a.is(keyed) && !slices.ContainsFunc(values, zero) {
		f.key, f.values = a.name, values
	}
	return f, err
}

// queryAttribute returns an attribute that the caller may filter or sort by, or nil.
func (r *Resource[T]) queryAttribute(tx *Tx, name string) *attribute {
	if name == "tenant_id" {
		name = "project_id"
	}
	if a := r.schema.find(name); a != nil && (a.shownTo(tx.Caller) || a.is(filterable)) {
		return a
	}
	return nil
}

// canonicalValues writes a filter's values as the attribute's own would be rendered.
func canonicalValues(a *attribute, values []string) ([]string, error) {
	kind := a.kind
	for kind.Kind() == reflect.Pointer || kind.Kind() == reflect.Slice {
		kind = kind.Elem()
	}
	canonical := slices.Clone(values)
	for i, value := range values {
		parsed := reflect.New(kind)
		_, textual := parsed.Interface().(encoding.TextUnmarshaler)
		switch {
		case kind.Kind() == reflect.Bool:
			truth, err := ParseBool(value)
			if err != nil {
				return nil, Invalid("the filter %s: %v.", a.name, err)
			}
			canonical[i] = strconv.FormatBool(truth)
		case (textual || a.enum != nil) && kind != reflect.TypeFor[time.Time]():
			if item := (attribute{enum: a.enum}); item.decode(value, parsed.Elem()) == nil {
				canonical[i] = fmt.Sprint(render(parsed, Neutron))
			}
		}
	}
	return canonical, nil
}

func matchesAny(rendered any, values []string) bool {
	switch typed := rendered.(type) {
	case nil:
		return slices.Contains(values, "")
	case string:
		return slices.Contains(values, typed)
	case []any:
		return slices.ContainsFunc(typed, func(item any) bool { return matchesAny(item, values) })
	}
	return slices.Contains(values, fmt.Sprint(rendered))
}

// recordFilter reads values such as ip_address=10.0.0.1 and ip_address_substr=10.0.
// One entry of the list must match every attribute that is named.
func recordFilter[T any](list *attribute, values []string) (filter[T], error) {
	exact, partial := map[*attribute][]string{}, map[*attribute][]string{}
	for _, pair := range values {
		name, value, ok := strings.Cut(pair, "=")
		name, substring := strings.CutSuffix(name, "_substr")
		a := schemaOf(list.kind.Elem()).find(name)
		if !ok || a == nil || a.is(hidden) {
			return filter[T]{}, BadRequest("The filter %s takes ATTRIBUTE=VALUE, not %s.", list.name, Quote(pair))
		}
		if substring {
			partial[a] = append(partial[a], value)
			continue
		}
		canonical, err := canonicalValues(a, []string{value})
		if err != nil {
			return filter[T]{}, err
		}
		exact[a] = append(exact[a], canonical...)
	}
	f := plainFilter(func(object *T) bool {
		for _, entry := range list.of(reflect.ValueOf(object).Elem()).Seq2() {
			if recordMatches(entry, exact, partial) {
				return true
			}
		}
		return false
	})
	f.derived = list.is(derived)
	for _, a := range schemaOf(list.kind.Elem()) {
		if list.is(keyed) && a.is(keyed) && exact[a] != nil {
			f.key, f.values = a.name, exact[a]
		}
	}
	return f, nil
}

func recordMatches(entry reflect.Value, exact, partial map[*attribute][]string) bool {
	for a, values := range exact {
		if !matchesAny(a.render(entry, Neutron), values) {
			return false
		}
	}
	for a, parts := range partial {
		text, _ := a.render(entry, Neutron).(string)
		if !slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) }) {
			return false
		}
	}
	return true
}

// TagFilter returns the test that a query parameter asks for, or nil if it is not about tags.
func TagFilter(name string, values []string) func(held []string) bool {
	if !slices.Contains([]string{"tags", "tags-any", "not-tags", "not-tags-any"}, name) {
		return nil
	}
	tags := sortedSet(strings.Split(strings.Join(values, ","), ","))
	return func(held []string) bool {
		common := 0
		for _, tag := range sortedSet(held) {
			if _, found := slices.BinarySearch(tags, tag); found {
				common++
			}
		}
		matches := common == len(tags) || common > 0 && strings.HasSuffix(name, "-any")
		return matches != strings.HasPrefix(name, "not-")
	}
}

func changedSinceFilter[T any](value string) (filter[T], error) {
	since, err := time.Parse(time.RFC3339, value)
	if err != nil {
		since, err = time.Parse(time.RFC3339, value+"Z")
	}
	if err != nil {
		return filter[T]{}, Invalid("changed_since is %s: write a time such as 2026-01-02T03:04:05Z.", Quote(value))
	}
	return plainFilter(func(object *T) bool { return !MetaOf(object).UpdatedAt.Before(since) }), nil
}
