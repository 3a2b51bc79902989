package api

import (
	"bytes"
	"maps"
	"net/url"
	"strconv"
	"strings"

	"neutrino/control/engine"
)

const maxSortKeys = 16

// partBytes is how much of a page is encoded at a time, give or take one object.
const partBytes = 512 << 10

// listing is a page that is sent in parts, each from a transaction of its own. A client that
// reads slowly then holds one part's memory, and nothing in the database.
type listing struct {
	collection
	query engine.ListQuery
	// ids are those that are still to be sent, and links is nil if the page has none.
	ids                   []string
	links                 []engine.Object
	begun, anySent, ended bool
}

func (c collection) list(tx *engine.Tx) (any, error) {
	query, err := parseListQuery(tx.Query, c.spec.Dialect)
	if err != nil {
		return nil, err
	}
	page, err := c.ListObjects(tx, query)
	if err != nil {
		return nil, err
	}
	l := &listing{collection: c, query: query, ids: page.IDs}
	if query.Limit > 0 || query.Marker != "" || page.More || c.spec.Dialect == engine.Octavia {
		l.links = c.pageLinks(tx, query, page)
	}
	return l, nil
}

func (l *listing) encodePart(tx *engine.Tx, part *bytes.Buffer) error {
	show, err := l.ShowListed(tx, l.query)
	if err != nil {
		return err
	}
	if !l.begun {
		l.begun = true
		part.WriteString(`{"` + l.spec.Plural + `":[`)
	}
	for fields := splitCommas(tx.Query["fields"]); len(l.ids) > 0; l.ids = l.ids[1:] {
		if part.Len() >= partBytes {
			return nil
		}
		object, err := show(l.ids[0])
		if err != nil {
			return err
		} else if object == nil {
			continue
		}
		if l.anySent {
			part.WriteByte(',')
		}
		l.anySent = true
		if err := encode(part, keepFields(object, fields)); err != nil {
			return err
		}
	}
	part.WriteByte(']')
	if l.links != nil {
		part.WriteString(`,"` + l.spec.Plural + `_links":`)
		err = encode(part, l.links)
	}
	part.WriteString("}")
	l.ended = true
	return err
}

func splitCommas(values []string) []string {
	return strings.FieldsFunc(strings.Join(values, ","), func(r rune) bool { return r == ',' })
}

func parseListQuery(values url.Values, dialect engine.Dialect) (query engine.ListQuery, err error) {
	query.Marker, query.Filters = values.Get("marker"), maps.Clone(values)
	for _, name := range []string{"fields", "limit", "marker", "page_reverse", "sort", "sort_dir", "sort_key", "verbose"} {
		delete(query.Filters, name)
	}
	if text := values.Get("limit"); text != "" {
		if query.Limit, err = strconv.Atoi(text); err != nil || query.Limit < 0 {
			return query, engine.BadRequest("The limit must be an integer, 0 or greater.")
		}
	}
	if text := values.Get("page_reverse"); text != "" {
		if query.Reverse, err = strconv.ParseBool(text); err != nil {
			return query, engine.BadRequest("page_reverse must be True or False.")
		}
	}
	query.Sort, err = parseSort(values, dialect)
	return query, err
}

func parseSort(values url.Values, dialect engine.Dialect) (sort []engine.SortKey, err error) {
	keys, directions := splitCommas(values["sort_key"]), splitCommas(values["sort_dir"])
	for dialect == engine.Octavia && len(directions) < len(keys) {
		directions = append(directions, "asc")
	}
	if len(keys) != len(directions) {
		return nil, engine.BadRequest("The number of sort_keys and sort_dirs must be the same.")
	}
	for _, pair := range splitCommas(values["sort"]) {
		key, direction, found := strings.Cut(pair, ":")
		if !found {
			direction = "asc"
		}
		keys, directions = append(keys, key), append(directions, direction)
	}
	if len(keys) > maxSortKeys {
		return nil, engine.BadRequest("A list can be sorted by at most %d keys.", maxSortKeys)
	}
	if dialect == engine.Octavia && len(keys) == 0 {
		return []engine.SortKey{{Name: "created_at"}}, nil
	}
	for i, key := range keys {
		if directions[i] != "asc" && directions[i] != "desc" {
			return nil, engine.BadRequest("A sort direction must be asc or desc, not '%.20s'.", directions[i])
		}
		sort = append(sort, engine.SortKey{Name: key, Descending: directions[i] == "desc"})
	}
	return sort, nil
}

func (c collection) pageLinks(tx *engine.Tx, query engine.ListQuery, page engine.Page) []engine.Object {
	onward, back := page.More, query.Marker != ""
	if c.spec.Dialect == engine.Neutron {
		// Neutron's clients expect a link onward from any full page, and one back from any page.
		onward, back = onward || query.Limit > 0 && len(page.IDs) == query.Limit, true
	}
	next, previous := onward, back
	if query.Reverse {
		next, previous = back, onward
	}
	links := []engine.Object{}
	add := func(relation string, edge int) {
		values := maps.Clone(tx.Query)
		values.Del("page_reverse")
		if relation == "previous" {
			values.Set("page_reverse", "True")
		}
		// Without a marker, a link from an empty page leads to that end of the list.
		values.Del("marker")
		if len(page.IDs) > 0 {
			values.Set("marker", page.IDs[edge])
		}
		links = append(links, engine.Object{"rel": relation, "href": tx.Location + "?" + values.Encode()})
	}
	if next {
		add("next", len(page.IDs)-1)
	}
	if previous {
		add("previous", 0)
	}
	return links
}
