// Package calls is the server's side of every call in package rpc. The rules are in
// package core: this one gives each call its transaction, and each topic its queue.
package calls

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"slices"

	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

type handlers struct {
	*rpc.Mux
	core          *core.Core
	asker         rpc.Asker
	rivals        *rivalLog
	log           *slog.Logger
	agentsChanged func()
	// pageSlots bounds how many pages of ports are read at once. When a fleet resyncs,
	// they would otherwise take every core and database connection from the heartbeats.
	pageSlots chan struct{}
}

const mostPageSlots = 4

// NewMux serves every call. agentsChanged is called, and must not block, when a report
// may have given the scheduler something to do.
func NewMux(rules *core.Core, asker rpc.Asker, catalog model.Catalog, log *slog.Logger, agentsChanged func()) *rpc.Mux {
	h := handlers{&rpc.Mux{Catalog: catalog}, rules, asker, &rivalLog{}, log, agentsChanged, make(chan struct{}, min(max(runtime.GOMAXPROCS(0)-1, 1), mostPageSlots))}
	rpc.ReportState.Handle(h.Mux, h.reportState)
	fetch(h, rpc.GetChanges, func(tx *core.Tx, _ string, request rpc.ChangesRequest) (rpc.ChangesReply, error) {
		return tx.Changes(request)
	})
	fetch(h, rpc.GetReleases, core.GetReleases)
	rpc.ConfirmReleases.Handle(h.Mux, func(ctx context.Context, host string, confirmed rpc.Confirmation) (rpc.None, error) {
		return rpc.None{}, h.core.ConfirmReleases(ctx, host, confirmed)
	})
	rpc.IsReached.Handle(h.Mux, h.isReached)
	h.handleL2()
	h.handleL3()
	h.handleLB()
	return h.Mux
}

// fetch serves a call from a snapshot. One that makes something on first use starts
// again as a write by itself.
func fetch[Request, Reply any](h handlers, call rpc.Call[Request, Reply], read func(*core.Tx, string, Request) (Reply, error)) {
	call.Handle(h.Mux, func(ctx context.Context, host string, request Request) (reply Reply, err error) {
		err = h.core.Read(ctx, engine.System, func(tx *core.Tx) (err error) {
			reply, err = read(tx, host, request)
			return err
		})
		return reply, err
	})
}

func (h handlers) fetchPage(call rpc.Call[rpc.PortQuery, rpc.PortPage], view func(*core.Tx, string, rpc.PortQuery) (rpc.PortPage, error)) {
	call.Handle(h.Mux, func(ctx context.Context, host string, query rpc.PortQuery) (page rpc.PortPage, err error) {
		select {
		case h.pageSlots <- struct{}{}:
			defer func() { <-h.pageSlots }()
		case <-ctx.Done():
			return page, ctx.Err()
		}
		err = h.core.Read(ctx, engine.System, func(tx *core.Tx) (err error) {
			page, err = view(tx, host, query)
			return err
		})
		return page, err
	})
}

func fetchByIDs[View any](h handlers, call rpc.Call[rpc.IDs, []View], view func(*core.Tx, []string) ([]View, error)) {
	fetch(h, call, func(tx *core.Tx, _ string, request rpc.IDs) ([]View, error) {
		if err := checkBatch(request); err != nil {
			return nil, err
		}
		return view(tx, request.IDs)
	})
}

// report serves a call in one write.
func report[Request any](h handlers, call rpc.Call[Request, rpc.None], write func(*core.Tx, string, Request) error) {
	call.Handle(h.Mux, func(ctx context.Context, host string, request Request) (rpc.None, error) {
		if err := checkBatch(request); err != nil {
			return rpc.None{}, err
		}
		return rpc.None{}, h.core.Write(ctx, engine.System, func(tx *core.Tx) error { return write(tx, host, request) })
	})
}

func checkBatch(request any) error {
	var ids []string
	switch request := request.(type) {
	case rpc.IDs:
		ids = request.IDs
	case rpc.DevicesDown:
		ids = request.IDs
	}
	if len(ids) > rpc.MaxBatch {
		return fmt.Errorf("the request has %d ids and the limit is %d: split it", len(ids), rpc.MaxBatch)
	}
	return nil
}

