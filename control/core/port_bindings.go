package core

import (
	"cmp"
	"slices"

	"neutrino/control/engine"
	"neutrino/control/model"
)

// Neutron's bindings are not stored as such. The ACTIVE one is the port's Host. The INACTIVE ones are
// its Destination and, while it forwards, the host that the port has left by this API.

type binding struct {
	Host     string         `json:"host" api:"min=1"`
	VNICType string         `json:"vnic_type" api:"enum=normal"`
	Profile  map[string]any `json:"profile"`
	// Clients may name the project, which can only be the port's.
	ProjectID string `json:"project_id"`
	TenantID  string `json:"tenant_id"`
}

func (p *Port) bindingHosts() (hosts []string) {
	candidates := []string{p.Host, p.Move.Destination}
	if p.Move.Former == p.Move.Origin {
		candidates = append(candidates, p.Move.Former)
	}
	for _, host := range candidates {
		if host != "" && !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func renderBinding(tx *Tx, p *Port, host string) (Object, error) {
	status, profile := "INACTIVE", Object{}
	if host == p.Host {
		status = "ACTIVE"
	}
	if stored := p.profileOn(host); stored != nil && *stored != nil {
		profile = *stored
	}
	details, err := vifDetails(tx, host)
	return Object{"host": host, "status": status, "vnic_type": p.VNICType, "vif_type": vifTypeOVS, "vif_details": details, "profile": profile}, err
}

// profileOn is nil for a host that is neither the port's nor its destination.
func (p *Port) profileOn(host string) *map[string]any {
	switch host {
	case p.Host:
		return &p.Profile
	case p.Move.Destination:
		return &p.Move.Profile
	}
	return nil
}

func answerBinding(tx *Tx, p *Port, host string) (any, error) {
	shown, err := renderBinding(tx, p, host)
	return Object{"binding": shown}, err
}

// bindingInPath returns the host that the path names, if the port has a binding there.
func bindingInPath(tx *Tx, p *Port) (string, error) {
	host := tx.PathValue("host")
	if !slices.Contains(p.bindingHosts(), host) {
		return "", engine.NotFound("PortBindingNotFound", "Binding for port %s for host %s could not be found.", p.ID, engine.Quote(host))
	}
	return host, nil
}

func readBinding(tx *Tx, p *Port) (b binding, given Input, err error) {
	given, wrapped := tx.Body["binding"].(map[string]any)
	if !wrapped || len(tx.Body) > 1 {
		return b, nil, engine.BadRequest("The body must be one object named 'binding'.")
	} else if err := given.Decode(&b); err != nil {
		return b, nil, err
	} else if cmp.Or(b.ProjectID, p.ProjectID) != p.ProjectID || cmp.Or(b.TenantID, p.ProjectID) != p.ProjectID {
		return b, nil, engine.BadRequest("A binding is in the project of its port, %s: leave the project out.", p.ProjectID)
	}
	return b, given, cmp.Or(checkProfile(p.Profile, b.Profile), refuseServiceBinding(p))
}

func refuseServiceBinding(p *Port) error {
	if p.IsService() {
		return engine.BadRequest("Port %s has device owner %s, so the server places it: only a workload's port takes bindings.", p.ID, p.DeviceOwner)
	}
	return nil
}

func listBindings(tx *Tx, p *Port) (any, error) {
	all := []Object{}
	for _, host := range p.bindingHosts() {
		shown, err := renderBinding(tx, p, host)
		if err != nil {
			return nil, err
		}
		all = append(all, shown)
	}
	return Object{"bindings": all}, nil
}

func showBinding(tx *Tx, p *Port) (any, error) {
	host, err := bindingInPath(tx, p)
	if err != nil {
		return nil, err
	}
	return answerBinding(tx, p, host)
}

// createBinding binds and pins a port that no host has, and otherwise names its destination, whether or not a device has done so.
func createBinding(tx *Tx, p *Port) (any, error) {
	b, _, err := readBinding(tx, p)
	switch {
	case err != nil:
		return nil, err
	case b.Host == "":
		return nil, engine.BadRequest("Failed to parse request. Required attribute 'host' not specified.")
	case b.Host == p.Host || p.Move.Requested && b.Host == p.Move.Destination:
		return nil, engine.Conflict("PortBindingAlreadyExists", "Binding for port %s on host %s already exists.", p.ID, b.Host)
	case p.Move.Requested:
		return nil, engine.Conflict("PortBindingError", "Port %s can have one destination, which is host %s: activate or delete that binding first.", p.ID, p.Move.Destination)
	}
	if alive, err := isAgentAlive(tx, b.Host, model.AgentL2); !alive {
		return nil, cmp.Or(err, engine.Conflict("PortBindingError",
			"Port %s cannot be bound to host %s, which has no live agent: see `openstack network agent list`.", p.ID, engine.Quote(b.Host)))
	}
	if p.Host == "" {
		p.Host, p.Profile = b.Host, b.Profile
	} else {
		p.Move.Destination, p.Move.Requested, p.Move.Profile = b.Host, true, b.Profile
	}
	if err := Ports.Save(tx, p); err != nil {
		return nil, err
	}
	return answerBinding(tx, p, b.Host)
}

func updateBinding(tx *Tx, p *Port) (any, error) {
	host, pathErr := bindingInPath(tx, p)
	b, given, err := readBinding(tx, p)
	switch err = cmp.Or(pathErr, err); {
	case err != nil:
		return nil, err
	case cmp.Or(b.Host, host) != host:
		return nil, engine.BadRequest("The host of a binding cannot be changed: create a binding on %s, and activate it.", engine.Quote(b.Host))
	case !given.Has("profile"):
		return answerBinding(tx, p, host)
	case host != p.Host && (host != p.Move.Destination || !p.Move.Requested):
		return nil, engine.Conflict("PortBindingError", "The binding of port %s on host %s lasts only as long as a move, and has no profile: create it anew with one.", p.ID, host)
	}
	*p.profileOn(host) = b.Profile
	if err := Ports.Save(tx, p); err != nil {
		return nil, err
	}
	return answerBinding(tx, p, host)
}

// activateBinding leaves the port as pinned as it was. Its SNAT slices follow when the old host, which alone knows them, states its share.
func activateBinding(tx *Tx, p *Port) (any, error) {
	host, err := bindingInPath(tx, p)
	if err != nil {
		return nil, err
	} else if host == p.Host {
		return nil, engine.Conflict("PortBindingAlreadyActive", "Binding for port %s on host %s is already active.", p.ID, host)
	}
	ready, readyErr := takesPartInMoves(tx, host)
	if err := cmp.Or(readyErr, p.forwardFrom(tx, p.Host)); err != nil {
		return nil, err
	}
	if p.movesLive = ready && p.Move.Origin == p.Host; !p.movesLive {
		p.Status = model.StatusDown
	}
	p.Host, p.Move.Former = host, p.Host
	if err := Ports.Save(tx, p); err != nil {
		return nil, err
	}
	return answerBinding(tx, p, host)
}

// deleteBinding lets an origin go on forwarding. It succeeds for the former host even after that binding has lapsed, since a tool cannot know when it does.
func deleteBinding(tx *Tx, p *Port) (any, error) {
	if err := refuseServiceBinding(p); err != nil {
		return nil, err
	}
	host := tx.PathValue("host")
	if host == p.Move.Former {
		p.Move.Former = ""
	} else if _, err := bindingInPath(tx, p); err != nil {
		return nil, err
	}
	switch host {
	case p.Move.Destination:
		p.Move.dropDestination()
	case p.Host:
		if p.Move.Requested {
			return nil, engine.Conflict("PortBindingError", "Port %s is about to move to host %s: activate or delete that binding first.", p.ID, p.Move.Destination)
		}
		p.unbind()
		p.Profile = nil
	}
	return nil, Ports.Save(tx, p)
}
