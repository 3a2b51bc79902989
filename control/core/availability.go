package core

import (
	"math/big"
	"strconv"
)

func showIPAvailability(tx *Tx) (any, error) {
	network, err := Networks.Lookup(tx, tx.PathValue("id"))
	if err != nil {
		return nil, err
	}
	availability, _, err := ipAvailability(tx, network)
	return Object{"network_ip_availability": availability}, err
}

func listIPAvailability(tx *Tx) (any, error) {
	networks, err := Networks.All(tx)
	shown := []Object{}
	for _, n := range networks {
		availability, subnets, err := ipAvailability(tx, n)
		if err != nil {
			return nil, err
		}
		if subnets > 0 || !tx.Query.Has("ip_version") {
			shown = append(shown, availability)
		}
	}
	return Object{"network_ip_availabilities": shown}, err
}

// ipAvailability also returns how many subnets it counted.
func ipAvailability(tx *Tx, n *Network) (Object, int, error) {
	subnets, err := SubnetsOf(tx, n.ID)
	if err != nil {
		return nil, 0, err
	}
	held, err := countHeld(tx, n, subnets)
	details, networkTotal, networkUsed, networkHeld := []Object{}, new(big.Int), 0, 0
	for _, s := range subnets {
		if !tx.AsksFor("ip_version", strconv.Itoa(s.IPVersion)) {
			continue
		}
		used, err := addressesOf(s.ID).Count(tx)
		if err != nil {
			return nil, 0, err
		}
		total := s.poolSize()
		networkTotal.Add(networkTotal, total)
		used += held[s.ID]
		networkUsed, networkHeld = networkUsed+used, networkHeld+held[s.ID]
		details = append(details, Object{
			"subnet_id": s.ID, "subnet_name": s.Name, "cidr": s.CIDR, "ip_version": s.IPVersion, "total_ips": total, "used_ips": used,
			"held_ips": held[s.ID],
		})
	}
	return Object{
		"network_id": n.ID, "network_name": n.Name, "project_id": n.ProjectID, "tenant_id": n.ProjectID,
		"total_ips": networkTotal, "used_ips": networkUsed, "held_ips": networkHeld, "subnet_ip_availability": details,
	}, len(details), err
}

func (s *Subnet) poolSize() *big.Int {
	total := big.NewInt(int64(len(s.AllocationPools)))
	for _, pool := range s.AllocationPools {
		total.Add(total, new(big.Int).SetBytes(pool.End.AsSlice())).Sub(total, new(big.Int).SetBytes(pool.Start.AsSlice()))
	}
	return total
}
