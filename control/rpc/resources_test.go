package rpc

import (
	"encoding"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"neutrino/control/model"
)

var record = flag.Bool("record", false, "write each resource's fields to testdata, under its newest version")

// fieldsOf returns a line for each value in a type's JSON.
func fieldsOf(path string, t reflect.Type) (lines []string) {
	switch {
	case t.Kind() == reflect.Pointer:
		return fieldsOf(path, t.Elem())
	case t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return []string{path + " " + t.Name()}
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Map:
		return fieldsOf(path+"[]", t.Elem())
	case t.Kind() != reflect.Struct:
		return []string{path + " " + t.Kind().String()}
	}
	for field := range t.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		lines = append(lines, fieldsOf(path+"."+key, field.Type)...)
	}
	slices.Sort(lines)
	return lines
}

func TestAResourceChangesOnlyWithItsVersion(t *testing.T) {
	for _, resource := range Resources {
		name := resource.Type.Name()
		path := fmt.Sprintf("testdata/%s-%s.txt", name, Catalog()[name].Newest())
		fields := strings.Join(fieldsOf(name, resource.Type), "\n") + "\n"
		if *record {
			if err := os.WriteFile(path, []byte(fields), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if recorded, _ := os.ReadFile(path); string(recorded) != fields {
			t.Errorf("%s differs from %s: if that version has been released, add a Version to its declaration; "+
				"then run go test ./control/rpc -record", name, path)
		}
	}
}

func TestAReleasedAgentGetsNoRuleWithAnAddressGroup(t *testing.T) {
	groups := []model.SecurityGroup{{Rules: []model.SecurityGroupRule{{ID: "narrow", RemoteAddressGroupID: "office"}, {ID: "plain"}}}, {}}
	for version, want := range map[string]int{"1.0": 1, "1.1": 2} {
		body, err := encodeReply(Catalog(), cargoOf[[]model.SecurityGroup](), version, groups)
		if err != nil {
			t.Fatal(err)
		}
		got, err := decodeReply[[]model.SecurityGroup](Catalog(), cargoOf[[]model.SecurityGroup](), body)
		if err != nil || len(got[0].Rules) != want || got[0].Rules[want-1].ID != "plain" {
			t.Errorf("version %s has %+v, %v", version, got, err)
		}
	}
}
