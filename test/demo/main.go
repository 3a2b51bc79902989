// Command demo puts a web tier behind a public VIP in a lab, and shows requests reaching it.
// Run it with `make demo`.
package main

import (
	"flag"
	"fmt"
	"os"
	"time"

	"neutrino/test/lab"
)

func main() {
	keep := flag.Bool("keep", false, "leave the lab up afterwards")
	bgp := flag.Bool("bgp", false, "route the public network, and announce its addresses by BGP")
	serve := flag.String("serve", "", "be the web server of this `name`, as the demo's members are")
	flag.Parse()

	var err error
	if *serve != "" {
		err = serveWeb(*serve)
	} else {
		err = lab.Script(func(t lab.T) { run(t, lab.Options{BGP: *bgp}, *keep) })
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(t lab.T, options lab.Options, keep bool) {
	heading("Starting a lab: a server and three hosts, each in a network namespace")
	began := time.Now()
	name := lab.Name()
	if !keep {
		name = lab.OwnedName(t)
	}
	l, err := lab.Up(t.Context(), name, options)
	lab.Must(t, err)
	kept := false
	t.Cleanup(func() {
		if t.Failed() {
			l.PrintLogs(t)
		}
		if !kept {
			lab.Must(t, lab.Down(name))
		}
	})
	fmt.Printf("ready in %.1f s\n", time.Since(began).Seconds())

	tier := buildWebTier(t, l)
	if options.BGP {
		tier.showRoutes(t)
	}
	tier.showRequests(t)
	tier.showService(t)

	if keep {
		kept = true
		tier.suggest(t)
		return
	}
	heading("Cleaning up. To stay and explore, run: make demo KEEP=1")
}

func heading(text string) { fmt.Printf("\n== %s\n", text) }