func (h handlers) reportState(ctx context.Context, host string, state model.AgentState) (rpc.StateReply, error) {
	agreed, err := h.agreeOnVersions(state.ResourceVersions)
	if err != nil {
		return rpc.StateReply{}, err
	}
	if refusal, err := h.admitMachine(ctx, host, state.Machine); refusal != "" || err != nil {
		return rpc.StateReply{Duplicate: refusal}, err
	}
	reply, news, err := h.core.CreateOrUpdateAgent(ctx, host, state)
	reply.ResourceVersions = agreed
	if err == nil && news {
		h.agentsChanged()
	}
	if err == nil && reply.Status == model.AgentRevived {
		h.log.Info("agent revived", "host", host, "type", state.AgentType)
	}
	return reply, err
}

// agreeOnVersions refuses an agent that could not read our objects, so that it is never given work.
func (h handlers) agreeOnVersions(agentReads map[string][]string) (agreed map[string]string, err error) {
	agreed = map[string]string{}
	for _, resource := range slices.Sorted(maps.Keys(h.Catalog)) {
		if versions, named := agentReads[resource]; named {
			if agreed[resource], err = h.Catalog.Agree(resource, versions); err != nil {
				return nil, err
			}
		}
	}
	return agreed, nil
}

func (h handlers) handleL2() {
	fetch(h, rpc.GetDeviceDetails, func(tx *core.Tx, _ string, request rpc.ID) (*model.Port, error) {
		ports, err := core.ViewPorts(tx, []string{request.ID})
		if len(ports) == 0 {
			return nil, err
		}
		return &ports[0], nil
	})
	fetchByIDs(h, rpc.GetDevicesDetailsList, core.ViewPorts)
	fetchByIDs(h, rpc.GetNetworksDetailsList, core.ViewNetworks)
	fetchByIDs(h, rpc.SecurityGroupRulesForDevices, core.ViewSecurityGroups)
	fetchByIDs(h, rpc.GetAddressGroups, core.ViewAddressGroups)
	fetchByIDs(h, rpc.GetQoSPolicies, core.ViewQoSPolicies)
	h.fetchPage(rpc.GetDevicesOnHost, core.ViewPortsOnHost)
	h.fetchPage(rpc.GetSecurityGroupMembers, core.ViewPortsInGroup)
	fetch(h, rpc.GetDVRMACAddressList, func(tx *core.Tx, _ string, _ rpc.None) ([]model.Host, error) { return core.Tunnels(tx) })
	fetch(h, rpc.GetDVRMACAddressByHost, func(tx *core.Tx, name string, _ rpc.None) (model.MAC, error) {
		host, err := core.HostByName(tx, name)
		if err != nil {
			return model.MAC{}, err
		}
		return host.MAC, nil
	})
	fetch(h, rpc.GetDeployment, func(tx *core.Tx, _ string, _ rpc.None) (rpc.Deployment, error) {
		config := core.ConfigOf(tx)
		return rpc.Deployment{
			TunnelType: config.TunnelType, UnderlayMTU: config.UnderlayMTU, IPv6Underlay: config.IPv6Underlay,
			PhysicalMTU: config.PhysicalMTU, Now: tx.Now,
		}, nil
	})
	fetch(h, rpc.GetPhysicalNetworks, core.PhysicalNetworks)
	rpc.TunnelSync.Handle(h.Mux, h.tunnelSync)
	report(h, rpc.BindDevices, core.BindDevices)
	report(h, rpc.PrepareDevices, core.PrepareDevices)
	report(h, rpc.HandOverDevice, core.HandOverDevice)
	report(h, rpc.SettleDevices, core.SettleDevices)
	report(h, rpc.UpdateDeviceUp, core.DevicesUp)
	report(h, rpc.UpdateDeviceDown, core.DevicesDown)
}

