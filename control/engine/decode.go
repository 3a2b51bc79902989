package engine

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Limits on what an attribute holds, unless its tag sets another.
const (
	MaxTextLength = 255
	MaxListLength = 1024
	// MaxFreeFormBytes bounds an object whose keys are the client's own, such as binding:profile.
	MaxFreeFormBytes = 4095
)

// Input is a JSON object from a request, with its numbers as json.Number.
type Input map[string]any

// Has reports whether the request named an attribute, even as null.
func (in Input) Has(name string) bool {
	_, given := in[name]
	return given
}

// Decode fills a struct, such as an action's body, as loosely as Neutron does: numbers
// and booleans may come as text. It refuses attributes that the struct lacks.
func (in Input) Decode(into any) error {
	if err := decodeRecord(in, reflect.ValueOf(into).Elem()); err != nil {
		return BadRequest("Invalid request body: %v.", err)
	}
	return nil
}

func decodeRecord(in map[string]any, into reflect.Value) error {
	s := schemaOf(into.Type())
	for _, name := range slices.Sorted(maps.Keys(in)) {
		a := s.find(name)
		if a == nil || a.is(hidden) {
			return fmt.Errorf("unrecognized attribute %s", Quote(name))
		}
		if err := a.decode(in[name], a.of(into)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	for _, a := range s {
		if a.is(required) && in[a.name] == nil {
			return fmt.Errorf("the attribute '%s' is required", a.name)
		}
	}
	return nil
}

// decode replaces a value with what the client sent.
func (a *attribute) decode(raw any, into reflect.Value) error {
	into.SetZero()
	switch kind := into.Kind(); {
	case raw == nil && (a.is(nullable|clearable) || kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map):
		return nil
	case raw == nil:
		return errors.New("it cannot be null")
	case raw == "" && a.is(nullable):
		return nil
	case kind == reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		return a.decode(raw, into.Elem())
	}
	if target, ok := into.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return decodeTextual(raw, target)
	}
	switch into.Kind() {
	case reflect.String:
		return a.decodeString(raw, into)
	case reflect.Bool:
		value, err := ParseBool(ScalarText(raw))
		into.SetBool(value)
		return err
	case reflect.Slice:
		return a.decodeList(raw, into)
	case reflect.Struct, reflect.Map:
		object, ok := raw.(map[string]any)
		if !ok {
			return fmt.Errorf("%s is not an object", Quote(raw))
		}
		if into.Kind() == reflect.Map {
			return a.decodeFreeForm(object, into)
		}
		return decodeRecord(object, into)
	case reflect.Interface:
		into.Set(reflect.ValueOf(raw))
		return nil
	default:
		return a.decodeInteger(raw, into)
	}
}

// ScalarText writes a JSON value as text. It is empty for a list or an object.
func ScalarText(raw any) string {
	switch raw.(type) {
	case string, json.Number, bool, int, int64, float64:
		return fmt.Sprint(raw)
	}
	return ""
}

// Quote shows a client's value in a message, cut short.
func Quote(raw any) string { return fmt.Sprintf("'%.80s'", fmt.Sprint(raw)) }

// ParseBool takes what Neutron takes for a boolean.
func ParseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "1":
		return true, nil
	case "false", "0":
		return false, nil
	}
	return false, fmt.Errorf("%s cannot be converted to boolean", Quote(text))
}

// IsText reports whether every database can store a string.
func IsText(text string) bool { return utf8.ValidString(text) && !strings.ContainsRune(text, 0) }

func (a *attribute) decodeString(raw any, into reflect.Value) error {
	text, ok := raw.(string)
	if !ok {
		return fmt.Errorf("%s is not a valid string", Quote(raw))
	}
	if err := a.checkLength(utf8.RuneCountInString(text), MaxTextLength, "characters"); err != nil {
		return err
	}
	if !IsText(text) {
		return errors.New("text must be UTF-8, without a NUL character")
	}
	if a.enum != nil {
		i := slices.IndexFunc(a.enum, func(choice string) bool { return strings.EqualFold(choice, text) })
		if i < 0 {
			return fmt.Errorf("%s is not one of %s", Quote(text), strings.Join(a.enum, ", "))
		}
		text = a.enum[i]
	}
	into.SetString(text)
	return nil
}

