package released

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"neutrino/test/lab"
)

// release is a commit, which names a folder of testdata.
type release string

func eachRelease(t *testing.T, test func(*testing.T, release)) {
	t.Parallel()
	for _, commit := range Commits {
		t.Run(commit, func(t *testing.T) { test(t, release(commit)) })
	}
}

// read returns a file as the release wrote it.
func (r release) read(t *testing.T, name string) []byte {
	t.Helper()
	file, err := os.Open(filepath.Join("testdata", string(r), name))
	if err != nil {
		t.Fatalf("%v: record the release with `go run ./test/released/record`", err)
	}
	defer file.Close()
	var reader io.Reader = file
	if strings.HasSuffix(name, ".gz") {
		reader, err = gzip.NewReader(file)
		lab.Must(t, err)
	}
	content, err := io.ReadAll(reader)
	lab.Must(t, err)
	return content
}

// stateDir returns a new folder that holds one of the release's files.
func (r release) stateDir(t *testing.T, name string) string {
	t.Helper()
	dir := t.TempDir()
	lab.Must(t, os.WriteFile(filepath.Join(dir, strings.TrimSuffix(name, ".gz")), r.read(t, name), 0o600))
	return dir
}

func decode[V any](t *testing.T, text []byte) (value V) {
	t.Helper()
	lab.Must(t, json.Unmarshal(text, &value))
	return value
}

// checkWhole fails the test for each field that the release had, and that today's JSON lacks or has changed.
func checkWhole(t *testing.T, what string, released, today any) {
	t.Helper()
	plain := func(value any) any {
		text, err := json.Marshal(value)
		lab.Must(t, err)
		return decode[any](t, text)
	}
	for _, loss := range losses(what, plain(released), plain(today)) {
		t.Error(loss)
	}
}

// losses allows new fields, but no other difference.
func losses(path string, released, today any) (found []string) {
	switch released := released.(type) {
	case map[string]any:
		if today, isObject := today.(map[string]any); isObject {
			for _, key := range slices.Sorted(maps.Keys(released)) {
				if value, kept := today[key]; kept {
					found = append(found, losses(path+"."+key, released[key], value)...)
				} else {
					found = append(found, fmt.Sprintf("%s.%s is gone: the release had %v", path, key, released[key]))
				}
			}
			return found
		}
	case []any:
		if today, isList := today.([]any); isList && len(today) == len(released) {
			for i := range released {
				found = append(found, losses(fmt.Sprintf("%s[%d]", path, i), released[i], today[i])...)
			}
			return found
		}
	}
	if !reflect.DeepEqual(released, today) {
		found = append(found, fmt.Sprintf("%s is %v: the release had %v", path, today, released))
	}
	return found
}

func TestOnlyNewFieldsAreAllowed(t *testing.T) {
	released := decode[any](t, []byte(`{"a": [{"b": 1}], "c": null}`))
	for today, want := range map[string]int{
		`{"a": [{"b": 1, "new": 2}], "c": null, "new": 3}`: 0,
		`{"a": [{"b": "1"}], "c": null}`:                   1,
		`{"a": [{"b": 1}, {"b": 1}], "c": null}`:           1,
		`{"a": [{}]}`:                                      2,
		`{"a": null, "c": ""}`:                             2,
	} {
		if got := losses("", released, decode[any](t, []byte(today))); len(got) != want {
			t.Errorf("%s has the losses %q, want %d", today, got, want)
		}
	}
}
