package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// mappingsValue is a list of NETWORK:NAME. It is checked as it is set, so that a refusal can say where it came from.
type mappingsValue map[string]string

func (m *mappingsValue) Type() string   { return "mapping" }
func (m *mappingsValue) String() string { return strings.Join(m.GetSlice(), ",") }

func (m *mappingsValue) Set(text string) error {
	if text == "" {
		return nil
	}
	return m.Replace(append(m.GetSlice(), strings.Split(text, ",")...))
}

func (m *mappingsValue) Append(pair string) error { return m.Replace(append(m.GetSlice(), pair)) }

func (m *mappingsValue) Replace(pairs []string) error {
	mappings := mappingsValue{}
	for _, pair := range pairs {
		network, name, _ := strings.Cut(strings.TrimSpace(pair), ":")
		if network == "" || name == "" {
			return fmt.Errorf("%q is not a physical network and a name with a colon between them", pair)
		} else if mappings[network] != "" {
			return fmt.Errorf("physical network %q is named twice", network)
		}
		mappings[network] = name
	}
	*m = mappings
	return nil
}

func (m *mappingsValue) GetSlice() (pairs []string) {
	for _, network := range slices.Sorted(maps.Keys(*m)) {
		pairs = append(pairs, network+":"+(*m)[network])
	}
	return pairs
}
