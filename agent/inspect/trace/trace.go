// Package trace follows one made-up packet through a dry run of the programs, over a host's live tables, and says in words what
// became of it.
package trace

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/agent/hostnet"
	"neutrino/agent/inspect"
	"neutrino/agent/tables"
	"neutrino/loader"
)

// Outcome is how this host's part of the path ends.
type Outcome string

// The outcomes.
const (
	// Delivered means that a port of this host gets the packet.
	Delivered Outcome = "delivered"
	// Answered means that the programs reply to a ping themselves.
	Answered Outcome = "answered"
	// Continues means that another host has the next part.
	Continues Outcome = "continues"
	// Leaves means that the packet goes onto a physical network, for a machine that is not ours.
	Leaves Outcome = "leaves"
	// Flooded means that every port on the network is offered the packet.
	Flooded Outcome = "flooded"
	// Held means that the packet waits for the agent to find a neighbour.
	Held    Outcome = "held"
	Dropped Outcome = "dropped"
	// Lost means that it takes a tunnel which is known not to carry it.
	Lost Outcome = "lost"
)

// Step is one decision on the way.
type Step struct {
	// Stage is one of from, tunnel, to, flow, policy, route, address, member, translate and switch or, in a story, onward.
	Stage string `json:"stage"`
	// Host is set in a story of several.
	Host    string           `json:"host,omitempty"`
	Text    string           `json:"text"`
	Objects []inspect.Object `json:"objects,omitempty"`
}

// Next is where and how a trace goes on.
type Next struct {
	Host    string `json:"host"`
	Command string `json:"command"`
	// Request is the same for a program.
	Request Request `json:"request"`
}

// Result is this host's part of a packet's path.
type Result struct {
	Host string `json:"host"`
	// Hosts are set in a story, and are those that the packet crosses.
	Hosts []string `json:"hosts,omitempty"`
	// Protocol, Sent and Size describe the packet as it began here, and Final as it ended.
	Protocol string       `json:"protocol"`
	Sent     inspect.Ends `json:"sent"`
	Size     int          `json:"size,omitempty"`
	Final    inspect.Ends `json:"final"`
	Assumed  []string     `json:"assumed"`
	Steps    []Step       `json:"steps"`
	Outcome  Outcome      `json:"outcome"`
	Summary  string       `json:"summary"`
	// Wanted is the port that the request named as its destination.
	Wanted *inspect.Object `json:"wanted,omitempty"`
	// Port is where the packet was delivered.
	Port *inspect.Object `json:"port,omitempty"`
	// Reason is that of a drop, and Answer what its sender is told.
	Reason string `json:"reason,omitempty"`
	Answer string `json:"answer,omitempty"`
	Remedy string `json:"remedy,omitempty"`
	Next   *Next  `json:"next,omitempty"`
	// Warnings are what the programs cannot see, such as a device with no carrier, or a next host that is silent.
	Warnings []string `json:"warnings,omitempty"`
}

// Redirects reports whether the packet does not even begin on this host.
func (r *Result) Redirects() bool { return r.Outcome == Continues && len(r.Steps) == 0 }

// Continue takes over what the host that redirected here knew of the request.
func (r *Result) Continue(redirected Result) {
	r.Assumed, r.Wanted = append(redirected.Assumed, r.Assumed...), redirected.Wanted
	r.checkRecipient()
}

// checkRecipient is for tenants' equal addresses.
func (r *Result) checkRecipient() {
	if r.Wanted != nil && r.Port != nil && r.Wanted.ID != r.Port.ID {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%s (%s) does not get it: from there, its address leads to another port, %s", r.Wanted, r.Wanted.ID, r.Port.ID))
	}
}

// Story joins the parts of a path into one, which ends as the last does.
func Story(parts []Result) Result {
	story, first := parts[len(parts)-1], parts[0]
	story.Protocol, story.Sent, story.Size = first.Protocol, first.Sent, first.Size
	story.Assumed, story.Steps, story.Warnings = []string{}, []Step{}, nil
	for i, part := range parts {
		story.Hosts, story.Warnings = append(story.Hosts, part.Host), append(story.Warnings, part.Warnings...)
		for _, assumed := range part.Assumed {
			if !slices.Contains(story.Assumed, assumed) {
				story.Assumed = append(story.Assumed, assumed)
			}
		}
		if i < len(parts)-1 && !part.Redirects() {
			part.Steps = append(part.Steps, Step{Stage: "onward", Text: part.Summary})
		}
		for _, step := range part.Steps {
			step.Host = part.Host
			story.Steps = append(story.Steps, step)
		}
	}
	if story.Wanted == nil {
		story.Wanted = first.Wanted
		story.checkRecipient()
	}
	return story
}

// Tracer traces packets on one host, one at a time.
type Tracer struct {
	host   *inspect.Host
	dryRun *loader.DryRun
	// sandbox is the namespace that the programs run in. Its devices are down, and lead to each other.
	sandbox *hostnet.Namespace
}

// New makes a Tracer, which must be closed before the host.
func New(host *inspect.Host) (*Tracer, error) {
	sandbox, err := hostnet.NewNamespace()
	if err != nil {
		return nil, fmt.Errorf("%w: run as root", err)
	}
	dryRun, err := host.Pins.NewDryRun(tables.Configuration)
	if err != nil {
		return nil, errors.Join(err, sandbox.Close())
	}
	return &Tracer{host, dryRun, sandbox}, nil
}

// Close unloads the copy of the programs.
func (t *Tracer) Close() {
	t.dryRun.Close()
	_ = t.sandbox.Close()
}

// Trace follows the packet that the request describes. A drop is a result, not an error.
func (t *Tracer) Trace(request Request) (*Result, error) {
	states, err := t.host.Pins.PeerStates()
	if err != nil {
		return nil, err
	}
	w := &walk{Host: t.host, states: states, result: &Result{Host: t.host.Self, Assumed: []string{}, Steps: []Step{}}}
	arrival, err := w.begin(request)
	if err != nil {
		return nil, err
	}
	if arrival == nil {
		return w.result, nil
	}
	if err := t.dryRun.Seed(w.result.Sent.Source, w.result.Sent.Destination); err != nil {
		return nil, err
	}
	// A relayed connection crosses a second port, but no packet crosses many.
	const mostHooks = 8
	for range mostHooks {
		output, err := t.run(*arrival)
		if err != nil {
			return nil, err
		}
		if arrival = w.follow(*arrival, output); arrival == nil {
			return w.result, w.err
		}
	}
	return nil, fmt.Errorf("the packet is still going round this host after %d hooks: look for a load balancer that is its own member", mostHooks)
}

func (t *Tracer) run(arrival loader.Arrival) (output loader.Output, err error) {
	err = t.sandbox.Do(func() (err error) {
		if err = ensureDevice(int(arrival.Ifindex)); err == nil {
			output, err = t.dryRun.Run(arrival)
		}
		return err
	})
	return output, err
}

// ensureDevice makes a device with the ifindex, which is all that the programs know of one.
func ensureDevice(ifindex int) error {
	if _, err := netlink.LinkByIndex(ifindex); err == nil {
		return nil
	}
	veth := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: fmt.Sprint("device", ifindex), Index: ifindex}, PeerName: fmt.Sprint("peer", ifindex)}
	err := netlink.LinkAdd(veth)
	if errors.Is(err, unix.EBUSY) || errors.Is(err, unix.EEXIST) {
		// The peer took that very index. It takes the following one now.
		err = netlink.LinkAdd(veth)
	}
	if err != nil {
		return fmt.Errorf("make a stand-in device: %w", err)
	}
	return nil
}
