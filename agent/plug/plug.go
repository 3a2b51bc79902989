// Package plug connects a network namespace or a tap to a port on this host. It only
// wires the device to the integration bridge, closed; the agent then finds and admits it.
package plug

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/agent/hostnet"
	"neutrino/agent/ovs"
	"neutrino/control/model"
)

// DefaultIfname is a namespace's interface unless another is named.
const DefaultIfname = "eth0"

// Host is the switch to plug into. Empty fields take the defaults of ovs.Config.
type Host struct {
	OVSRunDir         string
	IntegrationBridge string
	// Originals notes how a tap was that Plug did not create.
	Originals hostnet.Originals
}

// Target is what to connect: either a namespace or a tap.
type Target struct {
	// Namespace is a path, or a name as `ip netns` lists it, and Ifname the interface to make there.
	Namespace string
	Ifname    string
	// NoDefaultRoute leaves the namespace's default route to another interface.
	NoDefaultRoute bool
	// Tap is created if it is missing.
	Tap string
}

// Validate reports a target that is not one thing, or is badly named.
func (t Target) Validate() error {
	switch {
	case (t.Namespace == "") == (t.Tap == ""):
		return errors.New("name either a namespace or a tap")
	case t.Tap != "" && t.Ifname != "":
		return errors.New("an interface name is for a namespace: a tap's guest names its own")
	}
	return ovs.CheckDeviceName(cmp.Or(t.Tap, t.Ifname, DefaultIfname))
}

// endpoint is the workload's side of a plug.
type endpoint interface {
	// device names the host's device, and identity tells this endpoint from any other.
	device() string
	identity() string
	// create makes the device, and finish does what must wait until nothing else can fail.
	create() error
	finish() error
	close()
}

// probeMark is the prefix of a probe port's target in OVSDB. Plug compares that record, which outlasts an upgrade, so every
// version must write the same.
const probeMark = "probe:"

// Plug connects target to a port and reports whether it had to: a port that is already
// connected to that very target stays so. After an error nothing new remains.
func (h Host) Plug(ctx context.Context, port model.Port, network model.Network, target Target) (fresh bool, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("plug port %s: %w", port.ID, err)
		}
	}()
	names, err := namesFor(port.ID)
	if err != nil {
		return false, err
	}
	end, err := h.newEndpoint(names, port, network, target)
	if err != nil {
		return false, err
	}
	defer end.close()
	db, release, err := h.lock(ctx)
	if err != nil {
		return false, err
	}
	defer release()
	datapath, err := db.Datapath(h.IntegrationBridge)
	if err != nil {
		return false, err
	}

	wanted := ovs.Attachment{PortID: port.ID, Interface: end.device(), Device: end.device(), Target: end.identity()}
	if port.DeviceOwner == model.OwnerProbe {
		wanted.Target = probeMark + wanted.Target
	}
	if datapath == ovs.Userspace {
		wanted.Leg, wanted.Interface = names.leg, names.legPort
	}
	if done, err := alreadyPlugged(db.Attachments(), wanted); err != nil {
		return false, err
	} else if done {
		// Its owner may have made a tap anew, under the name that the switch still has.
		return false, end.finish()
	}
	if err := remove(ctx, db, names); err != nil {
		return false, fmt.Errorf("remove what an earlier plug left: %w", err)
	}
	if err := h.connect(ctx, db, end, wanted, port.MAC, names.alias); err != nil {
		return false, errors.Join(err, remove(context.WithoutCancel(ctx), db, names))
	}
	return true, nil
}

func (h Host) newEndpoint(names names, port model.Port, network model.Network, target Target) (endpoint, error) {
	const smallestMTU = 68
	if err := target.Validate(); err != nil {
		return nil, err
	}
	if network.MTU < smallestMTU || network.MTU > hostnet.DeviceMTU {
		return nil, fmt.Errorf("network %s has the MTU %d: set one from %d to %d", network.ID, network.MTU, smallestMTU, hostnet.DeviceMTU)
	}
	if target.Tap != "" {
		return &tap{name: target.Tap, alias: names.alias, mtu: network.MTU, originals: h.Originals}, nil
	}
	namespace, err := openNetns(names, port, network, target)
	if err != nil {
		return nil, err
	}
	return namespace, nil
}

func (h Host) connect(ctx context.Context, db *ovs.Database, end endpoint, attachment ovs.Attachment, mac model.MAC, alias string) error {
	if err := end.create(); err != nil {
		return err
	}
	if attachment.Leg != "" {
		leg := hostnet.Veth{Name: attachment.Leg, Peer: attachment.Interface, Alias: alias, FinishPackets: true}
		if err := hostnet.EnsureVeth(leg); err != nil {
			return err
		}
	}
	if err := db.Attach(ctx, h.IntegrationBridge, attachment, mac); err != nil {
		return err
	}
	return end.finish()
}

