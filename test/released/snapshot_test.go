package released

import (
	"bytes"
	"testing"

	"neutrino/agent/snapshot"
	"neutrino/control/rpc"
	"neutrino/test/lab"
)

// snapshotLines reads the snapshot without today's code. The first line is the header.
func (r release) snapshotLines(t *testing.T) (lines []any) {
	t.Helper()
	for line := range bytes.Lines(r.read(t, SnapshotFile)) {
		_, text, _ := bytes.Cut(line, []byte(" "))
		lines = append(lines, decode[any](t, text))
	}
	return lines
}

// snapshotObjects returns what is left after the snapshot's last line, by kind and id.
func (r release) snapshotObjects(t *testing.T) map[string]map[string]any {
	t.Helper()
	objects := map[string]map[string]any{}
	for _, line := range r.snapshotLines(t)[1:] {
		for kind, value := range line.(map[string]any) {
			changes, _ := value.(map[string]any)
			for id, object := range changes {
				if objects[kind] == nil {
					objects[kind] = map[string]any{}
				}
				if objects[kind][id] = object; object == nil {
					delete(objects[kind], id)
				}
			}
		}
	}
	return objects
}

func TestTheSnapshotIsWhole(t *testing.T) {
	eachRelease(t, func(t *testing.T, r release) {
		owner := snapshot.Owner{Host: Host, DatabaseID: valuesOf("database_id", r.snapshotLines(t))[0]}
		restored, err := snapshot.NewStore(r.stateDir(t, SnapshotFile)).Restore(owner, true)
		lab.Must(t, err)
		objects, count := r.snapshotObjects(t), 0
		for _, kind := range []string{"hosts", "networks", "ports", "security_groups", "routers", "load_balancers"} {
			if len(objects[kind]) == 0 {
				t.Errorf("the recorded snapshot has no %s", kind)
			}
		}
		for _, ofKind := range objects {
			count += len(ofKind)
		}
		got := map[string]map[string]any{}
		for _, resource := range rpc.Resources {
			got[resource.Plural] = map[string]any{}
			for ref, object := range restored.ByRef {
				if ref.Kind == resource.Kind {
					got[resource.Plural][ref.ID] = object
				}
			}
		}
		checkWhole(t, "snapshot", objects, got)
		if len(restored.ByRef) != count || restored.TunnelType != TunnelType {
			t.Errorf("%d objects were restored for %s tunnels, and the release's journal leaves %d for %s", len(restored.ByRef), restored.TunnelType, count, TunnelType)
		}
	})
}
