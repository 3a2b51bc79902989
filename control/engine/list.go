package engine

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"

	"neutrino/control/store"
)

// MaxPage is the most objects in one reply. Clients follow the link to the next.
const MaxPage = 1000

// ListQuery is a request for one page of a collection.
type ListQuery struct {
	Filters url.Values
	// Sort is followed by the id, which settles ties.
	Sort []SortKey
	// Limit is zero for MaxPage.
	Limit int
	// Marker is the id of the object that the page comes after, or with Reverse before.
	Marker  string
	Reverse bool
}

// SortKey is an attribute to sort by.
type SortKey struct {
	Name       string
	Descending bool
}

// Page is the answer to a ListQuery.
type Page struct {
	IDs []string
	// More means that there are further objects in the direction of travel.
	More bool
}

// listing gathers one page. However many objects it is offered, it holds only a few
// pages' worth of ids and sort values.
type listing[T any] struct {
	*Resource[T]
	tx      *Tx
	query   ListQuery
	filters []filter[T]
	sort    []*attribute
	marker  *ranked
	best    []ranked
}

type ranked struct {
	id     string
	values []any // one for each sort key
}

// ListObjects implements Collection.
func (r *Resource[T]) ListObjects(tx *Tx, query ListQuery) (Page, error) {
	if r.rules(tx).BeforeList != nil {
		if err := r.rules(tx).BeforeList(tx); err != nil {
			return Page{}, err
		}
	}
	if r.spec.Parent != nil {
		if _, err := r.spec.Parent.lookupMeta(tx, r.parentID(tx)); err != nil {
			return Page{}, err
		}
	}
	query.Limit = min(cmp.Or(query.Limit, MaxPage), MaxPage)
	l := &listing[T]{Resource: r, tx: tx, query: query}
	if err := l.parseFilters(r.parentID(tx)); err != nil {
		return Page{}, err
	}
	if err := l.parseOrder(); err != nil {
		return Page{}, err
	}
	if err := l.scan(); err != nil {
		return Page{}, err
	}
	l.trim()
	ids := make([]string, min(len(l.best), query.Limit))
	for i := range ids {
		ids[i] = l.best[i].id
	}
	if query.Reverse {
		slices.Reverse(ids)
	}
	return Page{IDs: ids, More: len(l.best) > query.Limit}, nil
}

// ShowListed implements Collection.
func (r *Resource[T]) ShowListed(tx *Tx, query ListQuery) (func(id string) (Object, error), error) {
	l := &listing[T]{Resource: r, tx: tx, query: query}
	return func(id string) (Object, error) {
		object, err := r.Maybe(tx, id)
		if object == nil {
			return nil, err
		}
		if matches, err := l.matches(object); !matches {
			return nil, err
		}
		return r.Render(tx, object)
	}, l.parseFilters(r.parentID(tx))
}

func (l *listing[T]) parseFilters(parentID string) error {
	if l.spec.Parent != nil {
		f := plainFilter(func(object *T) bool { return l.parentField(object).String() == parentID })
		if l.schema.find(l.spec.ParentAttribute).is(keyed) {
			f.key, f.values = l.spec.ParentAttribute, []string{parentID}
		}
		l.filters = append(l.filters, f)
	}
	for _, name := range slices.Sorted(maps.Keys(l.query.Filters)) {
		f, err := l.parseFilter(l.tx, name, l.query.Filters[name])
		if err != nil {
			return err
		}
		l.filters = append(l.filters, f)
	}
	visible := filter[T]{matches: func(object *T) (bool, error) { return l.Visible(l.tx, object) }}
	if rules := l.rules(l.tx); !l.tx.Caller.IsAdmin() && (rules.Shared == nil || rules.SharedUnder != nil) {
		visible.key, visible.values, visible.alsoShared = "project_id", []string{l.tx.Caller.ProjectID}, true
	}
	if l.query.Filters.Has("name") {
		l.filters = append(l.filters, filter[T]{matches: func(object *T) (bool, error) {
			shadowed, err := l.isShadowed(l.tx, object)
			return !shadowed, err
		}})
	}
	l.filters = slices.Insert(l.filters, 0, visible)
	return nil
}

func (l *listing[T]) parseOrder() error {
	for _, key := range l.query.Sort {
		a := l.queryAttribute(l.tx, key.Name)
		if a == nil || a.kind.Kind() == reflect.Slice || a.kind.Kind() == reflect.Map {
			return BadRequest("%s is an invalid attribute for sorting %s.", Quote(key.Name), l.spec.Plural)
		}
		l.sort = append(l.sort, a)
	}
	if l.query.Marker == "" {
		return nil
	}
	object, err := l.Lookup(l.tx, l.query.Marker)
	if err != nil {
		return err
	}
	marker, err := l.rank(object)
	l.marker = &marker
	return err
}

