package engine

import (
	"fmt"
	"time"
)

// Dialect is the API that a resource belongs to.
type Dialect int

// The dialects. In Octavia's, times have no zone, tags travel in the object, there is
// neither bulk nor revision_number, and null resets an attribute to its default.
// Barbican's has the same times and nulls, and objects that are named by URL and never updated.
const (
	Neutron Dialect = iota
	Octavia
	Barbican
)

// MaxTags is how many tags one of Neutron's objects can have.
const MaxTags = 50

func (d Dialect) maxTags() int {
	if d == Octavia {
		return 2 * MaxTags
	}
	return MaxTags
}

func (d Dialect) formatTime(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	if d != Neutron {
		return t.UTC().Format("2006-01-02T15:04:05")
	}
	return t.UTC().Format(time.RFC3339)
}

// Time is one that a client gives. Without a zone it is UTC.
type Time struct{ time.Time }

// UnmarshalText takes what Python's clients and gophercloud write.
func (t *Time) UnmarshalText(text []byte) error {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, time.DateOnly} {
		if parsed, err := time.Parse(layout, string(text)); err == nil && parsed.UTC().Year() >= 1970 && parsed.UTC().Year() <= 9999 {
			t.Time = parsed.UTC()
			return nil
		}
	}
	return fmt.Errorf("%s is not a time such as 2030-01-02T03:04:05", Quote(string(text)))
}
