package core

import (
	"fmt"
	"strconv"
	"strings"

	"neutrino/control/engine"
	"neutrino/control/model"
)

// PortRange is a port such as "80", a range such as "80:89", or empty for any.
type PortRange string

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *PortRange) UnmarshalText(text []byte) error {
	if *r = PortRange(text); *r != "" && r.model() == nil {
		return fmt.Errorf("%s is not a port from 1 to 65535, or a range such as 80:89", engine.Quote(string(text)))
	}
	return nil
}

// model is nil for a range that is empty or malformed.
func (r PortRange) model() *model.PortRange {
	low, high, isRange := strings.Cut(string(r), ":")
	if !isRange {
		high = low
	}
	first, firstErr := strconv.ParseUint(low, 10, 16)
	last, lastErr := strconv.ParseUint(high, 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || first > last {
		return nil
	}
	return &model.PortRange{Min: uint16(first), Max: uint16(last)}
}