func (h handlers) tunnelSync(ctx context.Context, host string, endpoint rpc.Endpoint) (reply rpc.TunnelsReply, err error) {
	config, changed := h.core.Config, false
	reply.TunnelType = config.TunnelType
	err = h.core.Read(ctx, engine.System, func(tx *core.Tx) (err error) {
		if err := core.SyncTunnel(tx, host, endpoint); err != nil {
			return err
		}
		changed = tx.Sequence() != 0
		reply.Tunnels, err = core.Tunnels(tx)
		return err
	})
	if err != nil || !changed {
		return reply, err
	}
	h.agentsChanged()
	carried := endpoint.UnderlayMTU - config.TunnelType.Overhead(endpoint.TunnelIP.Is6())
	if promised := config.UnderlayMTU - config.TunnelType.Overhead(config.IPv6Underlay); endpoint.UnderlayMTU > 0 && carried < promised {
		h.log.Warn("a host's underlay cannot carry the MTU that networks are given: check --underlay-mtu and --ipv6-underlay",
			"host", host, "carried", carried, "given", promised)
	}
	return reply, nil
}

// haStates starts as a read, since most reports repeat what the server knows.
func haStates(agentType model.AgentType) func(*core.Tx, string, rpc.HAStates) (rpc.None, error) {
	return func(tx *core.Tx, host string, states rpc.HAStates) (rpc.None, error) {
		return rpc.None{}, core.UpdateHAStates(tx, agentType, host, states)
	}
}

func (h handlers) handleL3() {
	fetch(h, rpc.UpdateHARoutersStates, haStates(model.AgentL3))
	fetch(h, rpc.GetRouterIDs, core.RoutersOfHost)
	fetchByIDs(h, rpc.SyncRouters, core.ViewRouters)
	h.fetchPage(rpc.GetPortsBySubnet, core.ViewPortsOnSubnet)
	fetch(h, rpc.GetExternalNetworkID, func(tx *core.Tx, _ string, _ rpc.None) (string, error) { return core.ExternalNetworkID(tx) })
	rpc.GetServicePluginList.Handle(h.Mux, func(context.Context, string, rpc.None) ([]string, error) {
		return []string{rpc.ServiceRouter, rpc.ServiceFirewall, rpc.ServiceLoadBalancer}, nil
	})
	report(h, rpc.UpdateFloatingIPStatuses, core.UpdateFloatingIPStatuses)
	report(h, rpc.UpdateRouterStatus, core.UpdateRouterStatus)
	report(h, rpc.UpdateSNATShare, core.UpdateSNATShare)
	report(h, rpc.LendSNATBlocks, core.LendSNATBlocks)
}

func (h handlers) handleLB() {
	fetch(h, rpc.UpdateHALoadBalancersStates, haStates(model.AgentLB))
	fetch(h, rpc.GetReadyDevices, func(tx *core.Tx, host string, _ rpc.None) ([]string, error) {
		return core.ScheduledTo(tx, model.AgentLB, host)
	})
	fetchByIDs(h, rpc.GetLogicalDevice, core.ViewLoadBalancers)
	fetch(h, rpc.GetCertificates, core.ViewCertificates)
	fetch(h, rpc.PlugVIPPort, func(tx *core.Tx, host string, subnet rpc.ID) (model.Port, error) {
		return core.PlugProbePort(tx, host, subnet.ID)
	})
	report(h, rpc.UnplugVIPPort, func(tx *core.Tx, host string, port rpc.ID) error { return core.UnplugPort(tx, host, port.ID) })
	report(h, rpc.PoolDeployed, core.BalancerDeployed)
	// As in Neutron, nothing waits for it: a delete has already removed the record.
	rpc.PoolDestroyed.Handle(h.Mux, func(context.Context, string, rpc.ID) (rpc.None, error) { return rpc.None{}, nil })
	report(h, rpc.UpdateStatus, core.UpdateBalancerStatuses)
	rpc.UpdatePoolStats.Handle(h.Mux, func(ctx context.Context, host string, stats rpc.Stats) (rpc.None, error) {
		return rpc.None{}, h.core.UpdateStatistics(ctx, host, stats)
	})
}
