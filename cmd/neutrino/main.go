// Command neutrino is the server, the agent, the CNI plugin and the tools that act on a host.
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"neutrino/agent/cni"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "neutrino",
		Short:         "Tenant networks, routers and load balancers in eBPF, behind the OpenStack API",
		Version:       buildVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(
		newAgentCommand(), newPlugCommand(), newUnplugCommand(), newDoctorCommand(), newCleanupCommand(),
		newStatusCommand(), newTraceCommand(), newFlowsCommand(), newDropsCommand(), newWhereCommand(), newCheckCommand(),
		newServerCommand(), newJoinTokenCommand(), newHostsCommand(), newRevokeHostCommand(), newDrainCommand(), newFreePortsCommand(),
		newResetAdminCommand(), newBackupCommand(), newRestoreCommand(), newNATSConfigCommand(),
	)
	for _, command := range root.Commands() {
		explainArguments(command)
	}
	root.SetFlagErrorFunc(explainNumber)
	addCompletion(root)
	return root
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	if calledAsPlugin() {
		cni.Main(ctx, findHost)
		stop()
		return
	}
	err := newRootCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "neutrino:", err)
		os.Exit(1)
	}
}

// version is set by the Makefile.
var version string

// buildVersion falls back on what a plain `go build` records.
func buildVersion() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(version, build.Main.Version)
	}
	return version
}
