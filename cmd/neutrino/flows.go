package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"neutrino/agent/inspect"
	"neutrino/agent/query"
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
		Short:   "List the connections that a host tracks",
		Long:    "List the connections of this host's ports, and the members that it has chosen for load balancers' clients.",
		Example: "  neutrino flows --port web-1 --address :443\n  neutrino flows --follow --state opening",
		Args:    cobra.NoArgs,
		RunE:    c.run,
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

type shownFlow struct {
	Time time.Time `json:"time,omitzero"`
	Host string    `json:"host,omitempty"`
	inspect.Flow
}

func (c *flowsCommand) run(command *cobra.Command, _ []string) error {
	if err := c.choosePort(command, &c.selection.Port); err != nil {
		return err
	}
	out, request := command.OutOrStdout(), query.FlowsRequest{FlowSelection: c.selection, Everywhere: c.several()}
	if c.follow || c.duration != 0 || command.Flags().Changed("interval") {
		request.Interval = cmp.Or(c.interval, -1)
		return watch(command, &c.inspection, c.duration, query.Flows, request, func(host string, flow inspect.Flow) error {
			now := time.Now()
			words := slices.Concat([]string{now.Format(time.TimeOnly)}, c.withHost(host, fmt.Sprintf("%-7s", flow.Event)), flowCells(flow))
			return c.showEvent(out, shownFlow{now, c.label(host), flow}, words...)
		})
	}
	all, ok, err := collect(command, &c.inspection, query.Flows, request)
	if !ok {
		return err
	}
	flows := make([]shownFlow, len(all))
	for i, answer := range all {
		flows[i] = shownFlow{Host: c.label(answer.host), Flow: answer.item}
	}
	return errors.Join(c.show(out, flows, func(out columns) {
		out.row(c.withHost("HOST", "OWNER", "PROTOCOL", "CONNECTION", "STATE", "IDLE", "TRANSLATION")...)
		for _, flow := range flows {
			out.row(c.withHost(flow.Host, flowCells(flow.Flow)...)...)
		}
	}), err)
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
