package dhcp

import "neutrino/control/model"

// Answers says which of a port's requests Reply answers. The rest are another server's.
func Answers(port model.Port, network model.Network, routers Routers) (v4, v6, solicitations bool) {
	w := workload{port, network, routers}
	has := func(wanted func(binding) bool) bool { return len(w.bindings(wanted)) > 0 }
	return has(func(b binding) bool { return b.address.Is4() && b.EnableDHCP }),
		has(func(b binding) bool { return b.dhcpMode() != "" }),
		has(func(b binding) bool { return w.raMode(b) != "" })
}