func (a *attribute) checkLength(length int, limit int64, unit string) error {
	if a.max != nil {
		limit = *a.max
	}
	if int64(length) > limit {
		return fmt.Errorf("it exceeds the maximum length of %d %s", limit, unit)
	}
	if a.min != nil && int64(length) < *a.min {
		return fmt.Errorf("it is below the minimum length of %d", *a.min)
	}
	return nil
}

func (a *attribute) decodeInteger(raw any, into reflect.Value) error {
	n, err := strconv.ParseInt(ScalarText(raw), 10, 64)
	switch {
	case err != nil:
		return fmt.Errorf("%s is not an integer", Quote(raw))
	case a.min != nil && n < *a.min:
		return fmt.Errorf("%d is too small: the minimum is %d", n, *a.min)
	case a.max != nil && n > *a.max:
		return fmt.Errorf("%d is too large: the maximum is %d", n, *a.max)
	case into.CanInt() && !into.OverflowInt(n):
		into.SetInt(n)
	case into.CanUint() && n >= 0 && !into.OverflowUint(uint64(n)):
		into.SetUint(uint64(n))
	default:
		return fmt.Errorf("%d is out of range", n)
	}
	return nil
}

func (a *attribute) decodeList(raw any, into reflect.Value) error {
	list, ok := raw.([]any)
	if !ok {
		return fmt.Errorf("%s is not a list", Quote(raw))
	}
	if err := a.checkLength(len(list), MaxListLength, "entries"); err != nil {
		return err
	}
	into.Set(reflect.MakeSlice(into.Type(), len(list), len(list)))
	item := attribute{enum: a.enum, flags: a.flags & (derived | inputOnly)}
	for i, entry := range list {
		if err := item.decode(entry, into.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

// decodeFreeForm takes any JSON object that fits the map's type.
func (a *attribute) decodeFreeForm(object map[string]any, into reflect.Value) error {
	// A part, such as a new listener's pool, is not stored as it came: its own attributes bound it, and read its numbers.
	if part, isPart := into.Addr().Interface().(*Object); isPart && a.is(derived|inputOnly) {
		*part = object
		return nil
	}
	encoded, err := json.Marshal(object)
	if err != nil {
		return err
	}
	if len(encoded) > MaxFreeFormBytes {
		return fmt.Errorf("it exceeds the limit of %d bytes", MaxFreeFormBytes)
	}
	if json.Unmarshal(encoded, into.Addr().Interface()) != nil {
		return fmt.Errorf("%s has a value of the wrong type", Quote(object))
	}
	return nil
}

func decodeTextual(raw any, into encoding.TextUnmarshaler) (err error) {
	text := ScalarText(raw)
	if text == "" || len(text) > MaxTextLength {
		return fmt.Errorf("%s is not a valid string of at most %d characters", Quote(raw), MaxTextLength)
	}
	switch target := into.(type) {
	case *netip.Addr:
		*target, err = parseAddress(text)
	case *netip.Prefix:
		*target, err = ParsePrefix(text)
	default:
		err = into.UnmarshalText([]byte(text))
	}
	return err
}

func parseAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(text)
	if err != nil || address.Zone() != "" || address.Is4In6() {
		return netip.Addr{}, fmt.Errorf("%s is not a valid IP address", Quote(text))
	}
	return address, nil
}

// ParsePrefix takes a lone address as a prefix of full length, and keeps host bits.
func ParsePrefix(text string) (netip.Prefix, error) {
	if address, err := parseAddress(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil || prefix.Addr().Is4In6() {
		return netip.Prefix{}, fmt.Errorf("%s is not a valid IP address or CIDR", Quote(text))
	}
	return prefix, nil
}

func sortedSet(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }
