package core

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// AddressGroup is a named set of prefixes, for security group rules.
type AddressGroup struct {
	engine.Meta
	// Addresses are masked and sorted. They are one record, since every reply and fetch has them all.
	Addresses []netip.Prefix `json:"addresses" api:"create,max=16384"`
	Shared    bool           `json:"shared,omitempty"`
}

// AddressGroups change their addresses only by add_addresses and remove_addresses.
var AddressGroups = engine.Declare[AddressGroup](engine.Spec{
	Singular: "address_group", RBACType: "address_group", Quota: true,
	NotOwnedStatus: http.StatusNotFound, // as in Neutron
})

const (
	maxGroupAddresses = 16384
	keyAddressGroup   = "remote_address_group_id"
)

var addressGroupRules = engine.Rules[AddressGroup]{
	Create: createAddressGroup,
	Delete: func(tx *Tx, g *AddressGroup) error {
		rules, err := findCurrent(tx, SecurityGroupRules, store.By(keyAddressGroup, g.ID))
		if len(rules) > 0 {
			return engine.Conflict("AddressGroupInUse", "Address group %s is named by security group rules: delete those first.", g.ID)
		}
		return err
	},
	Sharing: sharedBy(usersOfAddressGroup),
}

func logAddressGroup(tx *Tx, before, after *AddressGroup) error {
	logObject(tx, rpc.AddressGroupUpdated, cmp.Or(before, after).ID)
	return nil
}

// createAddressGroup takes only CIDRs, as Neutron does. The actions also take lone addresses.
func createAddressGroup(_ *Tx, g *AddressGroup, given Input) error {
	texts, _ := given["addresses"].([]any)
	for i, prefix := range g.Addresses {
		if !strings.Contains(engine.ScalarText(texts[i]), "/") {
			return engine.BadRequest("Invalid input for addresses. Reason: %s has no prefix length: write %s.", prefix.Addr(), prefix)
		}
	}
	g.Addresses = maskedSet(g.Addresses)
	return nil
}

func maskedSet(prefixes []netip.Prefix) []netip.Prefix {
	for i, prefix := range prefixes {
		prefixes[i] = prefix.Masked()
	}
	slices.SortFunc(prefixes, netip.Prefix.Compare)
	return slices.Compact(prefixes)
}

func (g *AddressGroup) has(prefix netip.Prefix) bool { return inSorted(g.Addresses, prefix) }

func inSorted(prefixes []netip.Prefix, prefix netip.Prefix) bool {
	_, found := slices.BinarySearchFunc(prefixes, prefix, netip.Prefix.Compare)
	return found
}

func editAddresses(edit func(*AddressGroup, []netip.Prefix) error) func(*Tx, *AddressGroup) (any, error) {
	return func(tx *Tx, g *AddressGroup) (any, error) {
		var body struct {
			Addresses []netip.Prefix `json:"addresses" api:"required,max=16384"`
		}
		if err := tx.Body.Decode(&body); err != nil {
			return nil, err
		}
		if err := edit(g, maskedSet(body.Addresses)); err != nil {
			return nil, err
		}
		if err := AddressGroups.Save(tx, g); err != nil {
			return nil, err
		}
		shown, err := AddressGroups.Render(tx, g)
		return Object{"address_group": shown}, err
	}
}

func (g *AddressGroup) add(prefixes []netip.Prefix) error {
	if i := slices.IndexFunc(prefixes, g.has); i >= 0 {
		return engine.BadRequestAs("AddressesAlreadyExist", "Address group %s already has %s: leave it out.", g.ID, prefixes[i])
	}
	if g.Addresses = append(g.Addresses, prefixes...); len(g.Addresses) > maxGroupAddresses {
		return engine.Conflict("OverQuota", "Address group %s would pass the limit of %d addresses: use a further group.", g.ID, maxGroupAddresses)
	}
	slices.SortFunc(g.Addresses, netip.Prefix.Compare)
	return nil
}

func (g *AddressGroup) remove(prefixes []netip.Prefix) error {
	for _, prefix := range prefixes {
		if !g.has(prefix) {
			return engine.NotFound("AddressesNotFound", "Address group %s does not have %s: name its addresses as it shows them.", g.ID, prefix)
		}
	}
	g.Addresses = slices.DeleteFunc(g.Addresses, func(held netip.Prefix) bool { return inSorted(prefixes, held) })
	return nil
}

// ViewAddressGroups returns groups with their addresses.
func ViewAddressGroups(tx *Tx, ids []string) ([]model.AddressGroup, error) {
	return viewAll(tx, AddressGroups, ids, bounded(ids, func(_ *Tx, g *AddressGroup) (model.AddressGroup, error) {
		return model.AddressGroup{ID: g.ID, Name: g.Name, ProjectID: g.ProjectID, Number: g.Number, Addresses: g.Addresses}, nil
	}, func(g model.AddressGroup) int { return len(g.Addresses) }))
}