func alreadyPlugged(attachments []ovs.Attachment, wanted ovs.Attachment) (bool, error) {
	done := false
	for _, have := range attachments {
		switch samePort := have.PortID == wanted.PortID; {
		case samePort && have.Target == "":
			return false, fmt.Errorf("another tool has plugged it as %[1]s: detach it there, or run `ovs-vsctl del-port %[1]s`", have.Interface)
		case !samePort && (have.Device == wanted.Device || have.Interface == wanted.Interface):
			return false, fmt.Errorf("device %s is already in a bridge (port %q): unplug it first", have.Device, have.PortID)
		case !samePort || !exists(have.Device) || !exists(have.Interface):
		case have.Target != wanted.Target:
			return false, fmt.Errorf("it is already plugged to something else, through %s: run `neutrino unplug %s` first", have.Device, have.PortID)
		default:
			done = true
		}
	}
	return done, nil
}

func exists(device string) bool {
	_, err := hostnet.LinkByName(device)
	return !errors.Is(err, hostnet.ErrNoLink)
}

// Unplug removes what Plug made for a port, if anything. A namespace, a tap that Plug
// did not create, and a device that another tool plugged all stay.
func (h Host) Unplug(ctx context.Context, portID string) error {
	return h.unplugIf(ctx, portID, func([]ovs.Attachment) bool { return true })
}

// Raise brings up again the veth that Plug made for a port, if it is there and down.
func Raise(portID string) error {
	names, err := namesFor(portID)
	if err != nil {
		return err
	}
	link, err := netlink.LinkByName(names.veth)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil
	} else if err != nil || link.Attrs().Flags&net.FlagUp != 0 {
		return err
	}
	return hostnet.BringUpSilent(names.veth, hostnet.DeviceMTU)
}

// UnplugVanished is Unplug, if the port's device is still missing: it may have been plugged again meanwhile.
func (h Host) UnplugVanished(ctx context.Context, portID string) error {
	return h.unplugIf(ctx, portID, func(all []ovs.Attachment) bool {
		i := slices.IndexFunc(all, func(have ovs.Attachment) bool { return have.PortID == portID && have.Target != "" })
		if i < 0 || exists(all[i].Device) {
			return false
		}
		slog.Info("unplugging a port whose device has gone", "port", portID, "device", all[i].Device)
		return true
	})
}

func (h Host) unplugIf(ctx context.Context, portID string, due func([]ovs.Attachment) bool) error {
	names, err := namesFor(portID)
	if err != nil {
		return err
	}
	db, release, err := h.lock(ctx)
	if err == nil {
		defer release()
		if due(db.Attachments()) {
			err = remove(ctx, db, names)
		}
	}
	if err != nil {
		return fmt.Errorf("unplug port %s: %w", portID, err)
	}
	return nil
}

func remove(ctx context.Context, db *ovs.Database, names names) error {
	var err error
	for _, attachment := range db.Attachments() {
		if attachment.PortID == names.portID && attachment.Target != "" {
			err = errors.Join(err, db.Detach(ctx, attachment.Interface))
		}
	}
	links, listErr := hostnet.Links()
	for name, link := range links {
		// A plug that was killed may have left a veth before naming its owner.
		unmarked := link.Alias == "" && link.Kind == "veth" && (name == names.veth || name == names.leg)
		if link.Alias == names.alias || unmarked {
			err = errors.Join(err, hostnet.DeleteLink(name))
		}
	}
	return errors.Join(err, listErr)
}

// lock connects to the switch once no other plug or unplug is running on this host. The
// lock is on the host's network namespace itself, so there is no file to agree on or remove.
func (h Host) lock(ctx context.Context) (db *ovs.Database, release func(), err error) {
	file, err := os.Open(hostNamespace)
	if err != nil {
		return nil, nil, err
	}
	err = poll(ctx, 5*time.Millisecond, func() (bool, error) {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if errors.Is(err, unix.EWOULDBLOCK) {
			return false, errors.New("another plug or unplug is still running")
		}
		return true, err
	})
	if err == nil {
		db, err = ovs.Dial(ctx, h.OVSRunDir)
	}
	if err != nil {
		_ = file.Close()
		return nil, nil, err
	}
	return db, func() { db.Close(); _ = file.Close() }, nil
}

// poll repeats try until it is done. If ctx ends first, the error says what try last said.
func poll(ctx context.Context, interval time.Duration, try func() (done bool, err error)) error {
	var reason error
	for {
		done, err := try()
		if done {
			return err
		}
		if reason == nil || ctx.Err() == nil {
			reason = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting: %w", cmp.Or(reason, ctx.Err()))
		case <-time.After(interval):
		}
	}
}

// names are those of a port's devices. The alias holds the whole id, so two ports whose
// ids begin alike can clash but never take each other's devices.
type names struct {
	portID, alias      string
	veth, leg, legPort string
}

const aliasPrefix = "neutrino port "

// PortOf returns the port that Plug made a device for, if it made it.
func PortOf(link hostnet.Link) (portID string, ours bool) {
	portID, ours = strings.CutPrefix(link.Alias, aliasPrefix)
	return portID, ours && IsPortID(portID)
}

// IsPortID reports whether text is a UUID as the server writes them.
func IsPortID(text string) bool {
	parsed, err := uuid.Parse(text)
	return err == nil && parsed.String() == text
}

func namesFor(portID string) (names, error) {
	if !IsPortID(portID) {
		return names{}, fmt.Errorf("%q is not a port id: give the UUID that `openstack port list` shows", portID)
	}
	short := portID[:11]
	return names{portID, aliasPrefix + portID, "ntv" + short, "ntl" + short, "ntb" + short}, nil
}
