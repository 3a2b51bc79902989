//go:build root && long

package released

import (
	"fmt"
	"testing"
)

// commandFields runs the commands that inspect a host, and returns the path of each field in their JSON.
func (s *site) commandFields(t *testing.T, binary string) map[string]bool {
	t.Helper()
	h, fields := s.hosts[0], map[string]bool{}
	for _, arguments := range [][]string{
		{"status"}, {"flows"}, {"drops"}, {"where", s.front.String()},
		{"trace", "--from", h.public.Name, "--to", fmt.Sprint(s.hosts[1].member.V4(), ":", echoPort)},
	} {
		output := h.Run(t, append([]string{binary, arguments[0], "--json"}, arguments[1:]...)...)
		addFields(fields, arguments[0]+" --json: ", decode[any](t, []byte(output)))
	}
	return fields
}

func addFields(fields map[string]bool, path string, tree any) {
	switch tree := tree.(type) {
	case []any:
		for _, item := range tree {
			addFields(fields, path+"[]", item)
		}
	case map[string]any:
		for key, value := range tree {
			fields[path+"."+key] = true
			addFields(fields, path+"."+key, value)
		}
	}
}
