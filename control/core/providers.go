package core

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"neutrino/control/engine"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// providerDrivers has each name of a provider. The further ones are what clients send unasked, or treat specially.
var providerDrivers = map[string]string{
	model.ProviderEBPF: model.ProviderEBPF, "ovn": model.ProviderEBPF,
	model.ProviderHAProxy: model.ProviderHAProxy, "amphora": model.ProviderHAProxy, "octavia": model.ProviderHAProxy,
}

var driverDescriptions = map[string]string{
	model.ProviderEBPF:    "Balances connections in XDP and TC.",
	model.ProviderHAProxy: "Balances requests and ends TLS in HAProxy.",
}

func providerNames() []string { return slices.Sorted(maps.Keys(providerDrivers)) }

func checkDefaultProvider(name string) error {
	if providerDrivers[name] == "" {
		return fmt.Errorf("--default-provider %q is unknown: use one of %s", name, strings.Join(providerNames(), ", "))
	}
	return nil
}

// driver is what hosts know the provider as.
func (b *LoadBalancer) driver() string { return providerDrivers[b.Provider] }

// chooseProvider refuses a load balancer that would wait for ever. One that is made before any host has joined may wait.
func (b *LoadBalancer) chooseProvider(tx *Tx) error {
	if b.Provider = cmp.Or(b.Provider, ConfigOf(tx).DefaultProvider); b.driver() == "" {
		return engine.BadRequest("Provider %s is not enabled: use one of %s, or name none.", engine.Quote(b.Provider), strings.Join(providerNames(), ", "))
	} else if !b.isProxied() {
		return nil
	}
	agents, err := readFleet(tx, model.AgentLB)
	if err != nil || len(agents) == 0 {
		return err
	}
	for _, agent := range agents {
		if agent.fitness == usable && slices.Contains(agent.drivers, b.driver()) {
			return nil
		}
	}
	// Not a 409 or a 503, which Terraform would repeat until its timeout.
	return engine.BadRequest("Provider %s needs HAProxy, and no live and enabled load balancer agent has it: "+
		"have an operator install HAProxy on a host, or use the provider %s.", b.Provider, model.ProviderEBPF)
}

// notImplemented is Octavia's answer to what a provider lacks.
func (b *LoadBalancer) notImplemented(format string, arguments ...any) error {
	return engine.Refuse(http.StatusNotImplemented, "ProviderUnsupportedOptionError",
		"Provider '%s' does not support a requested option: %s", b.Provider, fmt.Sprintf(format, arguments...))
}

// needProxy refuses what only a proxy can do, unless the load balancer has proxies.
func (b *LoadBalancer) needProxy(what string) error {
	if b.isProxied() {
		return nil
	}
	return b.notImplemented("%s needs a proxy. Create the load balancer with the provider %s.", what, model.ProviderHAProxy)
}

// proxies reports whether a listener or a pool of this protocol is the proxies'. They carry no datagrams.
func (b *LoadBalancer) proxies(protocol string) bool {
	return b.isProxied() && ipProtocol(protocol) == protocolTCP
}

func listServiceProviders(tx *Tx) (any, error) {
	var providers []Object
	for _, service := range []string{rpc.ServiceRouter, rpc.ServiceFirewall} {
		providers = append(providers, Object{"service_type": service, "name": model.ProviderEBPF, "default": true})
	}
	for _, driver := range slices.Sorted(maps.Keys(driverDescriptions)) {
		isDefault := driver == providerDrivers[ConfigOf(tx).DefaultProvider]
		providers = append(providers, Object{"service_type": rpc.ServiceLoadBalancer, "name": driver, "default": isDefault})
	}
	return Object{"service_providers": providers}, nil
}

func listBalancerProviders(*Tx) (any, error) {
	var providers []Object
	for _, name := range providerNames() {
		description := cmp.Or(driverDescriptions[name], "Another name for "+providerDrivers[name]+".")
		providers = append(providers, Object{"name": name, "description": description})
	}
	return Object{"providers": providers}, nil
}

// listBalancerZones has the zones that a load balancer may name.
func listBalancerZones(tx *Tx) (any, error) {
	zones, err := zonesOf(tx, model.AgentLB)
	var listed []Object
	for _, name := range slices.Sorted(maps.Keys(zones)) {
		listed = append(listed, Object{"name": name, "description": "", "enabled": true, "availability_zone_profile_id": nil})
	}
	return Object{"availability_zones": listed}, err
}
