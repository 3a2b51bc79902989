package main

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"neutrino/test/lab"
)

// runner measures rows, and keeps each one's result or the reason why it has none.
type runner struct {
	rounds  int
	results map[string]result
}

// run goes on past a row that fails. It stops only for an interrupt.
func (r runner) run(chosen []row) error {
	for len(r.results) < len(chosen) {
		if err := r.script(chosen); errors.Is(err, lab.ErrInterrupted) {
			return err
		}
	}
	return nil
}

// script runs the next row, and those after it that share its labs, until one fails.
func (r runner) script(chosen []row) error {
	first := len(r.results)
	s := &session{fixtures: map[string]any{}}
	var running *row
	err := lab.Script(func(t lab.T) {
		s.T = t
		for i, next := range chosen[first:] {
			if i > 0 && (next.labs == "" || next.labs != chosen[first].labs) {
				return
			}
			running = &next
			t.Logf("[%d/%d] %s: %s", first+i+1, len(chosen), next.name, next.work)
			start := time.Now()
			measured := next.measure(s, r.rounds)
			if t.Failed() || t.Context().Err() != nil {
				return
			}
			measured.Seconds = time.Since(start).Round(time.Second / 10).Seconds()
			t.Logf(" %.0f s", measured.Seconds)
			r.keep(next, measured)
			running = nil
		}
	})
	if !errors.Is(err, lab.ErrFailed) {
		return err
	}
	// A failure as the labs end, such as an unexpected drop, puts all their rows in doubt.
	failed := chosen[first:len(r.results)]
	if running != nil {
		failed = []row{*running}
	}
	for _, row := range failed {
		r.keep(row, result{Error: s.reason})
	}
	return err
}

func (r runner) keep(row row, measured result) {
	measured.Work, measured.Reference, measured.Target = row.work, row.against, row.target
	measured.machine = thisMachine()
	r.results[row.name] = measured
}

// missed names the rows that have a figure beyond its limit.
func missed(chosen []row, results map[string]result) (names []string) {
	for _, row := range chosen {
		if slices.ContainsFunc(results[row.name].all(), figure.missed) {
			names = append(names, row.name)
		}
	}
	return names
}

// session is the lab.T that rows get. It holds what they share, and the first failure's reason.
type session struct {
	lab.T
	fixtures map[string]any
	// binary is the neutrino that its labs run, if not the usual one.
	binary string
	once   sync.Once
	reason string
}

func (s *session) note(format string, args []any) {
	s.once.Do(func() { s.reason = fmt.Sprintf(format, args...) })
}

func (s *session) Errorf(format string, args ...any) {
	s.note(format, args)
	s.T.Errorf(format, args...)
}

func (s *session) Fatalf(format string, args ...any) {
	s.note(format, args)
	s.T.Fatalf(format, args...)
}

// shared builds a thing once for all the rows of a script; see row.labs.
func shared[V any](t lab.T, key string, build func(lab.T) V) V {
	s, sharing := t.(*session)
	if !sharing {
		return build(t)
	}
	if _, built := s.fixtures[key]; !built {
		s.fixtures[key] = build(t)
	}
	return s.fixtures[key].(V)
}
