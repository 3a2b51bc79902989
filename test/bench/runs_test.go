package main

import (
	"encoding/xml"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"neutrino/test/lab"
)

func TestRunsBecomeTablesAndAChart(t *testing.T) {
	var paths []string
	for i, ratio := range []float64{13, 9, 11} {
		results := map[string]result{
			"vip-edge":  {Ratio: ratio, Low: ratio - 1, High: ratio + 1, Target: 12, Cost: 300, CeilingCost: 100},
			"idle-host": {Figures: []figure{newFigure("maps", "MiB", 10*ratio).atMost(150)}},
			"http":      {Ratio: 2},
		}
		if i == 1 {
			results["http"] = result{Error: "a reset"}
		}
		paths = append(paths, filepath.Join(t.TempDir(), fmt.Sprint(i)))
		lab.Must(t, writeJSON(paths[i], results))
	}
	merged, err := readRuns(paths)
	lab.Must(t, err)
	page := markdown(merged, len(paths))
	for _, want := range []string{
		"| `vip-edge` | **11x** | 8 to 14 | at least 12: **missed** | 300 ns | 100 ns (3.0x) |\n",
		"| `idle-host` | maps | **110 MiB** | 90 to 130 | at most 150 |\n",
		"| `http` | **failed** |\n",
	} {
		if !strings.Contains(page, want) {
			t.Errorf("%q is not in\n%s", want, page)
		}
	}

	var svg struct {
		Texts []string `xml:"text"`
	}
	lab.Must(t, xml.Unmarshal([]byte(chart(merged)), &svg))
	if texts := strings.Join(svg.Texts, ","); !strings.Contains(texts, "vip-edge,11x") || strings.Contains(texts, "http") {
		t.Errorf("the chart says %s", texts)
	}
}
