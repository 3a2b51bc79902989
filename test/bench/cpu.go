package main

import (
	"errors"
	"runtime"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

// urgent is the niceness of all that is measured, to put it ahead of other work.
const urgent = -20

// allowedCPUs are those that the program may use, last first: the first takes most interrupts.
var allowedCPUs = sync.OnceValue(func() (cpus []int) {
	var allowed unix.CPUSet
	_ = unix.SchedGetaffinity(unix.Getpid(), &allowed) // It cannot fail for our own process.
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append([]int{cpu}, cpus...)
		}
	}
	return cpus
})

// onOneCPU runs fn on the CPU that measurements use. All of a packet's way through the veths
// then runs on that CPU.
func onOneCPU(fn func() error) error { return <-startOnCPU(allowedCPUs()[0], fn) }

func startOnCPU(cpu int, fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // Never unlocked, so the thread ends with its settings.
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end. Holding it makes the next goroutine take another.
			defer runtime.UnlockOSThread()
			done <- <-startOnCPU(cpu, fn)
			return
		}
		var one unix.CPUSet
		one.Set(cpu)
		err := unix.SchedSetaffinity(0, &one)
		if err == nil {
			err = unix.Setpriority(unix.PRIO_PROCESS, unix.Gettid(), urgent)
		}
		if err == nil {
			err = fn()
		}
		done <- err
	}()
	return done
}

// pinnedCommand is a program that runs in a node as onOneCPU's function would.
func pinnedCommand(t lab.T, node *lab.Node, argv ...string) *lab.Command {
	pin := []string{"taskset", "--cpu-list", strconv.Itoa(allowedCPUs()[0]), "nice", "-n", strconv.Itoa(urgent)}
	return node.Command(t.Context(), append(pin, argv...)...)
}

// pinProcess makes a running one with one thread as a pinnedCommand's.
func pinProcess(t lab.T, pid int) {
	var one unix.CPUSet
	one.Set(allowedCPUs()[0])
	lab.Must(t, errors.Join(unix.SchedSetaffinity(pid, &one), unix.Setpriority(unix.PRIO_PROCESS, pid, urgent)))
}
