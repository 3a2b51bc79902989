package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// markdown is the figures of docs/performance.md: for each section, a table of ratios and one of plain figures.
func markdown(results map[string]result, runs int) string {
	var page strings.Builder
	machines := map[string]bool{}
	for _, r := range results {
		day, _, _ := strings.Cut(r.Date, "T")
		machines[fmt.Sprintf("%s on %d CPUs (%s) with Linux %s", day, r.CPUs, r.CPU, r.Kernel)] = true
	}
	fmt.Fprintf(&page, "Measured %s. Runs: %d.\n", strings.Join(slices.Sorted(maps.Keys(machines)), "; "), runs)

	for s := range controlSection + 1 {
		ratios := [][]string{{"Row", "Work", "Against", "Ratio", "Spread", "Aim", "Per", "Neutrino", "Reference", "Ceiling"}}
		figures := [][]string{{"Row", "Work", "Figure", "Value", "Spread", "Aim"}}
		for _, row := range rows {
			r, name := results[row.name], "`"+row.name+"`"
			if row.section != s {
				continue
			}
			work := r.Work
			if r.Error != "" {
				figures = append(figures, []string{name, work, "", "**failed**", "", ""})
			}
			if f := r.ratio(); r.Ratio != 0 {
				ratios = append(ratios, []string{
					name, work, r.Reference, "**" + f.amount() + "**", f.spread(), f.judgedAim(),
					r.Per, duration(r.Cost), duration(r.ReferenceCost), r.ceiling(),
				})
				work = "as above"
			}
			for _, f := range r.Figures {
				figures = append(figures, []string{name, work, f.Name, "**" + f.amount() + "**", f.spread(), f.judgedAim()})
				name, work = "", ""
			}
		}
		if tables := markdownTable(ratios) + markdownTable(figures); tables != "" {
			fmt.Fprintf(&page, "\n### %s\n%s", s, tables)
		}
	}
	return page.String()
}

func (f figure) judgedAim() string {
	if f.missed() {
		return f.aim() + ": **missed**"
	}
	return f.aim()
}

// ceiling gives its cost, and Neutrino's as a multiple of that.
func (r result) ceiling() string {
	if r.CeilingCost == 0 {
		return ""
	}
	return fmt.Sprintf("%s (%.1fx)", duration(r.CeilingCost), r.Cost/r.CeilingCost)
}

// markdownTable leaves out the columns that have only their heading.
func markdownTable(lines [][]string) string {
	if len(lines) == 1 {
		return ""
	}
	text := make([]string, len(lines))
	rule := ""
	for column := range lines[0] {
		if !slices.ContainsFunc(lines[1:], func(cells []string) bool { return cells[column] != "" }) {
			continue
		}
		rule += "|---"
		for i, cells := range lines {
			text[i] += "| " + cells[column] + " "
		}
	}
	return "\n" + strings.Join(slices.Insert(text, 1, rule), "|\n") + "|\n"
}
