package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// The chart's measures, in pixels.
const (
	chartWidth = 760
	chartLeft  = 150
	chartSpan  = 520
	lineHeight = 24
	barHeight  = 14
)

const (
	inkColour    = "#24292f"
	gridColour   = "#d0d7de"
	barColour    = "#5b9bd5"
	missedColour = "#e8a33d"
)

// drawing is an SVG that grows downwards.
type drawing struct {
	strings.Builder
	y float64
}

func (d *drawing) text(x, y float64, anchor, weight, text string) {
	fmt.Fprintf(d, `<text x="%.1f" y="%.1f" text-anchor="%s" font-weight="%s" fill="%s">%s</text>`+"\n",
		x, y+4.5, anchor, weight, inkColour, html.EscapeString(text))
}

// box is centred on y.
func (d *drawing) box(left, right, y, height float64, colour string) {
	fmt.Fprintf(d, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"/>`+"\n", left, y-height/2, right-left, height, colour)
}

// chart draws the ratios against the kernel's own way, on a scale for each section.
func chart(results map[string]result) string {
	d := &drawing{y: lineHeight}
	d.text(16, d.y, "start", "bold", "How many times as fast Neutrino is as Linux's own forwarding, or HAProxy")
	for _, s := range []section{packetSection, socketSection} {
		var names []string
		for _, row := range rows {
			if row.section == s && results[row.name].Ratio != 0 {
				names = append(names, row.name)
			}
		}
		if len(names) > 0 {
			d.panel(s.String(), names, results)
		}
	}
	d.y += 1.5 * lineHeight
	d.text(16, d.y, "start", "normal", "Bar: the median, orange if it misses its aim. Thin line: the spread. Upright mark: the aim. 1x: no gain.")
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%.0f" viewBox="0 0 %[1]d %.0[2]f" font-family="sans-serif" font-size="13">
<rect width="%[1]d" height="%.0[2]f" fill="white"/>
%s</svg>
`, chartWidth, d.y+lineHeight, d.String())
}

func (d *drawing) panel(title string, names []string, results map[string]result) {
	greatest := 1.0
	for _, name := range names {
		r := results[name]
		// Noise can take a spread far out, so it gets only so much room.
		greatest = max(greatest, r.Target, min(r.ratio().High, 1.25*r.Ratio))
	}
	step := 1.0
	if greatest > 6 {
		step = 5 * math.Ceil(greatest/40)
	}
	greatest = step * math.Ceil(greatest/step)
	x := func(ratio float64) float64 { return chartLeft + chartSpan*min(ratio, greatest)/greatest }

	d.y += 1.5 * lineHeight
	d.text(16, d.y, "start", "bold", title)
	height := float64(len(names) * lineHeight)
	gridLine := func(ratio float64) {
		d.box(x(ratio)-0.5, x(ratio)+0.5, d.y+(lineHeight+height)/2, height, gridColour)
		d.text(x(ratio), d.y, "middle", "normal", digits(ratio)+"x")
	}
	if step > 1 {
		gridLine(1)
	}
	for ratio := step; ratio <= greatest; ratio += step {
		gridLine(ratio)
	}
	for _, name := range names {
		r, colour := results[name], barColour
		if r.ratio().missed() {
			colour = missedColour
		}
		d.y += lineHeight
		d.text(chartLeft-10, d.y, "end", "normal", name)
		d.box(x(0), x(r.Ratio), d.y, barHeight, colour)
		d.box(x(r.Low), x(r.ratio().High), d.y, 1.5, inkColour)
		if r.Target != 0 {
			d.box(x(r.Target)-1, x(r.Target)+1, d.y, barHeight+6, inkColour)
		}
		d.text(chartWidth-24, d.y, "end", "bold", r.ratio().amount())
	}
}
