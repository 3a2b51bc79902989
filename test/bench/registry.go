package main

import (
	"fmt"
	"slices"
	"strings"

	"neutrino/test/lab"
)

// row is one measurement. A ratio compares Neutrino with the kernel's own way, or with
// Neutrino when it has less to do.
type row struct {
	name, work, against string
	// target is the least ratio that the project aims for. Plain figures bear their own limits.
	target float64
	// labs names a set of labs. Neighbouring rows that name the same run in one script, so
	// that what they get through shared is set up once.
	labs string
	// compare is enough for a row that compares costs. Any other has a measure.
	compare comparison
	measure func(t lab.T, rounds int) result
	section section
}

// section is a table of the manual. Rows run in this order.
type section int

const (
	packetSection section = iota
	socketSection
	growthSection
	failoverSection
	controlSection
)

func (s section) String() string {
	return [...]string{"Packets", "Sockets", "Growth", "Failover", "Control plane"}[s]
}

var rows []row

// register adds rows to the end of a section. Call it from the init of the file that has them.
func register(s section, added ...row) {
	for _, r := range added {
		r.section = s
		if r.measure == nil {
			r.measure = func(t lab.T, rounds int) result {
				if r.target == 0 {
					rounds = min(rounds, roundsWithoutTarget)
				}
				return r.compare.measure(t, rounds)
			}
		}
		rows = append(rows, r)
	}
	slices.SortStableFunc(rows, func(a, b row) int { return int(a.section - b.section) })
}

// inLabs has the rows share their labs.
func inLabs(labs string, sharing ...row) []row {
	for i := range sharing {
		sharing[i].labs = labs
	}
	return sharing
}

// choose returns the rows that a list names, in the order in which they run.
func choose(only string) ([]row, error) {
	if only == "" {
		return rows, nil
	}
	names := make([]string, len(rows))
	for i, r := range rows {
		names[i] = r.name
	}
	wanted := strings.Split(only, ",")
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("there is no row %q: choose from %s", name, strings.Join(names, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !slices.Contains(wanted, r.name) }), nil
}
