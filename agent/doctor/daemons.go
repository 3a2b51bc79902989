package doctor

import (
	"context"
	"errors"
	"os/exec"

	"neutrino/agent/hostnet"
	"neutrino/agent/local"
	"neutrino/agent/ovs"
	"neutrino/control/model"
)

const seeMigrating = "do as this says; the manual's page coming-from-ovn.md has the steps"

func (e *exam) checkSwitch(ctx context.Context) {
	if _, err := exec.LookPath("ovs-ofctl"); err != nil {
		e.fail("install the package openvswitch-switch", "ovs-ofctl is not on PATH")
		return
	}
	var err error
	switch e.bridges, err = ovs.Examine(ctx, e.Switch()); {
	case errors.Is(err, ovs.ErrTaken):
		e.fail(seeMigrating, "%v", err)
	case errors.Is(err, ovs.ErrConfig):
		e.fail("change the bridge or bridge_mappings as this says", "%v", err)
	case err != nil:
		e.fail("run `systemctl restart openvswitch-switch`, or set ovs_run_dir", "%v", err)
	case e.bridges.Datapath == ovs.Userspace:
		e.warn("run `modprobe openvswitch` before the agent first starts; later, `neutrino cleanup` comes first",
			"the datapath is in userspace: broadcasts and provider networks are slow, and only `neutrino plug` can add a port")
	default:
		e.pass("running, with the kernel's datapath")
	}
}

func (e *exam) checkProxy(context.Context) {
	if path, err := e.Proxy.Find(); err == nil {
		e.pass("%s can serve load balancers of the provider haproxy", path)
	} else if e.Proxy.Program == "" {
		e.skip("this host is set to run no proxies")
	} else {
		e.warn("install the package haproxy, or set haproxy to an empty text", "this host gets no load balancers of the provider haproxy: %v", err)
	}
}

func (e *exam) checkTunnels(context.Context) {
	kind := e.TunnelType
	if e.deployment != nil {
		kind = e.deployment.TunnelType
	}
	if kind != "" {
		if err := e.bridges.CheckTunnels(kind, e.LocalIP); err != nil {
			e.fail(seeMigrating, "%v", err)
		}
	}
	for _, possible := range []model.TunnelType{model.TunnelVXLAN, model.TunnelGeneve, model.TunnelGRE} {
		if err := e.bridges.CheckTunnels(possible, e.LocalIP); err != nil && kind == "" {
			e.warn(seeMigrating, "if the deployment sends %s, %v", possible, err)
		}
	}
	if e.noFindings() && e.bridges.Datapath == "" {
		e.skip("it needs the check ovs to pass")
	} else if e.noFindings() {
		e.pass("no other controller's are in the way")
	}
}

// askAgent lets a running agent supply the settings that it was given as flags, and this command was not.
func (e *exam) askAgent(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	status, err := local.Get[local.Status](ctx, e.RunDir, local.StatusPath)
	if e.statusErr = err; err != nil {
		return
	}
	e.running, e.Host = &status, status.Host
	if !e.LocalIP.IsValid() {
		e.LocalIP = status.LocalIP
	}
	if len(e.RoutedNetworks) == 0 && len(status.RoutedNetworks) > 0 {
		e.RoutedNetworks, e.RouteTable = status.RoutedNetworks, status.RouteTable
	}
}

func (e *exam) checkAgent(context.Context) {
	const seeStatus = "see `neutrino status` and `journalctl -u neutrino-agent`"
	if e.running != nil {
		for _, uplink := range e.running.Uplinks {
			if uplink.Problem != "" {
				e.warn(seeStatus, "the agent cannot use uplink %s: %s", uplink.Name, uplink.Problem)
			}
		}
		if e.running.RouteProblem != "" {
			e.warn(seeStatus, "the agent cannot bring its routes up to date: %s", e.running.RouteProblem)
		}
	}
	switch present, _ := hostnet.AgentRuns(); {
	case e.running == nil && present:
		e.fail("give this command the agent's run_dir, or "+seeStatus, "an agent runs, but gives no status: %v", e.statusErr)
	case e.running == nil:
		e.warn("run `systemctl enable --now neutrino-agent`", "no agent is running")
	case !e.running.Ready:
		e.warn(seeStatus, "the agent has not finished its first sync")
	case e.running.Server.Problem != "":
		e.warn(seeStatus, "the agent is not following the server: %s", e.running.Server.Problem)
	case len(e.running.Failing) > 0:
		first := e.running.Failing[0]
		e.warn(seeStatus, "the agent has %d failing objects, such as %s %s: %s", len(e.running.Failing), first.Kind, first.ID, first.Problem)
	case !e.noFindings():
	case e.running.Switch.Problem != "":
		e.warn(seeStatus, "the agent cannot bring the switch and the devices up to date: %s", e.running.Switch.Problem)
	default:
		e.pass("running and in sync")
	}
}
