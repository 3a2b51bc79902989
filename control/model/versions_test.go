package model

import (
	"encoding"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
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
	resources := []Resource{Host{}, LoadBalancer{}, Network{}, Port{}, Router{}, SecurityGroup{}}
	if len(resources) != len(Resources()) {
		t.Errorf("the catalog has %d resources, and this test knows %d", len(Resources()), len(resources))
	}
	for _, resource := range resources {
		name := resource.ResourceName()
		path := fmt.Sprintf("testdata/%s-%s.txt", name, Resources()[name].Newest())
		fields := strings.Join(fieldsOf(name, reflect.TypeOf(resource)), "\n") + "\n"
		if *record {
			if err := os.WriteFile(path, []byte(fields), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if recorded, _ := os.ReadFile(path); string(recorded) != fields {
			t.Errorf("%s differs from %s: if that version has been released, add a Version to Resources; "+
				"then run go test ./control/model -record", name, path)
		}
	}
}
