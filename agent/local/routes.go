package local

import (
	"neutrino/agent/hostnet"
	"neutrino/agent/routes"
)

// Rank says how the fabric is to prefer a route.
type Rank string

// The ranks. A backup is a gateway's route to a floating IP whose port is on another host.
const (
	RankBest   Rank = "best"
	RankBackup Rank = "backup"
)

// RankOf returns that of a route which an agent has written.
func RankOf(route hostnet.Route) Rank {
	if route.Metric == routes.MetricBackup {
		return RankBackup
	}
	return RankBest
}

// CountRoutes counts the host's Routes of one rank.
func (s Status) CountRoutes(rank Rank) (count int) {
	for _, route := range s.Routes {
		if RankOf(route) == rank {
			count++
		}
	}
	return count
}
