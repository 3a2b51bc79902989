package core

import (
	"neutrino/control/model"
	"neutrino/control/rpc"
)

func listServiceProviders(*Tx) (any, error) {
	var providers []Object
	for _, service := range []string{rpc.ServiceRouter, rpc.ServiceFirewall, rpc.ServiceLoadBalancer} {
		providers = append(providers, Object{"service_type": service, "name": model.ProviderEBPF, "default": true})
	}
	return Object{"service_providers": providers}, nil
}

func listBalancerProviders(*Tx) (any, error) {
	return Object{"providers": []Object{{"name": model.ProviderEBPF, "description": "Balances connections in XDP and TC."}}}, nil
}
