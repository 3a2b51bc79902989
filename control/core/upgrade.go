package core

import (
	"errors"
	"fmt"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/store"
)

// objectsVersion says which schema's meaning the stored objects have. It is a record among them,
// so that it is backed up and restored with them. Schema 1 had none.
type objectsVersion struct {
	Schema int `json:"schema"`
}

const onlyVersion = "objects"

var objectsVersions = store.Table[objectsVersion]{Kind: "version", ID: func(*objectsVersion) string { return onlyVersion }}

// Upgrade rewrites what an earlier release stored. A server runs it before it serves, with the
// projects that exist. It returns what the operator should know.
func Upgrade(tx *Tx, projectIDs []string) (notes []string, err error) {
	version, err := objectsVersions.Maybe(tx, onlyVersion)
	if err != nil {
		return nil, err
	}
	// At every start, because a server that is yet to be upgraded still makes such VIPs, and knows no RBAC policies.
	if err := engine.RepairSharing(tx); err != nil {
		return nil, err
	}
	filtered, err := openVIPs(tx)
	if err != nil || version != nil {
		return nil, err
	}
	for _, port := range filtered {
		notes = append(notes, fmt.Sprintf("the security groups of port %s now filter the clients of its load balancer: "+
			"see that they admit them before you upgrade the hosts", port.ID))
	}
	failed, err := failSecondFloatingIPs(tx)
	if err != nil {
		return nil, err
	}
	return append(notes, failed...), errors.Join(engine.GrandfatherQuotas(tx, projectIDs), objectsVersions.Put(tx, &objectsVersion{Schema: 2}))
}

// openVIPs drops the default group from the VIPs' ports that got it when it had no effect.
// It returns those that have other groups.
func openVIPs(tx *Tx) (filtered []*Port, err error) {
	err = Ports.Each(tx, "device_owner", model.OwnerVIP, func(port *Port) error {
		if port.VIPGroupsChosen {
			return nil
		}
		dropped, err := dropDefaultGroup(tx, port)
		if len(port.SecurityGroupIDs) > 0 {
			filtered = append(filtered, port)
		}
		if !dropped {
			return err
		}
		port.DroppedDefault = true
		return Ports.Save(tx, port)
	})
	return filtered, err
}

// failSecondFloatingIPs gives an honest status to the floating IPs that hosts are no longer told of.
func failSecondFloatingIPs(tx *Tx) (notes []string, err error) {
	all, err := FloatingIPs.All(tx)
	for _, f := range all {
		inForce, err := floatingIPsInForce(tx, f.PortID)
		if err != nil {
			return nil, err
		} else if f.PortID == "" || slices.ContainsFunc(inForce, func(other *FloatingIP) bool { return other.ID == f.ID }) {
			continue
		}
		notes = append(notes, fmt.Sprintf("floating IP %s is out of service, because %s of port %s has a newer one: disassociate one of them",
			f.Address, f.FixedAddress, f.PortID))
		f.Status = model.StatusError
		if err := FloatingIPs.SaveStatus(tx, f); err != nil {
			return nil, err
		}
	}
	return notes, err
}
