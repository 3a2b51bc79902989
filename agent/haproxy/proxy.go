package haproxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"neutrino/agent/hostnet"
	"neutrino/agent/plug"
	"neutrino/control/model"
)

const (
	// A process that has not answered for answerTimeout gets no new clients, and after hungAfter it is replaced.
	answerTimeout, hungAfter = 2 * time.Second, 15 * time.Second
	plugTimeout              = 30 * time.Second
)

// ErrNoCertificates means that the spec has some which Keep has not been given.
var ErrNoCertificates = errors.New("its certificates have not arrived from the server")

// Proxy is one load balancer's. Its methods block, and one goroutine must own it.
type Proxy struct {
	host *Host
	id   string
	log  *slog.Logger
	// wake is called, from any goroutine, when a process ends.
	wake      func()
	namespace *hostnet.Namespace
	// plugged has the fingerprints of the ports that are known to be as they should.
	plugged map[string]string
	// processes are oldest first.
	processes []*process
	// lost is the last that died while it served.
	lost *record
	// down is what the serving process knows of health, or nil if that is unknown.
	down        map[string]bool
	silentSince time.Time
	// inherits means that the serving process replaced one which remembered clients.
	inherits bool
}

// Open takes over what there is of a load balancer's proxy, and changes nothing of it.
func (h *Host) Open(balancerID string, wake func(), log *slog.Logger) (*Proxy, error) {
	if !plug.IsPortID(balancerID) {
		return nil, fmt.Errorf("%s is no load balancer's folder: remove it", filepath.Join(h.Dir, balancerID))
	}
	p := &Proxy{host: h, id: balancerID, log: log, wake: wake, plugged: map[string]string{}}
	if err := p.adopt(); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Proxy) path(elements ...string) string {
	return filepath.Join(append([]string{p.host.Dir, p.id}, elements...)...)
}

func (p *Proxy) threads() int { return min(p.host.Threads, runtime.NumCPU()) }

// Close leaves the proxy running.
func (p *Proxy) Close() {
	for _, running := range p.processes {
		_ = running.pidfd.Close()
	}
	if p.namespace != nil {
		_ = p.namespace.Close()
	}
}

func (p *Proxy) makeFolders(user int) error {
	return errors.Join(os.MkdirAll(p.path("root"), 0o700), os.MkdirAll(p.path("home"), 0o700), os.Chmod(p.path("home"), 0o750), os.Chown(p.path("home"), 0, user))
}

// Keep stores certificates where only this proxy can read them.
func (p *Proxy) Keep(balancer *model.LoadBalancer, certificates []model.Certificate) (err error) {
	for _, certificate := range certificates {
		if user := userOf(balancer.Number); filepath.IsLocal(certificate.ID) {
			err = errors.Join(err, p.makeFolders(user), p.write(p.host.CertificatePath(p.id, certificate.ID), certificate.PEM, user))
		}
	}
	return err
}

// Examine reports whether a process listens and answers, and whether one has died since the last call.
func (p *Proxy) Examine(ctx context.Context) (serves, died bool, err error) {
	died = p.bury()
	killed, err := p.trim()
	if killed > 0 {
		p.log.Warn("ending the oldest connections of a load balancer, whose replaced processes hold more than proxy_memory", "processes", killed)
	}
	for id := range p.plugged {
		err = errors.Join(err, plug.Raise(id))
	}
	serving := p.serving()
	if serving == nil {
		p.silentSince = time.Time{}
		return false, died, err
	}
	waiting, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	silence := p.ping(waiting, serving.Generation)
	switch {
	case silence == nil:
		p.silentSince = time.Time{}
		return true, died, err
	case serving.hasEnded():
		return false, died, err
	case p.silentSince.IsZero():
		p.silentSince = time.Now()
	case time.Since(p.silentSince) > hungAfter:
		err = errors.Join(err, serving.kill(ctx))
	}
	return false, died, errors.Join(fmt.Errorf("HAProxy does not answer: %w", silence), err)
}

// Replug has the next Plug look whether the port's device is still there.
func (p *Proxy) Replug(portID string) { delete(p.plugged, portID) }

// Plug connects the spec's ports.
func (p *Proxy) Plug(ctx context.Context, spec Spec) error {
	ctx, cancel := context.WithTimeout(ctx, plugTimeout)
	defer cancel()
	if err := errors.Join(p.makeFolders(userOf(spec.Balancer.Number)), p.openNamespace()); err != nil {
		return err
	}
	err := p.plug(ctx, spec.Entry, spec.Balancer.VIP)
	for _, arm := range spec.Arms {
		err = errors.Join(err, p.plug(ctx, arm, netip.Addr{}))
	}
	return err
}

