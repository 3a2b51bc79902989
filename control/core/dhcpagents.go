package core

import "neutrino/control/model"

// There is no DHCP agent to schedule: each host's l2 agent answers the ports that are bound
// to it. So the extension is not advertised, and this lists those agents.
func listDHCPAgents(tx *Tx, n *Network) (any, error) {
	ports, err := Ports.Find(tx, "network_id", n.ID)
	if err != nil {
		return nil, err
	}
	subnets, err := SubnetsOf(tx, n.ID)
	if err != nil {
		return nil, err
	}
	var hosts []string
	for _, port := range ports {
		for _, subnet := range subnets {
			if port.Host != "" && !port.IsService() && subnet.EnableDHCP && port.isOn(subnet.ID) {
				hosts = append(hosts, port.Host)
			}
		}
	}
	var agents []*Agent
	for _, host := range sortedSet(hosts) {
		if agent, err := agentOn(tx, host, model.AgentL2); err != nil {
			return nil, err
		} else if agent != nil {
			agents = append(agents, agent)
		}
	}
	shown, err := Agents.RenderAll(tx, agents)
	return Object{"agents": shown}, err
}
