// Package cleanup removes all that Neutrino put on a host, and restores what it changed. It needs
// no server, and goes by the marks that the agent left on each thing, never by names alone.
package cleanup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"neutrino/agent/cni"
	"neutrino/agent/config"
	"neutrino/agent/hostnet"
	"neutrino/agent/local"
	"neutrino/agent/move"
	"neutrino/agent/ovs"
	"neutrino/agent/plug"
	"neutrino/loader"
)

type step struct {
	lines []string
	do    func() error
}

// plan is the steps in their order: ports are closed before they lose their programs, and each
// record goes after the thing that it describes. So a cleanup that fails can be run again.
type plan struct {
	config.Options
	links map[string]hostnet.Link
	steps []step
}

func (p *plan) add(line string, do func() error) { p.steps = append(p.steps, step{[]string{line}, do}) }

// Run cleans the host of this network namespace, and calls report before each change. With dryRun it only reports,
// and takes no lock, so an agent may be running.
func Run(ctx context.Context, options config.Options, dryRun bool, report func(line string)) error {
	if os.Geteuid() != 0 {
		return errors.New("cleanup needs root, even to look: use sudo")
	}
	open := loader.OpenLeftovers
	if dryRun {
		open = loader.PeekLeftovers
	} else if running, err := hostnet.AgentRuns(); err != nil {
		return err
	} else if running {
		return errors.New("an agent is running on this host, and would put everything back: stop it, as with `systemctl disable --now neutrino-agent`")
	}
	pins, err := open(options.PinDir)
	if err != nil {
		return err
	}
	defer pins.Close()
	db, err := ovs.Dial(ctx, options.OVSRunDir)
	if err != nil {
		return fmt.Errorf("nothing was removed, since the bridges must go first: %w", err)
	}
	defer db.Close()
	p := &plan{Options: options}
	if p.links, err = hostnet.Links(); err != nil {
		return err
	}
	if err := p.addRoutes(); err != nil {
		return err
	}
	if err := p.addProxies(ctx); err != nil {
		return err
	}
	if err := p.addPorts(ctx, db); err != nil {
		return err
	}
	p.addBridges(ctx, db)
	p.addPrograms(pins)
	if err := p.addDevices(); err != nil {
		return err
	}
	p.addFiles()
	return p.run(dryRun, report)
}

func (p *plan) run(dryRun bool, report func(string)) error {
	for _, step := range p.steps {
		for _, line := range step.lines {
			report(line)
		}
		if dryRun {
			continue
		}
		if err := step.do(); err != nil {
			return fmt.Errorf("cleanup stopped, and can be run again: %w", err)
		}
	}
	return nil
}

// addRoutes comes first, so that the fabric stops sending while the programs still forward.
func (p *plan) addRoutes() error {
	var kernel hostnet.RouteTables
	routes, err := kernel.Routes()
	for _, route := range routes {
		p.add("delete the route to "+route.String(), func() error { return kernel.DeleteRoute(route) })
	}
	return err
}

func (p *plan) addProxies(ctx context.Context) error {
	ids, err := p.Proxies().List()
	for _, id := range ids {
		p.add("stop the proxy of load balancer "+id, func() error {
			proxy, err := p.Proxies().Open(id, func() {}, slog.Default())
			if err != nil {
				return err
			}
			defer proxy.Close()
			return proxy.Remove(ctx)
		})
	}
	return err
}

// addPorts also finds what is left of a plug that was cut short.
func (p *plan) addPorts(ctx context.Context, db *ovs.Database) error {
	probes, ports := p.Probes(), map[string]bool{}
	for _, attachment := range db.Attachments() {
		if attachment.Target != "" {
			ports[attachment.PortID] = true
		}
	}
	for _, link := range p.links {
		if id, ours := plug.PortOf(link); ours {
			ports[id] = true
		}
	}
	namespaces, err := os.ReadDir(probes.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, namespace := range namespaces {
		if id, _, _ := strings.Cut(namespace.Name(), "."); plug.IsPortID(id) {
			ports[id] = true
		}
	}
	for _, id := range slices.Sorted(maps.Keys(ports)) {
		p.add("unplug port "+id, func() error { return probes.Unplug(ctx, id) })
	}
	return nil
}

func (p *plan) addBridges(ctx context.Context, db *ovs.Database) {
	lines := db.DescribeRemoval()
	for _, name := range slices.Sorted(maps.Keys(p.links)) {
		if ovs.IsBridgeLink(p.links[name]) {
			lines = append(lines, "delete device "+name)
		}
	}
	p.steps = append(p.steps, step{lines, func() error { return ovs.Remove(ctx, p.Switch()) }})
}

func (p *plan) addPrograms(pins *loader.Leftovers) {
	names := map[int]string{}
	for name, link := range p.links {
		names[link.Ifindex] = name
	}
	// XDP leaves frames for TC to finish, so it goes first, as it does in reverse order of the roles' names.
	for _, attachment := range slices.SortedFunc(maps.Keys(pins.Attachments), func(a, b loader.Attachment) int {
		return cmp.Or(cmp.Compare(b.Role, a.Role), a.Ifindex-b.Ifindex)
	}) {
		device := cmp.Or(names[attachment.Ifindex], "a device that is gone")
		p.add(fmt.Sprintf("detach the %s programs from %s", attachment.Role, device), func() error { return pins.Detach(attachment) })
	}
	for _, folder := range pins.Folders {
		p.addRemoval(folder)
	}
}

func (p *plan) addDevices() error {
	records := hostnet.OriginalsIn(p.RunDir)
	originals, err := records.List()
	for _, original := range originals {
		p.add("restore device "+original.String(), original.Restore)
	}
	p.addRemoval(string(records))
	return err
}

func (p *plan) addFiles() {
	for _, path := range append(p.StateFiles(), filepath.Join(p.RunDir, local.SocketName), ovs.RecordIn(p.RunDir), move.NotesIn(p.RunDir), cni.RecordsIn(p.RunDir)) {
		p.addRemoval(path)
	}
	for _, folder := range []string{p.Probes().Dir, p.Proxies().Dir, p.RunDir, p.StateDir, p.PinDir} {
		p.steps = append(p.steps, step{do: func() error {
			// It stays if it holds another's files, or is a mount point.
			_ = unix.Rmdir(folder)
			return nil
		}})
	}
}

func (p *plan) addRemoval(path string) {
	if _, err := os.Lstat(path); err == nil {
		p.add("remove "+path, func() error { return os.RemoveAll(path) })
	}
}
