package main

import (
	"os"
	"regexp"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// machine says where and when a row was measured. What cannot be read stays empty.
type machine struct {
	Kernel string `json:"kernel"`
	CPU    string `json:"cpu"`
	CPUs   int    `json:"cpus"`
	Date   string `json:"date"`
}

var modelName = regexp.MustCompile(`(?m)^model name\s*: (.*)$`)

func thisMachine() machine {
	m := machine{CPU: runtime.GOARCH, CPUs: runtime.NumCPU(), Date: time.Now().UTC().Format(time.RFC3339)}
	var system unix.Utsname
	if unix.Uname(&system) == nil {
		m.Kernel = unix.ByteSliceToString(system.Release[:])
	}
	if info, err := os.ReadFile("/proc/cpuinfo"); err == nil {
		if match := modelName.FindSubmatch(info); match != nil {
			m.CPU = string(match[1])
		}
	}
	return m
}
