package engine_test

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"neutrino/control/engine"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// The engine knows no resource, so these tests bring two of their own.

type rack struct {
	engine.Meta
	Shared  bool   `json:"shared" api:"create,update,admin"`
	Height  int    `json:"height" api:"create,update,min=1,default=42"`
	Label   string `json:"label" api:"key,alias=sticker"`
	Summary string `json:"summary" api:"derived"`
	Note    string `json:"note" api:"create,input"`
}

type device struct {
	engine.Meta
	RackID string `json:"rack_id" api:"hidden,key"`
	Serial string `json:"serial" api:"create"`
	Watts  int    `json:"watts" api:"create,update,default=100"`
}

var (
	racks   = engine.Declare[rack](engine.Spec{Singular: "rack", Quota: true})
	devices = engine.Declare[device](engine.Spec{
		Dialect: engine.Octavia, Singular: "device", Path: "racks/{rack_id}/devices", Parent: racks, ParentAttribute: "rack_id", Quota: true,
	})

	alice = engine.Caller{ProjectID: "alpha", Roles: []string{engine.RoleMember}}
	bob   = engine.Caller{ProjectID: "beta", Roles: []string{engine.RoleMember}}
)

type fixture struct {
	*testing.T
	*engine.Engine
	rackRules *engine.Rules[rack]
	casts     []rpc.Change
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	database := must(store.Open(t.Context(), filepath.Join(t.TempDir(), "db")))
	t.Cleanup(func() { _ = database.Close() })
	f := &fixture{T: t, Engine: &engine.Engine{Registry: &engine.Registry{}, Store: database, Now: time.Now}}
	database.OnCommit(func(changes []rpc.Change) { f.casts = append(f.casts, changes...) })
	f.rackRules = racks.Register(f.Registry, engine.Rules[rack]{
		Shared: func(_ *engine.Tx, r *rack) (engine.Access, error) { return engine.GrantedIf(r.Shared), nil },
	})
	devices.Register(f.Registry, engine.Rules[device]{})
	return f
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// as runs a write that must succeed.
func (f *fixture) as(caller engine.Caller, write func(*engine.Tx)) {
	f.Helper()
	if err := f.Write(f.Context(), caller, func(tx *engine.Tx) error { write(tx); return nil }); err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) newRack(caller engine.Caller, given engine.Input) (r *rack) {
	f.as(caller, func(tx *engine.Tx) { r = must(racks.CreateFrom(tx, "", given)) })
	return r
}

func (f *fixture) equal(what string, got any, want string) {
	f.Helper()
	if fmt.Sprint(got) != want {
		f.Errorf("%s: got %v, want %s", what, got, want)
	}
}

// status is the HTTP status that a call's result would get.
func status(_ any, err error) int {
	if refusal, ok := errors.AsType[*engine.Error](err); ok {
		return refusal.Status
	} else if err != nil {
		return 500
	}
	return 200
}

func path(values map[string]string) func(string) string {
	return func(name string) string { return values[name] }
}

func TestRulesAndHooksRunInOrder(t *testing.T) {
	f := newFixture(t)
	var ran []string
	note := func(name string) error { ran = append(ran, name); return nil }
	hook := func(name string) engine.Hook[rack] {
		return func(tx *engine.Tx, before, after *rack) error {
			return note(fmt.Sprintf("%s:%t>%t,stored=%d", name, before != nil, after != nil, must(racks.Count(tx, store.Key{}))))
		}
	}
	f.rackRules.Create = func(*engine.Tx, *rack, engine.Input) error { return note("create") }
	f.rackRules.Created = func(*engine.Tx, *rack, engine.Input) error { return note("created") }
	f.rackRules.Delete = func(*engine.Tx, *rack) error { return note("delete") }
	f.rackRules.Before(hook("a"), hook("b")).After(hook("c"), hook("d"))

	r := f.newRack(alice, nil)
	f.equal("a create", ran, "[create a:false>true,stored=0 b:false>true,stored=0 c:false>true,stored=1 d:false>true,stored=1 created]")
	f.as(alice, func(tx *engine.Tx) {
		ran = nil
		f.equal("saving a status", racks.SaveStatus(tx, r), "<nil>")
		f.equal("a status", ran, "[a:true>true,stored=1 b:true>true,stored=1 c:true>true,stored=1 d:true>true,stored=1]")
		ran, tx.PathValue = nil, path(map[string]string{"id": r.ID})
		f.equal("deleting", errors.Join(racks.DeleteObject(tx), racks.Remove(tx, r.ID), racks.Touch(tx, r.ID)), "<nil>")
		f.equal("a delete, and nothing for an object that is gone", ran, "[delete c:true>false,stored=0 d:true>false,stored=0]")
	})
}

func TestWhatIsStored(t *testing.T) {
	f := newFixture(t)
	f.rackRules.Before(func(_ *engine.Tx, _, r *rack) error {
		r.Label, r.Summary = "row-"+r.Name, "derived"
		return nil
	})
	r := f.newRack(alice, engine.Input{"name": "a", "note": "only for the rules"})
	f.equal("the stored attributes", []any{r.Height, r.Label, r.Summary + r.Note, r.Revision}, "[42 row-a  1]")
	f.as(alice, func(tx *engine.Tx) {
		f.equal("the revision after a status", []any{racks.SaveStatus(tx, r), must(racks.Get(tx, r.ID)).Revision}, "[<nil> 1]")
		f.equal("the revision after an update", must(racks.UpdateFrom(tx, r.ID, engine.Input{"name": "b"})).Revision, "2")
		for label, want := range map[string]string{"row-a": "0", "row-b": "1"} {
			page := must(racks.ListObjects(withPath(tx, nil), engine.ListQuery{Filters: url.Values{"sticker": {label}}}))
			f.equal("racks with the sticker "+label, len(page.IDs), want)
		}
	})
}

func withPath(tx *engine.Tx, values map[string]string) *engine.Tx {
	tx.PathValue = path(values)
	return tx
}

func TestAHookThatRefusesUndoesEverything(t *testing.T) {
	f := newFixture(t)
	const slots store.Pool = "slots"
	refuse := true
	f.rackRules.After(func(tx *engine.Tx, _, r *rack) error {
		if r == nil {
			return nil
		}
		tx.Log(rpc.ScopeAll, rpc.NetworkUpdate, r.ID)
		must(devices.CreateFrom(tx, r.ID, nil))
		return slots.Claim(tx, store.Uint(1), r.ID)
	}, func(*engine.Tx, *rack, *rack) error {
		if refuse {
			return engine.Conflict("No", "no")
		}
		return nil
	})
	err := f.Write(t.Context(), alice, func(tx *engine.Tx) error {
		_, err := racks.CreateFrom(tx, "", nil)
		return err
	})
	f.equal("the refusal", status(nil, err), "409")
	f.equal("casts", len(f.casts), "0")
	f.as(alice, func(tx *engine.Tx) {
		f.equal("racks, devices and claims", []int{len(must(racks.All(tx))), len(must(devices.All(tx))), must(slots.Count(tx))}, "[0 0 0]")
	})

	refuse = false
	r := f.newRack(alice, nil)
	f.equal("the first number, and casts", []any{r.Number, len(f.casts)}, "[1 1]")
	f.as(alice, func(tx *engine.Tx) {
		f.equal("claims once their owner is removed", []any{racks.Remove(tx, r.ID), must(slots.Count(tx))}, "[<nil> 0]")
	})
}

func TestAReadThatNeedsAWriteIsRepeatedAsOne(t *testing.T) {
	f := newFixture(t)
	var writing []bool
	err := f.Read(t.Context(), alice, func(tx *engine.Tx) error {
		writing = append(writing, tx.Sequence() != 0)
		if err := tx.NeedWrite(); err != nil {
			return fmt.Errorf("wrapped: %w", err)
		}
		return racks.Insert(tx, &rack{})
	})
	f.equal("the attempts", []any{writing, err}, "[[false true] <nil>]")
	f.as(engine.System, func(tx *engine.Tx) { f.equal("racks", len(must(racks.All(tx))), "1") })
}

func TestWhoSeesAndOwnsAnObject(t *testing.T) {
	f := newFixture(t)
	objects := []*rack{
		f.newRack(alice, nil),
		f.newRack(engine.System, engine.Input{"tenant_id": "alpha", "shared": true}),
		f.newRack(engine.System, nil), // it has no project
	}
	for _, c := range []struct {
		caller              engine.Caller
		lookup, owned, list string
	}{
		{alice, "[200 200 404]", "[200 200 404]", "2"},
		{bob, "[404 200 404]", "[404 403 404]", "1"},
		{engine.Caller{Roles: []string{engine.RoleMember}}, "[404 200 404]", "[404 403 404]", "1"},
		{engine.System, "[200 200 200]", "[200 200 200]", "3"},
	} {
		f.as(c.caller, func(tx *engine.Tx) {
			var lookup, owned []int
			for _, r := range objects {
				lookup, owned = append(lookup, status(racks.Lookup(tx, r.ID))), append(owned, status(racks.Owned(tx, r.ID)))
			}
			f.equal(fmt.Sprint(c.caller, " looks up"), lookup, c.lookup)
			f.equal(fmt.Sprint(c.caller, " owns"), owned, c.owned)
			f.equal(fmt.Sprint(c.caller, " lists"), len(must(racks.ListObjects(withPath(tx, nil), engine.ListQuery{})).IDs), c.list)
		})
	}
	f.as(alice, func(tx *engine.Tx) {
		f.equal("creating for another project", status(racks.CreateFrom(tx, "", engine.Input{"project_id": "beta"})), "400")
		f.equal("changing an admin's attribute", status(racks.UpdateFrom(tx, objects[1].ID, engine.Input{"shared": false})), "403")
		f.equal("repeating its value", status(racks.UpdateFrom(tx, objects[1].ID, engine.Input{"shared": true})), "200")
	})
}

func TestANestedObjectIsReachedOnlyThroughItsParent(t *testing.T) {
	f := newFixture(t)
	home, other := f.newRack(alice, nil), f.newRack(alice, nil)
	var d *device
	f.as(engine.System, func(tx *engine.Tx) { d = must(devices.CreateFrom(tx, home.ID, nil)) })
	f.equal("the project", d.ProjectID, "alpha")
	f.as(alice, func(tx *engine.Tx) {
		for parent, want := range map[*rack]string{home: "[200 1]", other: "[404 0]"} {
			withPath(tx, map[string]string{"rack_id": parent.ID, "id": d.ID})
			f.equal("show and list", []int{status(devices.ShowObject(tx)), len(must(devices.ListObjects(tx, engine.ListQuery{})).IDs)}, want)
		}
	})
	f.as(bob, func(tx *engine.Tx) {
		f.equal("creating below another project's", status(devices.CreateFrom(tx, home.ID, nil)), "404")
	})
}

func TestUpdatesResetAndSkip(t *testing.T) {
	f := newFixture(t)
	r := f.newRack(alice, nil)
	f.as(alice, func(tx *engine.Tx) {
		d := must(devices.CreateFrom(tx, r.ID, engine.Input{"watts": "7", "serial": "x"}))
		for _, step := range []struct {
			given engine.Input
			want  string
		}{
			{engine.Input{"watts": 7, "serial": "ignored"}, "[<nil> 7 x 1]"},
			{engine.Input{"watts": nil}, "[<nil> 100 x 2]"},
		} {
			err := devices.UpdateIfDifferent(tx, d, step.given)
			d = must(devices.Get(tx, d.ID))
			f.equal("watts, serial and revision", []any{err, d.Watts, d.Serial, d.Revision}, step.want)
		}
		f.equal("null in Neutron's dialect", status(racks.UpdateFrom(tx, r.ID, engine.Input{"height": nil})), "400")
	})
}

func TestAQuotaCountsTheOwningProject(t *testing.T) {
	f := newFixture(t)
	f.DefaultQuotas = map[string]int{"rack": 1, "device": 0}
	r := f.newRack(alice, nil)
	f.newRack(bob, nil)
	f.as(engine.System, func(tx *engine.Tx) {
		f.equal("an admin's rack for alpha", status(racks.CreateFrom(tx, "", engine.Input{"project_id": "alpha"})), "409")
		f.equal("an admin's device in alpha's rack", status(devices.CreateFrom(tx, r.ID, nil)), "403")
	})
}

func TestABulkCountsItsProjectOnce(t *testing.T) {
	f := newFixture(t)
	f.DefaultQuotas = map[string]int{"rack": 3}
	counts := 0
	racks.Register(f.Registry, engine.Rules[rack]{AlsoUses: func(*engine.Tx, string) (int, error) {
		counts++
		return 0, nil
	}})
	f.as(alice, func(tx *engine.Tx) {
		var statuses []int
		for range 4 {
			statuses = append(statuses, status(racks.CreateFrom(tx, "", nil)))
		}
		f.equal("four racks", statuses, "[200 200 200 409]")
	})
	f.equal("counts", counts, "1")
}

func TestAnActionNeedsOwnershipUnlessItReads(t *testing.T) {
	f := newFixture(t)
	r := f.newRack(engine.System, engine.Input{"project_id": "alpha", "shared": true})
	handle := func(*engine.Tx, *rack) (any, error) { return nil, nil }
	get, put := racks.Action(f.Registry, "GET power", handle), racks.Action(f.Registry, "PUT power", handle)
	f.equal("the path", put.Path, "racks/{id}/power")
	f.as(bob, func(tx *engine.Tx) {
		withPath(tx, map[string]string{"id": r.ID})
		f.equal("another project", []int{status(get.Handle(tx)), status(put.Handle(tx))}, "[200 403]")
	})
	f.as(alice, func(tx *engine.Tx) {
		withPath(tx, map[string]string{"id": r.ID})
		for revision, want := range map[int64]string{1: "200", 2: "412"} {
			tx.Revisions = []int64{revision}
			f.equal(fmt.Sprint("If-Match ", revision), status(put.Handle(tx)), want)
		}
	})
}

func TestTagFilters(t *testing.T) {
	held := [][]string{nil, {"a"}, {"a", "a"}, {"b", "a", "c"}}
	for name, want := range map[string][]bool{
		"tags": {false, false, false, true}, "tags-any": {false, true, true, true},
		"not-tags": {true, true, true, false}, "not-tags-any": {true, false, false, false},
	} {
		var got []bool
		for _, tags := range held {
			got = append(got, engine.TagFilter(name, []string{"b,a", "a"})(tags))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s=a,b on %q: got %v, want %v", name, held, got, want)
		}
	}
}

func TestMistakesInADeclarationAreNamed(t *testing.T) {
	f := newFixture(t)
	type unknown struct {
		engine.Meta
		Size int `json:"size" api:"writable"`
	}
	type badDefault struct {
		engine.Meta
		Size int `json:"size" api:"min=1,default=0"`
	}
	for want, mistake := range map[string]func(){
		`engine_test.unknown.Size has the bad api option "writable"`:     func() { engine.Declare[unknown](engine.Spec{Singular: "x"}) },
		`engine_test.badDefault.Size has the bad api option "default=0"`: func() { engine.Declare[badDefault](engine.Spec{Singular: "x"}) },
		"the resource spare is declared but not registered": func() {
			f.as(alice, func(tx *engine.Tx) { _ = engine.Declare[rack](engine.Spec{Singular: "spare"}).Insert(tx, &rack{}) })
		},
	} {
		func() {
			defer func() { f.equal("the panic", recover(), want) }()
			mistake()
		}()
	}
}
