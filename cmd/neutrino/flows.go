package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"neutrino/agent/inspect"
)

type flowsCommand struct {
	inspection
	selection          inspect.FlowSelection
	follow             bool
	interval, duration time.Duration
}

func newFlowsCommand() *cobra.Command {
	var c flowsCommand
	command := &cobra.Command{
		Use:     "flows",
		Short:   "List the connections that this host tracks",
		Long:    "List the connections of this host's ports, and the members that it has chosen for load balancers' clients.",
		Example: "  neutrino flows --port web-1 --address :443\n  neutrino flows --follow --state opening",
		Args:    cobra.NoArgs,
		RunE:    c.withHost(c.run),
	}
	flags := command.Flags()
	addSelectionFlags(flags, &c.selection.Selection)
	flags.StringVar(&c.selection.State, "state", "", "only those in this `state`: opening, established, closing, revoked or closed")
	flags.BoolVarP(&c.follow, "follow", "f", false, "go on to print each flow that opens, changes or ends")
	flags.DurationVar(&c.interval, "interval", time.Second, "while following, the time between readings")
	flags.DurationVar(&c.duration, "duration", 0, "follow for this long")
	c.addFlags(command)
	completeWith(command, "protocol", selectableProtocols...)
	completeWith(command, "state", "opening", "established", "closing", "revoked", "closed")
	return command
}

func (c *flowsCommand) run(command *cobra.Command, host *inspect.Host, _ []string) error {
	out := command.OutOrStdout()
	if c.selection.Port != "" {
		if port, err := host.FindPort(c.selection.Port); err == nil && port.Host != "" && port.Host != host.Self {
			command.PrintErrln(inspect.Printable(fmt.Sprintf("neutrino: %s is on %s, and its flows are listed there", inspect.PortObject(port), port.Host)))
		}
	}
	if c.follow || c.duration != 0 || command.Flags().Changed("interval") {
		if c.interval < 10*time.Millisecond {
			return errors.New("--interval: give at least 10ms")
		}
		ctx, cancel, err := lasting(command.Context(), c.duration)
		if err != nil {
			return err
		}
		defer cancel()
		return host.FollowFlows(ctx, c.selection, c.interval, func(flows []inspect.Flow) error {
			now := time.Now()
			for _, flow := range flows {
				event := struct {
					Time time.Time `json:"time"`
					inspect.Flow
				}{now, flow}
				if err := c.showEvent(out, event, append([]string{now.Format(time.TimeOnly), fmt.Sprintf("%-7s", flow.Event)}, flowCells(flow)...)...); err != nil {
					return err
				}
			}
			return nil
		})
	}
	flows, err := host.Flows(c.selection)
	if err != nil {
		return err
	}
	return c.show(out, flows, func(out columns) {
		out.row("OWNER", "PROTOCOL", "CONNECTION", "STATE", "IDLE", "TRANSLATION")
		for _, flow := range flows {
			out.row(flowCells(flow)...)
		}
	})
}

// lasting bounds ctx by a --duration, of which zero means for ever.
func lasting(ctx context.Context, duration time.Duration) (context.Context, context.CancelFunc, error) {
	if duration < 0 {
		return nil, nil, errors.New("--duration: give a time such as 30s")
	} else if duration == 0 {
		return ctx, func() {}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, duration)
	return ctx, cancel, nil
}

func flowCells(flow inspect.Flow) []string {
	var translation []string
	if flow.Wire != nil {
		translation = append(translation, flow.Wire.String()+" on the wire")
	}
	for _, object := range []*inspect.Object{flow.Through, flow.Member} {
		if object != nil {
			translation = append(translation, object.String())
		}
	}
	idle := time.Duration(flow.IdleSeconds) * time.Second
	return []string{flow.Owner.String(), flow.Protocol, flow.String(), flow.State, idle.String(), strings.Join(translation, ", ")}
}
