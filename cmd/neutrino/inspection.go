package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"neutrino/agent/inspect"
	"neutrino/agent/query"
	"neutrino/control/rpc"
)

// inspection is the flags of every command that reads this host, or asks others.
type inspection struct {
	output
	dirs     inspect.Dirs
	hosts    []string
	allHosts bool
	// api is set if the question goes through the server.
	api *gophercloud.ServiceClient
	// failed, if set, hears at once of a host that gives no whole answer.
	failed func(rpc.Part)
}

// addFlags takes the command's PreRunE.
func (i *inspection) addFlags(command *cobra.Command) {
	command.Flags().StringSliceVar(&i.hosts, "host", nil, "ask the host of this `name` through the server, with an admin's login; repeatable")
	command.Flags().BoolVar(&i.allHosts, "all-hosts", false, "ask every host through the server (the default on a machine with a login and no agent)")
	addAgentDirs(command, map[string]*string{"run-dir": &i.dirs.Run, "pin-dir": &i.dirs.Pin, "state-dir": &i.dirs.State})
	i.addFlag(command)
	loadSettings := command.PreRunE
	command.PreRunE = func(command *cobra.Command, args []string) error {
		if i.allHosts && len(i.hosts) > 0 || command.Flags().Changed("host") && (len(i.hosts) == 0 || slices.Contains(i.hosts, "")) {
			return errors.New("give either --host with a name, or --all-hosts")
		}
		// Asking others needs none of the agent's settings, which only root may read.
		if err := loadSettings(command, args); err != nil && !i.allHosts && len(i.hosts) == 0 {
			return err
		}
		return i.chooseHosts(command)
	}
}

func (i *inspection) chooseHosts(command *cobra.Command) (err error) {
	if !i.allHosts && len(i.hosts) == 0 && (i.dirs.HaveAgent() || command.Flags().Changed("run-dir") || command.Flags().Changed("pin-dir")) {
		return nil
	}
	cloudsFile := serversLogin(i.dirs.State)
	if i.allHosts = i.allHosts || len(i.hosts) == 0 && (cloudsFile != "" || hasLoginVariables()); i.allHosts || len(i.hosts) > 0 {
		i.api, err = logIn(command.Context(), cloudsFile)
	}
	return err
}

// several reports whether the output must say which host each answer is from.
func (i *inspection) several() bool { return i.allHosts || len(i.hosts) > 1 }

// ask gives take each item with its host, which is "" for this one. If only some hosts answer, the error is a *hostErrors.
func ask[Request, Item any](command *cobra.Command, i *inspection, verb query.Verb[Request, Item], request Request, take func(host string, item Item) error) error {
	note := func(text string) { command.PrintErrln("neutrino:", inspect.Printable(text)) }
	if i.api == nil {
		return verb.Answer(command.Context(), i.dirs, request, query.Sink[Item]{Add: func(item Item) error { return take("", item) }, Note: note})
	}
	var outcome hostErrors
	err := askFleet(command.Context(), i.api, i.hosts, verb.Verb, request, func(part rpc.Part) error {
		for _, text := range part.Notes {
			note(part.Host + ": " + text)
		}
		for _, encoded := range part.Items {
			var item Item
			if err := json.Unmarshal(encoded, &item); err != nil {
				part.Error = "its answer is malformed: " + err.Error()
			} else if err := take(part.Host, item); err != nil {
				return err
			}
		}
		if part.Error != "" {
			if outcome.failed = append(outcome.failed, part); i.failed != nil {
				i.failed(part)
			}
		} else if part.Last {
			outcome.answered++
		}
		return nil
	})
	if err == nil && len(outcome.telling()) > 0 {
		return &outcome
	} else if err == nil && outcome.answered == 0 {
		return errors.New("no host has joined: see `neutrino join-token`")
	}
	return err
}

// fromHost is an item, and the host that gave it.
type fromHost[Item any] struct {
	host string
	item Item
}

// collect is ask for an answer that ends. The items are in the order of their hosts, and ok says whether they are worth showing beside the error.
func collect[Request, Item any](command *cobra.Command, i *inspection, verb query.Verb[Request, Item], request Request) (all []fromHost[Item], ok bool, err error) {
	err = ask(command, i, verb, request, func(host string, item Item) error {
		all = append(all, fromHost[Item]{host, item})
		return nil
	})
	slices.SortStableFunc(all, func(a, b fromHost[Item]) int { return strings.Compare(a.host, b.host) })
	some, partly := errors.AsType[*hostErrors](err)
	return all, err == nil || partly && some.answered > 0, err
}

// watch is ask for an answer that lasts until the command is interrupted, or for a --duration. It names a host that fails at once.
func watch[Request, Item any](command *cobra.Command, i *inspection, duration time.Duration, verb query.Verb[Request, Item], request Request, take func(string, Item) error) error {
	ctx := command.Context()
	if duration < 0 {
		return errors.New("--duration: give a time such as 30s")
	} else if duration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, duration)
		defer cancel()
	}
	command.SetContext(ctx)
	var missed []string
	i.failed = func(part rpc.Part) {
		if i.several() && !part.Unknown {
			missed = append(missed, part.Host)
			command.PrintErrln("neutrino:", inspect.Printable(part.Host+" is not being watched: "+part.Error))
		}
	}
	err := ask(command, i, verb, request, take)
	if ctx.Err() == nil && !errors.Is(err, errEnough) {
		return err
	} else if len(missed) > 0 {
		return fmt.Errorf("this lacks what happened on %s", inspect.Printable(strings.Join(missed, ", ")))
	}
	return nil
}

// errEnough ends a watch that has shown all that was wanted.
var errEnough = errors.New("enough")

// choosePort replaces a port's name or address by its id, so that several hosts mean the same one.
func (i *inspection) choosePort(command *cobra.Command, port *string) error {
	if *port == "" || !i.several() {
		return nil
	}
	all, _, _ := collect(command, i, query.Where, *port) // The question itself meets the same failures.
	var ids, choices []string
	for _, owner := range mergeOwners(all) {
		if owner.Role == inspect.RoleFixed && !slices.Contains(ids, owner.Object.ID) {
			ids, choices = append(ids, owner.Object.ID), append(choices, fmt.Sprintf("%s of project %s", owner.Object.ID, owner.Project))
		}
	}
	if len(ids) > 1 {
		return fmt.Errorf("--port: %d ports match %q: give the id of %s", len(ids), *port, strings.Join(choices, ", or "))
	}
	*port = cmp.Or(append(ids, *port)...)
	return nil
}

// withHost puts the host before a row's cells, if there are several.
func (i *inspection) withHost(host string, cells ...string) []string {
	if i.several() {
		return append([]string{host}, cells...)
	}
	return cells
}

// label is the host of a JSON item, if there are several.
func (i *inspection) label(host string) string { return strings.Join(i.withHost(host), "") }

func addSelectionFlags(flags *pflag.FlagSet, selection *inspect.Selection) {
	flags.StringVar(&selection.Port, "port", "", "only those of this `port`, by id, name or fixed address")
	flags.StringVar(&selection.Address, "address", "", "only those with this `address` at either end: 10.0.0.5, 10.0.0.0/24, 10.0.0.5:80 or :80")
	flags.StringVar(&selection.Protocol, "protocol", "", "only those of this `protocol`: tcp, udp, icmp, sctp, arp or a number")
}

// selectableProtocols are the names that --protocol of flows and drops takes.
var selectableProtocols = []string{"tcp", "udp", "icmp", "sctp", "arp"}
