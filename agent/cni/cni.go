// Package cni is the CNI plugin. It gives a container a port, as a plain member of a project, and plugs it on this host.
//
// The server is the record of what exists: each object names its attachment from the request that creates it. The
// host only knows which attachments are being worked on, and which still have a device.
package cni

import (
	"context"
	"log/slog"
	"os/signal"
	"syscall"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"

	"neutrino/agent/plug"
)

// Host is the machine that the plugin runs on.
type Host struct {
	// Name is the one that its agent has joined under.
	Name  string
	Agent plug.Agent
}

// Main serves the one call that the environment and standard input describe, and exits if it fails.
// findHost reads the agent's configuration file, or the default one if the path is empty.
func Main(ctx context.Context, findHost func(agentConfig string) (Host, error)) {
	// A runtime that has died must not end an ADD before it has undone its work.
	signal.Ignore(syscall.SIGPIPE)
	serve := func(parse func([]byte) (config, error), verb func(*call, context.Context) error) func(*skel.CmdArgs) error {
		return func(args *skel.CmdArgs) (err error) {
			c := &call{args: args}
			if c.config, err = parse(args.StdinData); err != nil {
				return cniError(err)
			}
			if c.host, err = findHost(c.config.AgentConfig); err != nil {
				return cniError(failf(types.ErrInvalidNetworkConfig, "%w", err))
			}
			ctx, cancel := context.WithTimeout(ctx, c.config.timeout())
			defer cancel()
			return cniError(verb(c, ctx))
		}
	}
	status := serve(parseConfig, (*call).status)
	skel.PluginMainFuncs(skel.CNIFuncs{
		Add:    serve(parseConfig, (*call).add),
		Check:  serve(parseConfig, (*call).check),
		Del:    serve(parseForRemoval, (*call).del),
		GC:     serve(parseForRemoval, (*call).gc),
		Status: func(args *skel.CmdArgs) error { return asUnavailable(status(args)) },
	}, version.PluginSupports("1.0.0", "1.1.0"), "")
}

// call is one run of the plugin.
type call struct {
	args   *skel.CmdArgs
	config config
	host   Host
	// api is nil until logIn has succeeded.
	api *api
}

func (c *call) attachment() attachment {
	return attachment{Network: c.config.Name, Container: c.args.ContainerID, Ifname: c.args.IfName}
}

func (c *call) target() plug.Target {
	return plug.Target{Namespace: c.args.Netns, Ifname: c.args.IfName, NoDefaultRoute: !c.config.DefaultRoute}
}

// warn reports what must not fail the call. The runtime may log standard error.
func warn(message string, err error) {
	if err != nil {
		slog.Warn("neutrino", "failed", message, "error", err)
	}
}
