package rpc

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"neutrino/control/model"
)

// Three releases, each with its own Go type for one resource. The second adds a field whose
// default is not zero, and the third turns one address into a list.
type (
	widget1 struct {
		Number  int64  `json:"number"`
		Address string `json:"address"`
	}
	widget2 struct {
		Number  int64  `json:"number"`
		Address string `json:"address"`
		Weight  int    `json:"weight"`
	}
	widget3 struct {
		Number    int64    `json:"number"`
		Addresses []string `json:"addresses"`
		Weight    int      `json:"weight"`
	}
)

func init() {
	for _, widget := range []any{widget1{}, widget2{}, widget3{}} {
		resourceNames[reflect.TypeOf(widget)] = "Widget"
	}
}

var widgetHistory = model.History{
	{Name: "1.0"},
	{Name: "1.1", Up: func(w model.Object) error {
		w["weight"] = 1
		return nil
	}},
	{
		Name: "2.0",
		Up: func(w model.Object) error {
			w["addresses"] = []any{w["address"]}
			delete(w, "address")
			return nil
		},
		Down: func(w model.Object) error {
			addresses, _ := w["addresses"].([]any)
			if len(addresses) != 1 {
				return fmt.Errorf("widget %v has %d addresses", w["number"], len(addresses))
			}
			w["address"] = addresses[0]
			delete(w, "addresses")
			return nil
		},
	},
}

var (
	release1 = model.Catalog{"Widget": widgetHistory[:1]}
	release2 = model.Catalog{"Widget": widgetHistory[:2]}
	release3 = model.Catalog{"Widget": widgetHistory}
	// release4 has dropped the oldest version.
	release4 = model.Catalog{"Widget": widgetHistory[1:]}
)

type page[Widget any] struct {
	Widgets []Widget `json:"widgets"`
	Next    string   `json:"next"`
}

type muxCaller struct{ *Mux }

func (c muxCaller) Request(ctx context.Context, _ Topic, verb string, body []byte) ([]byte, Origin, error) {
	reply, err := c.Dispatch(ctx, "h1", verb, body)
	return reply, Origin{}, err
}

func serving[Reply any](release model.Catalog, reply Reply) Caller {
	mux := &Mux{Catalog: release}
	Call[None, Reply]{TopicL2, "get"}.Handle(mux, func(context.Context, string, None) (Reply, error) { return reply, nil })
	return muxCaller{mux}
}

func get[Reply any](t *testing.T, release model.Catalog, server Caller) (Reply, error) {
	return Call[None, Reply]{TopicL2, "get"}.Do(context.WithValue(t.Context(), CatalogKey{}, release), server, None{})
}

func reads[Reply any](t *testing.T, release model.Catalog, server Caller, want Reply) {
	t.Helper()
	if got, err := get[Reply](t, release, server); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

// large does not survive a float64.
const large = 1<<62 + 1

func TestANewerServerWritesWhatEachAgentReads(t *testing.T) {
	widget := widget3{large, []string{"a"}, 7}
	server := serving(release3, []widget3{widget, widget})
	reads(t, release1, server, []widget1{{large, "a"}, {large, "a"}})
	reads(t, release2, server, []widget2{{large, "a", 7}, {large, "a", 7}})
	reads(t, release3, server, []widget3{widget, widget})

	reads(t, release1, serving(release3, page[widget3]{[]widget3{widget}, "more"}), page[widget1]{[]widget1{{large, "a"}}, "more"})
	reads(t, release1, serving(release3, page[widget3]{}), page[widget1]{})
	reads(t, release1, serving(release3, &widget), &widget1{large, "a"})
	reads(t, release1, serving(release3, (*widget3)(nil)), (*widget1)(nil))
}

func TestANewerAgentReadsWhatEachServerWrites(t *testing.T) {
	reads(t, release3, serving(release1, widget1{large, "a"}), widget3{large, []string{"a"}, 1})
	reads(t, release3, serving(release2, widget2{large, "a", 7}), widget3{large, []string{"a"}, 7})
}

func TestWhatCannotBeSaidIsRefused(t *testing.T) {
	_, oldAgent := get[widget1](t, release1, serving(release4, widget3{}))
	_, oldServer := get[widget3](t, release4, serving(release1, widget1{}))
	_, tooRich := get[widget2](t, release2, serving(release3, widget3{5, []string{"a", "b"}, 1}))
	for want, err := range map[string]error{
		`no version of Widget is common: the agent reads "1.0" and the server writes "1.1, 2.0": upgrade the older`: oldAgent,
		`the agent reads "1.1, 2.0" and the server writes "1.0"`:                                                    oldServer,
		"a Widget needs version 2.0, and the agent reads 1.1: widget 5 has 2 addresses: upgrade the agent":          tooRich,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestEveryFetchOfAResourceIsVersioned(t *testing.T) {
	var failures []error
	for want, got := range map[cargo]cargo{
		{"Port", ""}: cargoOf[*model.Port](), {"Port", "ports"}: cargoOf[PortPage](),
		{"Host", ""}: cargoOf[[]model.Host](), {"Host", "tunnels"}: cargoOf[TunnelsReply](),
		{"Network", ""}: cargoOf[[]model.Network](), {"SecurityGroup", ""}: cargoOf[[]model.SecurityGroup](),
		{"Router", ""}: cargoOf[[]model.Router](), {"LoadBalancer", ""}: cargoOf[[]model.LoadBalancer](),
	} {
		if got != want || len(Catalog()[want.resource]) == 0 {
			failures = append(failures, fmt.Errorf("got %v, want %v with a history", got, want))
		}
	}
	if err := errors.Join(failures...); err != nil {
		t.Error(err)
	}
}
