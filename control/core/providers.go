package core

import (
	"neutrino/control/model"
	"neutrino/control/rpc"
)

func init() {
	Advertise("service-type", "Neutron Service Type Management", "Lists what provides each service.")
	AddRoute(Route{Method: "GET", Path: "service-providers", Handle: func(*Tx, Request) (any, error) {
		var providers []Object
		for _, service := range []string{rpc.ServiceRouter, rpc.ServiceFirewall, rpc.ServiceLoadBalancer} {
			providers = append(providers, Object{"service_type": service, "name": model.ProviderEBPF, "default": true})
		}
		return Object{"service_providers": providers}, nil
	}})
}
