package plan_test

import (
	"fmt"
	"log/slog"
	"maps"
	"testing"

	"neutrino/agent/gateway/election"
	"neutrino/agent/plan"
	"neutrino/agent/state"
	"neutrino/control/model"
	"neutrino/loader/loadertest"
)

// counter counts the objects that are planned, by project.
type counter map[string]int

func (c counter) Plan(replica *state.Replica, _ *state.View, object state.Ref) *plan.Plan {
	c[replica.Project(object)]++
	return nil
}
func (counter) Removing(state.Ref)     {}
func (counter) Applied([]plan.Outcome) {}

func TestFewChangesGoBeforeManyButOnlyOnce(t *testing.T) {
	replica, planned := state.NewReplica("h1"), counter{}
	engine := plan.NewEngine(replica, election.New(), new(loadertest.Memory).Tables(nil), slog.New(slog.DiscardHandler))
	engine.Add("counter", planned)
	serial := 0
	for _, step := range []struct{ changed, want counter }{
		{counter{"noisy": 100}, counter{"noisy": 100}},
		{counter{"noisy": 100, "quiet": 1}, counter{"quiet": 1}},
		{counter{"quiet": 1}, counter{"noisy": 100, "quiet": 1}},
	} {
		for project, count := range step.changed {
			for range count {
				serial++
				replica.Ports.Set(fmt.Sprint(serial), &model.Port{ID: fmt.Sprint(serial), ProjectID: project})
			}
		}
		for _, changed := range replica.TakeChanges() {
			engine.Touch(changed)
		}
		clear(planned)
		if _, err := engine.Flush(false); err != nil || !maps.Equal(planned, step.want) || engine.Dirty() == (step.want["noisy"] > 0) {
			t.Errorf("after the changes %v it planned %v, with error %v; want %v", step.changed, planned, err, step.want)
		}
	}
}