// Apply has a process serve the spec, whose ports are plugged. Only a change of more than health takes a new one.
func (p *Proxy) Apply(ctx context.Context, spec Spec) error {
	c := render(spec, p.threads(), nil)
	if c.err != nil {
		return c.err
	}
	if serving := p.serving(); serving != nil && serving.Digest == p.digest(c) {
		return errors.Join(p.retireAllBut(serving), p.setStates(ctx, serving, c.servers, spec.Down))
	}
	for _, id := range spec.Balancer.CertificateIDs() {
		if _, err := os.Stat(p.host.CertificatePath(p.id, id)); err != nil {
			return ErrNoCertificates
		}
	}
	next := record{User: userOf(spec.Balancer.Number), Digest: p.digest(c), Listens: c.listens}
	for _, arm := range spec.Arms {
		next.Ports = append(next.Ports, arm.Port.ID)
	}
	if err := p.write(p.path("home", nextConfigName), []byte(render(spec, p.threads(), spec.Down).text.String()), next.User); err != nil {
		return err
	}
	p.awaitTables(ctx)
	serving, err := p.start(ctx, next, nextConfigName)
	if err != nil {
		return err
	}
	p.down = spec.Down
	return errors.Join(os.Rename(p.path("home", nextConfigName), p.path("home", configName)), p.retireAllBut(serving), p.removeOtherCertificates(spec.Balancer.CertificateIDs()))
}

// Revive starts a process that has died again, as it was. It needs no spec, and so no server.
func (p *Proxy) Revive(ctx context.Context) error {
	if p.lost == nil || p.serving() != nil {
		return nil
	} else if err := p.openNamespace(); err != nil {
		return err
	}
	// With no digest, the first spec replaces it: an agent that stopped in a reload may have left another's configuration.
	_, err := p.start(ctx, record{User: p.lost.User, Listens: p.lost.Listens, Ports: p.lost.Ports}, configName)
	return err
}

func (p *Proxy) removeOtherCertificates(kept []string) error {
	names, err := namesIn(p.path("home"))
	for _, name := range names {
		if id, isOne := strings.CutSuffix(name, certificateName("")); isOne && !slices.Contains(kept, id) {
			err = errors.Join(err, os.Remove(p.path("home", name)))
		}
	}
	return err
}

// Retire has every process stop listening, and reports whether all connections have ended.
func (p *Proxy) Retire() (finished bool, err error) {
	if err := p.retireAllBut(nil); err != nil || len(p.processes) > 0 {
		return false, err
	}
	if err := errors.Join(os.MkdirAll(p.path(), 0o700), p.openNamespace()); err != nil {
		return false, err
	}
	sending, err := p.isSending()
	return err == nil && !sending, err
}

// UnplugOthers disconnects the ports that neither the spec nor any process has, and returns those that stay.
func (p *Proxy) UnplugOthers(ctx context.Context, spec Spec) (needed []string, err error) {
	needed = []string{spec.Entry.Port.ID}
	for _, arm := range spec.Arms {
		needed = append(needed, arm.Port.ID)
	}
	for _, running := range p.processes {
		needed = append(needed, running.Ports...)
	}
	slices.Sort(needed)
	return slices.Compact(needed), p.unplugAllBut(ctx, needed)
}

func (p *Proxy) unplugAllBut(ctx context.Context, needed []string) error {
	ctx, cancel := context.WithTimeout(ctx, plugTimeout)
	defer cancel()
	ids, err := namesIn(p.path("ports"))
	for _, id := range ids {
		if !slices.Contains(needed, id) {
			err = errors.Join(err, p.unplug(ctx, id))
		}
	}
	return err
}

// Remove ends the processes with their connections, and leaves nothing of the proxy. It can be applied again afterwards.
func (p *Proxy) Remove(ctx context.Context) error {
	for _, running := range p.processes {
		running.Retired = true
		if err := running.kill(ctx); err != nil {
			return err
		}
	}
	p.bury()
	if err := p.unplugAllBut(ctx, nil); err != nil {
		return err
	}
	p.Close()
	p.namespace = nil
	if err := hostnet.UnmountNamespace(p.path("netns")); err != nil {
		return err
	}
	return os.RemoveAll(p.path())
}
