// Package snat keeps this host's share of each router's public ports as large as its workloads need.
// The programs give slices of the share to workloads, and package conntrack frees those that have rested.
package snat

import (
	"maps"
	"slices"
	"time"

	"neutrino/agent/manager"
	"neutrino/agent/plan"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/loader"
)

// roundInterval is how often use is measured. A burst does not wait for that: see Taking.
const roundInterval = 500 * time.Millisecond

// Keeper belongs to the loop's goroutine.
type Keeper struct {
	env manager.Env
	// routerIDs has each router that is written, by its number, and routerNumbers the reverse.
	routerIDs     map[model.Number]string
	routerNumbers map[string]model.Number
	// leases has each port's entries in snat_leases.
	leases         map[string][]loader.SNATLeaseKey
	stakes         map[model.Number]*stake
	asked          map[rpc.SNATRequest]time.Time
	usage          *usage
	orders         []loader.SliceOrder
	now, nextRound time.Time
}

// NewKeeper starts no goroutine.
func NewKeeper(env manager.Env) *Keeper {
	return &Keeper{
		env: env, routerIDs: map[model.Number]string{}, routerNumbers: map[string]model.Number{}, leases: map[string][]loader.SNATLeaseKey{},
		stakes: map[model.Number]*stake{}, asked: map[rpc.SNATRequest]time.Time{}, usage: newUsage(env), now: time.Now(),
	}
}

func (k *Keeper) stakeIn(router model.Number) *stake {
	if k.stakes[router] == nil {
		k.stakes[router] = &stake{Keeper: k, router: router, workloads: map[model.Number]*model.Port{}, left: map[model.Number]string{}}
	}
	return k.stakes[router]
}

// Applied takes the l3 manager's outcomes.
func (k *Keeper) Applied(outcomes []plan.Outcome) {
	touched := map[*stake]bool{}
	for _, outcome := range outcomes {
		if id := outcome.Object.ID; outcome.Object.Kind == rpc.KindRouter {
			k.routerApplied(id, touched)
		} else if outcome.Object.Kind == rpc.KindPort && outcome.Err == nil {
			k.portApplied(id, slices.Collect(maps.Keys(tables.SNATLeases.Rows(outcome.Entries))), touched)
		}
	}
	for s := range touched {
		if s.holdings == nil && !k.measure() {
			return
		}
		s.review()
	}
	k.tend()
}

func (k *Keeper) routerApplied(id string, touched map[*stake]bool) {
	delete(k.routerIDs, k.routerNumbers[id])
	delete(k.routerNumbers, id)
	if router := k.env.Replica.Routers.Get(nil, id); router != nil {
		k.routerIDs[router.Number], k.routerNumbers[id] = id, router.Number
		touched[k.stakeIn(router.Number)] = true
	} else {
		k.env.Replica.UsableSlices.Set(id, nil)
	}
}

func (k *Keeper) portApplied(id string, leases []loader.SNATLeaseKey, touched map[*stake]bool) {
	for _, lease := range k.leases[id] {
		s := k.stakeIn(lease.Router)
		delete(s.workloads, lease.Port)
		s.left[lease.Port], touched[s] = id, true
	}
	port := k.env.Replica.Ports.Get(nil, id)
	if port == nil { // The outcome has waited, and another will follow.
		leases = nil
	}
	for _, lease := range leases {
		s := k.stakeIn(lease.Router)
		// One that has left may be ready to come back.
		if port.Host == k.env.Replica.Self {
			delete(s.left, lease.Port)
		}
		s.workloads[lease.Port], touched[s] = port, true
	}
	if k.leases[id] = leases; len(leases) == 0 {
		delete(k.leases, id)
	}
}

// Taking hears that a port is taking slices, or lacks them.
func (k *Keeper) Taking(punt loader.Punt) {
	if router := k.env.Replica.Routers.Get(nil, k.routerIDs[punt.Router]); router != nil && router.SNAT == nil {
		k.askForBlocks(router, punt.Ifindex)
	} else if s := k.stakes[punt.Router]; s != nil && s.holdings != nil {
		s.review()
		k.tend()
	}
}

// Tick runs a round when one is due.
func (k *Keeper) Tick(now time.Time) {
	if k.now = now; now.Before(k.nextRound) {
		return
	}
	k.nextRound = now.Add(roundInterval)
	maps.DeleteFunc(k.asked, func(_ rpc.SNATRequest, at time.Time) bool { return now.Sub(at) >= repeatInterval })
	if !k.measure() {
		return
	}
	k.restrainProjects()
	for number, s := range k.stakes {
		s.forgetGonePorts()
		if busy := s.review(); !busy && len(s.workloads)+len(s.holdings) == 0 {
			k.env.Replica.UsableSlices.Set(k.routerIDs[number], nil)
			delete(k.stakes, number)
		}
	}
	k.tend()
	k.usage.publish(k.stakes)
}

// measure reads what each port holds, and reports whether it could.
func (k *Keeper) measure() bool {
	holdings, err := k.env.Tables.Holdings().All()
	if k.failed(err) {
		return false
	}
	for key := range holdings {
		k.stakeIn(key.Router)
	}
	for _, s := range k.stakes {
		s.holdings = map[model.Number]loader.SNATHolding{}
	}
	for key, holding := range holdings {
		k.stakes[key.Router].holdings[key.Port] = holding
	}
	return true
}

func (k *Keeper) tend() {
	k.failed(k.env.Reports.TendSlices(k.orders))
	k.orders = nil
}

func (k *Keeper) failed(err error) bool {
	if err != nil {
		k.env.Log.Warn("cannot look after the SNAT ports", "error", err)
	}
	return err != nil
}
