package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"neutrino/agent/inspect"
	"neutrino/agent/query"
)

func newWhereCommand() *cobra.Command {
	var common inspection
	command := &cobra.Command{
		Use:   "where ADDRESS|MAC|NAME",
		Short: "Show what has an address, a MAC or a name, and on which host",
		Long: "Show each object that has an address, a MAC, a name or an id, the host that it is on, and the hosts that announce it.\n" +
			"A host knows what its own ports and gateways can reach.",
		Example: "  neutrino where 203.0.113.40\n  neutrino where web-1 --all-hosts",
		Args:    oneArgument("address, MAC or name"),
		RunE: func(command *cobra.Command, args []string) error {
			all, ok, failure := collect(command, &common, query.Where, args[0])
			if !ok {
				return failure
			}
			owners := mergeOwners(all)
			err := common.show(command.OutOrStdout(), owners, func(out columns) {
				for i, owner := range owners {
					if i > 0 {
						out.row()
					}
					printOwner(out, owner)
				}
			})
			if err == nil && len(owners) == 0 {
				err = nothingHas(args[0], common.several())
			}
			return errors.Join(err, failure)
		},
	}
	common.addFlags(command)
	return command
}

func nothingHas(text string, several bool) error {
	subject := "nothing that this host can reach"
	if several {
		subject = "nothing that the hosts can reach"
	}
	if address, err := netip.ParseAddr(text); err == nil {
		return fmt.Errorf("%s has %s: ask the server with `openstack port list --fixed-ip ip-address=%[2]s`", subject, address)
	}
	return fmt.Errorf("%q is not an IP address, and %s is a port, router, load balancer, member or host with that name, id or MAC", text, subject)
}

// mergeOwners keeps one of each, from the host that is best placed to know.
func mergeOwners(all []fromHost[inspect.Owner]) []inspect.Owner {
	identity := func(o inspect.Owner) string {
		return fmt.Sprint(o.Role, o.Object.ID, o.Object, o.Address, o.Prefix, cmp.Or(o.Network, &o.Object).ID, cmp.Or(o.For, &o.Object).ID)
	}
	knowledge := func(answer fromHost[inspect.Owner]) (points int) {
		o := answer.item
		for _, knows := range []bool{o.Announcer == answer.host, o.Announcer != "" && !o.AnnouncerAssumed, o.Holder != nil, o.Host == answer.host} {
			if points *= 2; knows {
				points++
			}
		}
		return points
	}
	owners, best, at := []inspect.Owner{}, map[string]int{}, map[string]int{}
	for _, answer := range all {
		id := identity(answer.item)
		if i, known := at[id]; !known {
			at[id], best[id], owners = len(owners), knowledge(answer), append(owners, answer.item)
		} else if knowledge(answer) > best[id] {
			best[id], owners[i] = knowledge(answer), answer.item
		}
	}
	// Each host knows best whether it has a route.
	for _, answer := range all {
		if owner := &owners[at[identity(answer.item)]]; owner.Routed && answer.host != "" {
			owner.Correct(answer.host, answer.item.RankAt(answer.host))
		}
	}
	return owners
}

func printOwner(out columns, owner inspect.Owner) {
	withID := func(object inspect.Object) string {
		if object.Name == "" || object.ID == "" {
			return object.String()
		}
		return object.String() + " (" + object.ID + ")"
	}
	out.row("Object", withID(owner.Object))
	out.row("Role", strings.NewReplacer("_ip", " IP", "vip", "VIP", "_", " ").Replace(string(owner.Role)))
	out.field("Project", owner.Project)
	if owner.Address.IsValid() {
		out.row("Address", owner.Address.String())
	}
	if owner.Prefix.IsValid() {
		out.row("Prefix", owner.Prefix.String())
	}
	if owner.Network != nil {
		out.row("On", withID(*owner.Network))
	}
	if owner.For != nil {
		out.row("For", withID(*owner.For))
	}
	if owner.Inside.IsValid() {
		out.row("Inside", owner.Inside.String())
	}
	out.field("Inside ports", owner.InsidePorts)
	if owner.Holder != nil {
		out.row("Holder", withID(*owner.Holder))
	} else if owner.Shared && owner.Problem == "" {
		out.row("Holder", "one of the ports that share the address; this host has not heard which")
	}
	out.field("Host", owner.Host)
	out.field("Relayed by", owner.Relay)
	label, announcers, doubt := "Announcer", owner.Announcer, ", unless it has failed; any candidate knows"
	if owner.Routed {
		label, announcers, doubt = "Routes from", owner.Routes.String(), ", unless some have failed; any candidate knows"
	}
	if owner.AnnouncerAssumed && announcers != "" {
		announcers += doubt
	}
	out.field(label, announcers)
	out.field("Candidates", strings.Join(owner.Candidates, ", "))
	out.field("Problem", owner.Problem)
}
