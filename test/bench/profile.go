package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"neutrino/test/lab"
)

// profile keeps Neutrino's side of a row under load, and nothing else. The profiler, if there is
// one, is a command that starts with the load and is interrupted at its end.
func profile(chosen []row, span time.Duration, profiler []string) error {
	if len(chosen) != 1 || chosen[0].compare.subject == nil {
		return errors.New("--profile needs --only with one row that compares the cost of packets or sockets, such as vip-edge")
	}
	compare := chosen[0].compare
	return lab.Script(func(t lab.T) {
		t.Logf("setting up %s", chosen[0].name)
		subject := compare.subject(&session{T: t, fixtures: map[string]any{}})
		if len(profiler) > 0 {
			command := exec.Command(profiler[0], profiler[1:]...)
			command.Stdout, command.Stderr = os.Stdout, os.Stderr
			lab.Must(t, command.Start())
			t.Cleanup(func() {
				// It may have ended already, and its status only tells of the interrupt.
				_ = command.Process.Signal(os.Interrupt)
				_ = command.Wait()
			})
		}
		t.Logf("loading CPU %d for %s", allowedCPUs()[0], span)
		var costs []float64
		lab.Must(t, onOneCPU(func() error {
			for start := time.Now(); len(costs) == 0 || time.Since(start) < span && t.Context().Err() == nil; {
				cost, err := subject()
				if err != nil {
					return err
				}
				costs = append(costs, cost)
			}
			return nil
		}))
		fmt.Printf("%s a %s, the rig's own cost included\n", duration(quantile(costs, 0.5)), compare.per)
	})
}
