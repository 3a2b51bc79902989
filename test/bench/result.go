package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// result is one row of bench.json: a ratio, plain figures, or both.
type result struct {
	// Ratio is the median of the rounds' ratios. Above 1, Neutrino is the cheaper.
	Ratio float64 `json:"ratio,omitempty"`
	// Low and High are the quartiles of those ratios. High is 0, for no bound, if noise hid
	// Neutrino's cost in a quarter of the rounds.
	Low    float64 `json:"ratio_low,omitempty"`
	High   float64 `json:"ratio_high,omitempty"`
	Target float64 `json:"target,omitempty"`
	Rounds int     `json:"rounds,omitempty"`
	// Costs are median nanoseconds for each Per. The rig's own is already taken from the others.
	Per           string  `json:"per,omitempty"`
	Cost          float64 `json:"neutrino_ns,omitempty"`
	ReferenceCost float64 `json:"reference_ns,omitempty"`
	CeilingCost   float64 `json:"ceiling_ns,omitempty"`
	RigCost       float64 `json:"rig_ns,omitempty"`

	Figures []figure `json:"figures,omitempty"`

	// The runner fills in the rest.
	Work      string  `json:"work"`
	Reference string  `json:"reference,omitempty"`
	Error     string  `json:"error,omitempty"`
	Seconds   float64 `json:"seconds"`
	machine
}

// figure is a measurement that stands by itself, such as a gap in ms.
type figure struct {
	Name string `json:"name"`
	Unit string `json:"unit"`
	// Value is the median of the samples, and Low and High are their quartiles.
	Value   float64  `json:"value"`
	Low     float64  `json:"low"`
	High    float64  `json:"high"`
	AtMost  *float64 `json:"at_most,omitempty"`
	AtLeast *float64 `json:"at_least,omitempty"`
}

// newFigure summarizes one sample or more.
func newFigure(name, unit string, samples ...float64) figure {
	return figure{Name: name, Unit: unit, Value: quantile(samples, 0.5), Low: quantile(samples, 0.25), High: quantile(samples, 0.75)}
}

func (f figure) atMost(limit float64) figure {
	f.AtMost = &limit
	return f
}

func (f figure) atLeast(limit float64) figure {
	f.AtLeast = &limit
	return f
}

func (f figure) missed() bool {
	return f.AtMost != nil && f.Value > *f.AtMost || f.AtLeast != nil && f.Value < *f.AtLeast
}

// aim words the figure's limit, if it has one.
func (f figure) aim() string {
	switch {
	case f.AtMost != nil && f.AtLeast != nil:
		return digits(*f.AtLeast) + " to " + digits(*f.AtMost)
	case f.AtMost != nil:
		return "at most " + digits(*f.AtMost)
	case f.AtLeast != nil:
		return "at least " + digits(*f.AtLeast)
	}
	return ""
}

// ratio is the row's ratio as a figure. It has no name.
func (r result) ratio() figure {
	f := figure{Unit: "x", Value: r.Ratio, Low: r.Low, High: cmp.Or(r.High, math.Inf(1))}
	if r.Target != 0 {
		return f.atLeast(r.Target)
	}
	return f
}

// all returns the ratio, if there is one, and then the plain figures.
func (r result) all() []figure {
	if r.Ratio == 0 {
		return r.Figures
	}
	return append([]figure{r.ratio()}, r.Figures...)
}

// digits prints about three significant ones.
func digits(value float64) string {
	switch size := max(value, -value); {
	case size >= 100 || size == float64(int64(size)):
		return fmt.Sprintf("%.0f", value)
	case size >= 10:
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.2f", value)
}

// quantile interpolates between the two nearest values.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	position := q * float64(len(sorted)-1)
	below := int(position)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (sorted[above]-sorted[below])*(position-float64(below))
}

func quantileOf[V any](all []V, q float64, value func(V) float64) float64 {
	values := make([]float64, len(all))
	for i, one := range all {
		values[i] = value(one)
	}
	return quantile(values, q)
}
