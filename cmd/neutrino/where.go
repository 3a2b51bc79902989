package main

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"neutrino/agent/inspect"
)

func newWhereCommand() *cobra.Command {
	var common inspection
	command := &cobra.Command{
		Use:   "where ADDRESS",
		Short: "Show what has an address, and on which host",
		Long: "Show each object that has an address, the host that it is on, and the host that announces it.\n" +
			"A host knows what its own ports and gateways can reach.",
		Example: "  neutrino where 203.0.113.40",
		Args:    oneArgument("IP address"),
		RunE: common.withHost(func(command *cobra.Command, host *inspect.Host, args []string) error {
			address, err := netip.ParseAddr(args[0])
			if err != nil {
				return fmt.Errorf("%q is not an IP address", args[0])
			}
			owners := host.Where(address.Unmap())
			err = common.show(command.OutOrStdout(), owners, func(out columns) {
				for i, owner := range owners {
					if i > 0 {
						out.row()
					}
					printHolder(out, owner)
				}
			})
			if err == nil && len(owners) == 0 {
				err = fmt.Errorf("nothing that this host can reach has %s: ask the server with `openstack port list --fixed-ip ip-address=%[1]s`", address)
			}
			return err
		}),
	}
	common.addFlags(command)
	return command
}

func printHolder(out columns, owner inspect.Owner) {
	withID := func(object inspect.Object) string {
		if object.Name == "" || object.ID == "" {
			return object.String()
		}
		return object.String() + " (" + object.ID + ")"
	}
	out.row("Object", withID(owner.Object))
	out.row("Role", strings.NewReplacer("_ip", " IP", "vip", "VIP", "_", " ").Replace(string(owner.Role)))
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
	if owner.AnnouncerAssumed {
		owner.Announcer += ", unless it has failed; any candidate knows"
	}
	out.field("Announcer", owner.Announcer)
	out.field("Candidates", strings.Join(owner.Candidates, ", "))
	out.field("Problem", owner.Problem)
}
