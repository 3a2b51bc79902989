package main

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"neutrino/test/lab"
)

// Cobra's help lists commands and flags so.
var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z-]+) +[A-Z]`)
	flagLine    = regexp.MustCompile(`(?m)^  (?:-\w,|   ) (--[a-z0-9-]+)`)
)

func listFlags(t lab.T, binary string) []byte {
	help := func(arguments ...string) string {
		output, err := exec.Command(binary, append(arguments, "--help")...).Output()
		lab.Must(t, err)
		return string(output)
	}
	var lines []string
	for _, command := range commandLine.FindAllStringSubmatch(help(), -1) {
		for _, flag := range flagLine.FindAllStringSubmatch(help(command[1]), -1) {
			lines = append(lines, command[1]+" "+flag[1])
		}
	}
	return sortedLines(lines)
}

func listMetrics(t lab.T, l *lab.Lab) []byte {
	var lines []string
	for _, node := range append(l.Hosts(), l.Server()) {
		for line, family := range node.Metrics(t) {
			for _, label := range family.GetMetric()[0].GetLabel() {
				line += " " + label.GetName()
			}
			if strings.HasPrefix(line, "neutrino_") {
				lines = append(lines, line)
			}
		}
	}
	return sortedLines(lines)
}

func sortedLines(lines []string) []byte {
	slices.Sort(lines)
	return []byte(strings.Join(slices.Compact(lines), "\n") + "\n")
}
