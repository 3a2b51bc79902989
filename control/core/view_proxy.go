package core

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"neutrino/control/model"
	"neutrino/control/rpc"
)

func viewFrontend(tx *Tx, l *Listener) (*model.Frontend, error) {
	view := &model.Frontend{
		HTTP: l.readsHTTP(), InsertHeaders: l.insertedHeaders(), TLS: viewFrontendTLS(l),
		ClientData: orZero(l.TimeoutClientData), MemberConnect: orZero(l.TimeoutMemberConnect),
		MemberData: orZero(l.TimeoutMemberData), TCPInspect: orZero(l.TimeoutTCPInspect),
	}
	policies, err := L7Policies.GetMany(tx, l.PolicyIDs)
	for _, p := range slices.DeleteFunc(policies, func(p *L7Policy) bool { return !p.AdminStateUp }) {
		rules, err := viewL7Rules(tx, p.ID)
		if err != nil {
			return nil, err
		} else if len(rules) > 0 {
			view.Policies = append(view.Policies, model.L7Policy{
				ID: p.ID, Reject: p.Action == "REJECT", PoolID: p.PoolID,
				RedirectURL: p.RedirectURL, RedirectPrefix: p.RedirectPrefix, RedirectCode: p.RedirectCode, Rules: rules,
			})
		}
	}
	return view, err
}

func viewL7Rules(tx *Tx, policyID string) (views []model.L7Rule, err error) {
	rules, err := oldestFirst(tx, L7Rules, keyPolicy, policyID)
	for _, r := range rules {
		if r.AdminStateUp {
			views = append(views, model.L7Rule{Type: r.Type, Compare: r.Compare, Key: r.Key, Value: r.Value, Invert: r.Invert})
		}
	}
	return views, err
}

func viewBackend(p *Pool) *model.Backend {
	view := &model.Backend{ProxyProtocol: proxyProtocols[p.Protocol]}
	if p.TLSEnabled {
		view.TLS = new(viewTLS(p.certificateRefs(), p.Handshake))
	}
	return view
}

func orZero(number *int64) int64 {
	if number == nil {
		return 0
	}
	return *number
}

func viewTLS(refs certificateRefs, h Handshake) model.TLS {
	view := model.TLS{
		CAID: refs.copyID(useCA, refs.ca), CRLID: refs.copyID(useCRL, refs.crl),
		Ciphers: strings.Split(h.Ciphers, ":"), Versions: sortedSet(h.Versions), ALPN: h.ALPN,
	}
	for _, r := range refs.all() {
		if r.use == useKeyPair {
			view.CertificateIDs = append(view.CertificateIDs, r.copyID)
		}
	}
	return view
}

func viewFrontendTLS(l *Listener) *model.FrontendTLS {
	if l.Protocol != terminatedHTTPS {
		return nil
	}
	view := &model.FrontendTLS{TLS: viewTLS(l.certificateRefs(), l.Handshake), OptionalCertificate: l.ClientAuthentication == "OPTIONAL"}
	if !l.asksForCertificates() {
		view.CAID, view.CRLID = "", ""
	}
	if l.HSTSMaxAge != nil {
		view.HSTS = fmt.Sprintf("max-age=%d", *l.HSTSMaxAge)
	}
	if l.HSTSSubdomains {
		view.HSTS += "; includeSubDomains"
	}
	if l.HSTSPreload {
		view.HSTS += "; preload"
	}
	return view
}

// ViewCertificates returns what a load balancer's proxies load, to a host that has one of them.
func ViewCertificates(tx *Tx, host string, balancer rpc.ID) (views []model.Certificate, err error) {
	ports, portsErr := proxyPortsOf(tx, balancer.ID)
	listeners, listenersErr := Listeners.Find(tx, keyBalancer, balancer.ID)
	pools, err := Pools.Find(tx, keyBalancer, balancer.ID)
	if err = errors.Join(portsErr, listenersErr, err); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(ports, func(p *Port) bool { return p.Host == host }) {
		return nil, fmt.Errorf("host %q has no proxy of load balancer %s, and so gets none of its certificates", host, balancer.ID)
	}
	var users model.LoadBalancer
	for _, l := range listeners {
		users.Listeners = append(users.Listeners, model.Listener{Frontend: &model.Frontend{TLS: viewFrontendTLS(l)}})
	}
	for _, p := range pools {
		users.Pools = append(users.Pools, model.Pool{Backend: viewBackend(p)})
	}
	for _, id := range sortedSet(users.CertificateIDs()) {
		pem, err := ConfigOf(tx).SecretsKey.Open(tx, id)
		if err != nil {
			return nil, fmt.Errorf("the certificates of load balancer %s: %w", balancer.ID, err)
		}
		views = append(views, model.Certificate{ID: id, PEM: pem})
	}
	return views, nil
}
