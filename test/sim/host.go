package sim

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"sync/atomic"
	"time"

	"neutrino/agent"
	"neutrino/agent/config"
	"neutrino/agent/local"
	"neutrino/agent/snapshot"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/rpc/rpctest"
	"neutrino/loader"
)

// Host is a machine and, at times, its agent.
type Host struct {
	*Machine
	// Config is read when the agent starts.
	Config config.Config
	// Catalog, if set, makes the agent one of another release.
	Catalog model.Catalog
	// SnapshotDir, if set, is where the agent keeps its snapshot.
	SnapshotDir string
	// Agent is nil while it is stopped.
	Agent *agent.Agent

	sim    *Sim
	log    *slog.Logger
	bus    *bus
	dice   *dice
	tables *hostMaps
	origin atomic.Pointer[rpc.Origin]
	stop   func()
}

// AddHost adds host h1, h2 and so on, with or without a link to PhysicalNetwork. Its agent is not started.
func (s *Sim) AddHost(external bool) *Host {
	number := len(s.Hosts) + 1
	settings := config.Default()
	settings.Host, settings.LocalIP = fmt.Sprint("h", number), tunnelAddress(number)
	// A periodic full sync would hide whatever the casts and the log had missed.
	settings.ResyncInterval, settings.LogInterval, settings.RetryInterval = time.Hour, 50*time.Millisecond, 50*time.Millisecond
	if external {
		settings.BridgeMappings = map[string]string{PhysicalNetwork: "br-public"}
		settings.PhysicalInterfaces = map[string]string{PhysicalNetwork: "ext0"}
	}
	host := s.newHost(settings, newMachine(external, func(err error) { s.t.Errorf("%s: %v", settings.Host, err) }))
	s.Hosts = append(s.Hosts, host)
	s.t.Cleanup(host.Stop)
	return host
}

func tunnelAddress(number int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 99, byte(number >> 8), byte(number)})
}

func (s *Sim) newHost(settings config.Config, machine *Machine) *Host {
	dice := &dice{random: rand.New(rand.NewPCG(uint64(len(s.Hosts)), 0))}
	host := &Host{
		Machine: machine, Config: settings, sim: s, log: s.log.With("host", settings.Host), dice: dice, tables: newTables(dice),
		bus: &bus{sim: s, caller: rpctest.Caller(s.Server.Mux, s.Server.Origin, settings.Host), dice: dice, calls: map[string]int{}},
	}
	host.origin.Store(&rpc.Origin{})
	return host
}

// Launch starts the agent, and returns what its Run will.
func (h *Host) Launch() <-chan error {
	h.sim.t.Helper()
	edges := h.edges(h.bus, h.tables)
	edges.Origin = *h.origin.Load()
	if h.SnapshotDir != "" {
		edges.Snapshot = snapshot.NewStore(h.SnapshotDir)
	}
	edges.SaveOrigin = func(origin rpc.Origin) error {
		h.origin.Store(&origin)
		return nil
	}
	started, err := agent.New(h.Config, edges, h.log)
	h.sim.must(err)
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), rpc.CatalogKey{}, h.Catalog))
	result, ended := make(chan error, 1), make(chan struct{})
	go func() {
		result <- started.Run(ctx)
		close(ended)
	}()
	h.Agent, h.stop = started, func() {
		cancel()
		<-ended
	}
	return result
}

// Start is Launch, and then AwaitReady.
func (h *Host) Start() *Host {
	h.sim.t.Helper()
	h.Launch()
	h.AwaitReady()
	return h
}

// AwaitReady waits for the agent's first full sync.
func (h *Host) AwaitReady() {
	h.sim.t.Helper()
	h.sim.Eventually(h.Config.Host+" to be ready", func() error {
		if status := h.Status(); !status.Ready {
			return fmt.Errorf("its status is %+v", status)
		}
		return nil
	})
}

// Stop ends the agent, if it runs.
func (h *Host) Stop() {
	if h.Agent != nil {
		h.stop()
		h.Agent = nil
	}
}

// Crash ends the agent so that what it is in the middle of never happens. Faults end with it.
func (h *Host) Crash() {
	h.SetFaults(Faults{LoseCast: 1, LoseRequest: 1, LoseReply: 1, FailWrite: 1})
	h.Stop()
	h.SetFaults(Faults{})
}

// SetFaults changes how often things fail.
func (h *Host) SetFaults(faults Faults) { h.dice.set(faults) }

// Intercept has each of the server's answers pass through a function, which may alter or delay it.
func (h *Host) Intercept(intercept func(context.Context, *Exchange)) {
	h.bus.mu.Lock()
	defer h.bus.mu.Unlock()
	h.bus.intercept = intercept
}

// Calls returns how many calls of a verb the host has made.
func (h *Host) Calls(verb string) int {
	h.bus.mu.Lock()
	defer h.bus.mu.Unlock()
	return h.bus.calls[verb]
}

// Status returns the running agent's.
func (h *Host) Status() local.Status {
	h.sim.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	status, err := h.Agent.Status(ctx)
	h.sim.must(err)
	return status
}

// Resync runs a full sync.
func (h *Host) Resync() {
	h.sim.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	h.sim.must(h.Agent.Resync(ctx))
}

// Tables are the maps, as bpftool would reach them.
func (h *Host) Tables() loader.Tables { return h.tables.direct }

// Contents returns all that is in the maps.
func (h *Host) Contents() Contents { return h.tables.contents() }

// Writes counts the entries that agents have put and deleted.
func (h *Host) Writes() int { return int(h.tables.writes.Load()) }

// FreshContents returns what an agent with no past writes to empty maps on a copy of the
// machine. The server does not hear its reports.
func (h *Host) FreshContents() Contents {
	h.sim.t.Helper()
	twin := h.sim.newHost(h.Config, h.clone())
	twin.log, twin.bus.mute = slog.New(slog.DiscardHandler), true
	defer twin.Stop()
	return twin.Start().Contents()
}