// narrowest picks the index that is likely to offer the fewest objects.
func (l *listing[T]) narrowest() filter[T] {
	breadth := func(f filter[T]) int {
		return cmp.Or(map[string]int{"id": 1, "ip_address": 2, "device_owner": 4, "project_id": 5, "": 6}[f.key], 3)
	}
	return slices.MinFunc(l.filters, func(a, b filter[T]) int { return breadth(a) - breadth(b) })
}

func (l *listing[T]) scan() error {
	index := l.narrowest()
	switch index.key {
	case "id":
		return l.scanIDs(index.values)
	case "":
		return l.scanKey(store.Key{})
	}
	for _, value := range sortedSet(index.values) {
		if err := l.scanKey(store.By(index.key, value)); err != nil {
			return err
		}
	}
	if index.alsoShared {
		return l.scanShared()
	}
	return nil
}

func (l *listing[T]) scanShared() error {
	ids, err := l.SharedIDs(l.tx)
	if err != nil {
		return err
	}
	var keys []store.Key
	if under := l.rules(l.tx).SharedUnder; under != nil {
		keys, err = under(l.tx)
	}
	for i := 0; err == nil && i < len(keys); i++ {
		err = l.scanKey(keys[i])
	}
	if err != nil {
		return err
	}
	return l.scanIDs(ids)
}

func (l *listing[T]) scanIDs(ids []string) error {
	for batch := range slices.Chunk(sortedSet(ids), 256) {
		objects, err := l.GetMany(l.tx, batch)
		if err != nil {
			return err
		}
		if _, err := l.offer(objects); err != nil {
			return err
		}
	}
	return nil
}

func (l *listing[T]) scanKey(key store.Key) error {
	query := store.Query{Key: key, Limit: 256}
	// In the store's own order the scan can start at the marker and stop at a full page.
	inStoreOrder := len(l.sort) == 0 && !l.query.Reverse
	if inStoreOrder {
		query.After = l.query.Marker
	}
	for taken := 0; !inStoreOrder || taken <= l.query.Limit; {
		objects, err := l.List(l.tx, query)
		if err != nil {
			return err
		}
		n, err := l.offer(objects)
		if err != nil || len(objects) < query.Limit {
			return err
		}
		taken, query.After = taken+n, l.ID(objects[len(objects)-1])
	}
	return nil
}

// offer keeps the objects that match and lie beyond the marker, and counts them.
func (l *listing[T]) offer(objects []*T) (taken int, err error) {
	for _, object := range objects {
		matches, err := l.matches(object)
		if err != nil {
			return 0, err
		}
		if !matches {
			continue
		}
		candidate, err := l.rank(object)
		if err != nil {
			return 0, err
		}
		if l.marker == nil || l.compare(candidate, *l.marker) > 0 {
			l.best, taken = append(l.best, candidate), taken+1
		}
	}
	if len(l.best) > 2*MaxPage {
		l.trim()
	}
	return taken, nil
}

func (l *listing[T]) matches(object *T) (bool, error) {
	for _, f := range l.filters {
		target := object
		if f.derived {
			var err error
			if target, err = l.expanded(object); err != nil {
				return false, err
			}
		}
		if matches, err := f.matches(target); !matches || err != nil {
			return false, err
		}
	}
	return true, nil
}

// expanded works on a copy, so that Rules.Expand never sees an object twice.
func (l *listing[T]) expanded(object *T) (*T, error) {
	duplicate := *object
	return &duplicate, l.expand(l.tx, &duplicate)
}

func (l *listing[T]) rank(object *T) (r ranked, err error) {
	r.id = l.ID(object)
	if slices.ContainsFunc(l.sort, func(a *attribute) bool { return a.is(derived) }) {
		if object, err = l.expanded(object); err != nil {
			return r, err
		}
	}
	for _, a := range l.sort {
		r.values = append(r.values, a.render(reflect.ValueOf(object).Elem(), l.spec.Dialect))
	}
	return r, nil
}

// trim sorts, and keeps one more than a page. Two keys may have offered the same object.
func (l *listing[T]) trim() {
	slices.SortFunc(l.best, l.compare)
	l.best = slices.CompactFunc(l.best, func(a, b ranked) bool { return a.id == b.id })
	l.best = l.best[:min(len(l.best), l.query.Limit+1)]
}

// compare orders objects in the direction of travel.
func (l *listing[T]) compare(a, b ranked) int {
	if l.query.Reverse {
		a, b = b, a
	}
	for i, key := range l.query.Sort {
		order := compareValues(a.values[i], b.values[i])
		if key.Descending {
			order = -order
		}
		if order != 0 {
			return order
		}
	}
	return cmp.Compare(a.id, b.id)
}

// compareValues puts null first.
func compareValues(a, b any) int {
	switch {
	case a == nil && b == nil:
		return 0
	case a == nil:
		return -1
	case b == nil:
		return 1
	}
	x, y := reflect.ValueOf(a), reflect.ValueOf(b)
	switch {
	case x.CanInt() && y.CanInt():
		return cmp.Compare(x.Int(), y.Int())
	case x.CanUint() && y.CanUint():
		return cmp.Compare(x.Uint(), y.Uint())
	}
	return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b))
}
