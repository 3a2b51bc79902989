// Package doctor checks that a host can run the agent, and gives each fault its remedy. It changes nothing.
package doctor

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"neutrino/agent/config"
	"neutrino/agent/hostnet"
	"neutrino/agent/local"
	"neutrino/agent/ovs"
	"neutrino/control/rpc"
)

// checkTimeout bounds each wait for another process.
const checkTimeout = 5 * time.Second

// Result is how a check came out.
type Result string

// The results. With a Warning the agent works, but less well than it could.
const (
	OK      Result = "ok"
	Warning Result = "warn"
	Failure Result = "fail"
	// Skipped means that the check needs something that is not there yet, or that failed.
	Skipped Result = "skip"
)

// Check is one finding. A name may have several.
type Check struct {
	Name   string `json:"name"`
	Result Result `json:"result"`
	Detail string `json:"detail"`
	// Remedy is set for each Warning and Failure.
	Remedy string `json:"remedy,omitempty"`
}

// Report is what `neutrino doctor --json` prints.
type Report struct {
	// OK means that no check failed.
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

// exam holds what earlier checks found for later ones.
type exam struct {
	config.Options
	name   string
	checks []Check

	// running is the agent's status, or else statusErr says why there is none.
	running   *local.Status
	statusErr error

	underlay []hostnet.Uplink
	physical map[string]hostnet.Uplink
	// routed are the uplinks of routed networks.
	routed  []hostnet.Uplink
	bridges ovs.Facts
	// deployment is known only to a host that has joined.
	deployment *rpc.Deployment
	// inUse are the physical networks of the deployment's networks, unless the server would not say.
	inUse    []string
	inUseErr error
	// skew is how far this host's clock is ahead of the server's.
	skew *time.Duration
}

// Examine checks the host of this network namespace against an agent's options.
func Examine(ctx context.Context, options config.Options) Report {
	e := &exam{Options: options}
	e.askAgent(ctx)
	for _, check := range []struct {
		name      string
		run       func(context.Context)
		needsRoot bool
	}{
		{"kernel", e.checkKernel, false},
		{"privileges", e.checkPrivileges, false},
		{"bpffs", e.checkBPFFS, true},
		{"uplink", e.checkUplinks, false},
		{"settings", e.checkSettings, false},
		{"routing", e.checkRouting, false},
		{"offloads", e.checkOffloads, false},
		{"xdp", e.checkXDP, false},
		{"ovs", e.checkSwitch, true},
		{"haproxy", e.checkProxy, false},
		{"server", e.checkServer, true},
		{"tunnels", e.checkTunnels, true},
		{"mtu", e.checkMTU, true},
		{"networks", e.checkNetworks, true},
		{"clock", e.checkClock, false},
		{"agent", e.checkAgent, true},
	} {
		if e.name = check.name; check.needsRoot && os.Geteuid() != 0 {
			e.skip("only root can look")
			continue
		}
		bounded, cancel := context.WithTimeout(ctx, checkTimeout)
		check.run(bounded)
		cancel()
	}
	return Report{!slices.ContainsFunc(e.checks, func(check Check) bool { return check.Result == Failure }), e.checks}
}

func (e *exam) note(result Result, remedy, format string, args ...any) {
	// A detail may quote another program, and must stay one harmless line.
	detail := strings.Join(strings.FieldsFunc(fmt.Sprintf(format, args...), unicode.IsControl), " ")
	e.checks = append(e.checks, Check{e.name, result, detail, remedy})
}

func (e *exam) pass(format string, args ...any)         { e.note(OK, "", format, args...) }
func (e *exam) skip(reason string)                      { e.note(Skipped, "", "%s", reason) }
func (e *exam) warn(remedy, format string, args ...any) { e.note(Warning, remedy, format, args...) }
func (e *exam) fail(remedy, format string, args ...any) { e.note(Failure, remedy, format, args...) }

// noFindings reports whether the current check has found nothing to say.
func (e *exam) noFindings() bool {
	return len(e.checks) == 0 || e.checks[len(e.checks)-1].Name != e.name
}
