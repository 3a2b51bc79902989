package l3

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"neutrino/agent/gateway/election"
	"neutrino/agent/plan"
	"neutrino/control/model"
	"neutrino/loader/loadertest"
)

// BenchmarkFirewalls reports the longest that 66 routers with 1,000 rules each way keep the agent's
// loop busy, the time of each later retry of those that do not fit, and the heap that they take.
func BenchmarkFirewalls(b *testing.B) {
	for name, policies := range map[string]int{"one policy": 1, "all different": 132} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				benchmarkFirewalls(b, policies)
			}
		})
	}
}

func benchmarkFirewalls(b *testing.B, policies int) {
	policy := func(n int) (rules []model.FirewallRule) {
		random := rand.New(rand.NewPCG(uint64(n%policies), 0))
		ports := func() *model.PortRange {
			return &model.PortRange{Min: uint16(random.IntN(1 << 15)), Max: uint16(1<<15 + random.IntN(1<<15))}
		}
		for range 1000 {
			rules = append(rules, model.FirewallRule{Action: model.FirewallAllow, IPVersion: 4, Protocol: 6, SourcePorts: ports(), DestinationPorts: ports()})
		}
		return rules
	}
	rig := newCloud(b, "h1")
	maps := (&loadertest.Memory{Sizes: map[string]int{"rules": 131072, "matches": 1048576}}).Tables(nil)
	engine := plan.NewEngine(rig.Replica, election.New(), maps, slog.New(slog.DiscardHandler))
	engine.Add("l3", rig.Manager)
	for i := range 66 {
		id := fmt.Sprint(i)
		rig.Routers.Set(id, &model.Router{ID: id, Number: uint32(100 + i), AdminStateUp: true, Firewalls: []model.FirewallGroup{
			{ID: id, Number: uint32(200 + i), AdminStateUp: true, IngressRules: policy(2 * i), EgressRules: policy(2*i + 1)},
		}})
	}
	for _, changed := range rig.TakeChanges() {
		engine.Touch(changed)
	}
	flush := func() (longest time.Duration) {
		for engine.Dirty() {
			began := time.Now()
			if _, err := engine.Flush(false); err != nil {
				b.Fatal(err)
			}
			longest = max(longest, time.Since(began))
		}
		return longest
	}
	b.ReportMetric(flush().Seconds(), "s/longest-flush")
	engine.TouchFailing()
	b.ReportMetric(flush().Seconds(), "s/retry")
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.HeapAlloc>>20), "heap-MiB")
	runtime.KeepAlive(engine)
}
