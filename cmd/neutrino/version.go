package main

import (
	"cmp"
	"runtime/debug"
)

// version is set by the Makefile.
var version string

// buildVersion falls back on what a plain `go build` records.
func buildVersion() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(version, build.Main.Version)
	}
	return version
}
