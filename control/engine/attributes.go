package engine

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"neutrino/control/store"
)

// An attribute is a struct field, named by its json tag. It is stored, shown, and
// read-only, unless its api tag says otherwise:
//
//	create, update  a request of that kind may set it (in a nested struct, any may)
//	required        a create must set it
//	admin           only an admin may change it
//	private         only an admin may set it, see it or filter by it
//	hidden          stored, but unknown to clients
//	filter          with hidden: lists can still be filtered by it
//	alias=NAME      a second name for it in filters
//	derived         not stored: Rules.Expand fills it
//	input           neither stored nor shown: only the rules read it
//	null            its zero value is null, both ways, as a nil pointer's is
//	clearable       a request may send null for its zero value
//	quoted          a number that is shown as text, because Neutron shows it so
//	key             indexed under its name, for Find and for filters; on a list of
//	                structs, it indexes those of their attributes that are keys
//	default=V       its value in a new object, unless the request sets another
//	enum=A|B        its values, matched without regard to case
//	min=N, max=N    bounds on a number, or on the length of a text or a list
type attribute struct {
	name     string
	index    []int
	kind     reflect.Type
	flags    flag
	enum     []string
	min, max *int64
	alias    string
	initial  string
}

type flag uint

const (
	onCreate flag = 1 << iota
	onUpdate
	required
	adminOnly
	private
	hidden
	filterable
	derived
	inputOnly
	nullable
	clearable
	quoted
	keyed
)

var flagNames = map[string]flag{
	"create": onCreate, "update": onUpdate, "required": required | onCreate, "admin": adminOnly,
	"private": private, "hidden": hidden, "filter": filterable, "derived": derived, "input": inputOnly,
	"null": nullable, "clearable": clearable, "quoted": quoted, "key": keyed,
}

func (a *attribute) is(anyOf flag) bool { return a.flags&anyOf != 0 }

func (a *attribute) of(object reflect.Value) reflect.Value { return object.FieldByIndex(a.index) }

func (a *attribute) reset(field reflect.Value) {
	if field.SetZero(); a.initial != "" {
		_ = a.decode(a.initial, field) // checked by setOption
	}
}

func (a *attribute) shownTo(caller Caller) bool {
	return !a.is(hidden|inputOnly) && (!a.is(private) || caller.IsAdmin())
}

type schema []*attribute

func (s schema) find(name string) *attribute {
	for _, a := range s {
		if a.name == name {
			return a
		}
	}
	return nil
}

var nestedSchemas sync.Map // reflect.Type to schema

func schemaOf(t reflect.Type) schema {
	if known, ok := nestedSchemas.Load(t); ok {
		return known.(schema)
	}
	s := parseSchema(t)
	nestedSchemas.Store(t, s)
	return s
}

// parseSchema panics on a bad tag, which is a mistake in the program.
func parseSchema(t reflect.Type) (s schema) {
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous || !field.IsExported() || name == "" || name == "-" {
			continue
		}
		a := &attribute{name: name, index: field.Index, kind: field.Type}
		for _, option := range strings.FieldsFunc(field.Tag.Get("api"), func(r rune) bool { return r == ',' }) {
			if !a.setOption(option) {
				panic(fmt.Sprintf("%s.%s has the bad api option %q", t, field.Name, option))
			}
		}
		// A resource's own attribute replaces one of Meta's.
		s = append(slices.DeleteFunc(s, func(other *attribute) bool { return other.name == name }), a)
	}
	return s
}

func (a *attribute) setOption(option string) bool {
	name, value, _ := strings.Cut(option, "=")
	number, err := strconv.ParseInt(value, 10, 64)
	switch name {
	case "enum":
		a.enum = strings.Split(value, "|")
		return true
	case "alias":
		a.alias = value
		return true
	case "default":
		a.initial = value
		return a.decode(value, reflect.New(a.kind).Elem()) == nil
	case "min":
		a.min = &number
		return err == nil
	case "max":
		a.max = &number
		return err == nil
	}
	a.flags |= flagNames[name]
	return flagNames[name] != 0
}

// Object is a resource as a client sees it. Its values are nil, bool, int64, uint64,
// string, []any and Object.
type Object = map[string]any

func (a *attribute) render(object reflect.Value, dialect Dialect) any {
	value := a.of(object)
	if a.is(nullable) && value.IsZero() {
		return nil
	}
	return render(value, dialect)
}

func render(value reflect.Value, dialect Dialect) any {
	switch value.Kind() {
	case reflect.Pointer, reflect.Interface:
		if value.IsNil() {
			return nil
		}
		return render(value.Elem(), dialect)
	case reflect.String:
		return value.String()
	case reflect.Slice:
		list := make([]any, value.Len())
		for i := range list {
			list[i] = render(value.Index(i), dialect)
		}
		return list
	case reflect.Map:
		object := Object{}
		for key, entry := range value.Seq2() {
			object[key.String()] = render(entry, dialect)
		}
		return object
	case reflect.Struct, reflect.Array:
		return renderComposite(value, dialect)
	default:
		if value.CanInt() {
			return value.Int()
		}
		if value.CanUint() {
			return value.Uint()
		}
		return value.Interface()
	}
}

func renderComposite(value reflect.Value, dialect Dialect) any {
	switch typed := value.Interface().(type) {
	case time.Time:
		return dialect.formatTime(typed)
	case Time:
		return dialect.formatTime(typed.Time)
	case encoding.TextMarshaler:
		if text, err := typed.MarshalText(); err == nil && len(text) > 0 {
			return string(text)
		}
		return nil
	}
	object := Object{}
	for _, a := range schemaOf(value.Type()) {
		if !a.is(hidden | inputOnly) {
			object[a.name] = a.render(value, dialect)
		}
	}
	return object
}

// keys lists the index entries of a struct.
func (s schema) keys(object reflect.Value) (keys []store.Key) {
	for _, a := range s {
		if !a.is(keyed) {
			continue
		}
		value := a.of(object)
		if value.Kind() != reflect.Slice {
			keys = append(keys, a.key(value))
			continue
		}
		for i := range value.Len() {
			if item := value.Index(i); isRecord(item.Type()) {
				keys = append(keys, schemaOf(item.Type()).keys(item)...)
			} else {
				keys = append(keys, a.key(item))
			}
		}
	}
	return keys
}

// key leaves zero values out of the index. A true bool is "true".
func (a *attribute) key(value reflect.Value) store.Key {
	if value.IsZero() {
		return store.Key{}
	}
	return store.By(a.name, fmt.Sprint(render(value, Neutron)))
}

var textUnmarshaler = reflect.TypeFor[encoding.TextUnmarshaler]()

// isRecord reports whether a type is written as a JSON object with known attributes.
func isRecord(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && !reflect.PointerTo(t).Implements(textUnmarshaler)
}
