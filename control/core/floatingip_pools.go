package core

import (
	"net/url"

	"neutrino/control/engine"
	"neutrino/control/model"
)

// listFloatingIPPools shows the subnets that the caller can take floating IPs from, which it may not see otherwise.
func listFloatingIPPools(tx *Tx) (any, error) {
	networks, err := externalNetworksOfCaller(tx)
	pools := []Object{}
	for _, n := range networks {
		subnets, err := SubnetsOf(tx, n.ID)
		if err != nil {
			return nil, err
		}
		for _, s := range subnets {
			if s.IPVersion == 4 && s.serves(model.OwnerFloatingIP) {
				pools = append(pools, Object{
					"subnet_id": s.ID, "subnet_name": s.Name, "network_id": n.ID, "cidr": s.CIDR.String(),
					"project_id": tx.Caller.ProjectID, "tenant_id": tx.Caller.ProjectID,
				})
			}
		}
	}
	return Object{"floatingip_pools": pools}, err
}

func externalNetworksOfCaller(tx *Tx) (external []*Network, err error) {
	query := engine.ListQuery{Filters: url.Values{"router:external": {"true"}}}
	for page := (engine.Page{More: true}); page.More; {
		if page, err = Networks.ListObjects(tx, query); len(page.IDs) == 0 {
			break
		}
		networks, err := Networks.GetMany(tx, page.IDs)
		if err != nil {
			return nil, err
		}
		external, query.Marker = append(external, networks...), page.IDs[len(page.IDs)-1]
	}
	return external, err
}
