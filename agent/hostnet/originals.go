package hostnet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Originals is a folder that records the settings of others' devices before Neutrino changes them. The empty value records
// nothing.
type Originals string

// OriginalsIn returns those of a run directory, which lasts as long as the changes: until a reboot.
func OriginalsIn(runDir string) Originals { return Originals(filepath.Join(runDir, "originals")) }

// Original is what must be put back on one device.
type Original struct {
	Name    string `json:"name"`
	Ifindex int    `json:"ifindex"`
	// Offloads were on.
	Offloads       []string `json:"offloads,omitempty"`
	NotPromiscuous bool     `json:"not_promiscuous,omitempty"`
	// SysctlsOff are the host's own, under net/. They are recorded with loopback.
	SysctlsOff []string `json:"sysctls_off,omitempty"`
	// Unsilenced is set once the device has been through BringUpSilent.
	Unsilenced *unsilenced `json:"unsilenced,omitempty"`
}

type unsilenced struct {
	MTU int  `json:"mtu"`
	Up  bool `json:"up"`
	ARP bool `json:"arp"`
	// Sysctls are by key; see silentSysctls.
	Sysctls map[string]string `json:"sysctls"`
}

func (o Original) String() string {
	var changes []string
	for _, offload := range o.Offloads {
		changes = append(changes, offload+" on")
	}
	for _, key := range o.SysctlsOff {
		changes = append(changes, "net."+strings.ReplaceAll(key, "/", ".")+" 0")
	}
	if o.NotPromiscuous {
		changes = append(changes, "promiscuous off")
	}
	if o.Unsilenced != nil {
		changes = append(changes, fmt.Sprintf("MTU %d, its flags and its sysctls", o.Unsilenced.MTU))
	}
	return o.Name + ": " + strings.Join(changes, ", ")
}

func (o Originals) path(ifindex int) string {
	return filepath.Join(string(o), fmt.Sprintf("%d.json", ifindex))
}

func readOriginal(path string) (original Original, err error) {
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &original)
	}
	if err != nil {
		return Original{}, fmt.Errorf("read the record %s of a device's settings (remove it to go on without): %w", path, err)
	}
	return original, nil
}

func (o Originals) record(name string, add func(*Original)) error {
	link, err := LinkByName(name)
	if o == "" || err != nil {
		return err
	}
	path := o.path(link.Ifindex)
	original, err := readOriginal(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if original.Name != name {
		original = Original{Name: name, Ifindex: link.Ifindex}
		o.forgetMissing()
	}
	add(&original)
	text, err := json.Marshal(original)
	if err = errors.Join(err, os.MkdirAll(string(o), 0o700), os.WriteFile(path+".new", text, 0o600)); err == nil {
		err = os.Rename(path+".new", path)
	}
	if err != nil {
		return fmt.Errorf("record the settings of %s: %w", name, err)
	}
	return nil
}

// forgetMissing keeps the records of short-lived taps from piling up.
func (o Originals) forgetMissing() {
	paths, _ := filepath.Glob(filepath.Join(string(o), "*.json"))
	for _, path := range paths {
		if original, err := readOriginal(path); err == nil {
			if _, err := LinkByIndex(original.Ifindex); errors.Is(err, ErrNoLink) {
				_ = os.Remove(path) // List leaves out one that stays
			}
		}
	}
}

// List returns the records of the devices that still exist.
func (o Originals) List() ([]Original, error) {
	paths, err := filepath.Glob(filepath.Join(string(o), "*.json"))
	if err != nil {
		return nil, err
	}
	links, err := Links()
	if err != nil {
		return nil, err
	}
	var originals []Original
	for _, path := range paths {
		original, err := readOriginal(path)
		if err != nil {
			return nil, err
		}
		if links[original.Name].Ifindex == original.Ifindex {
			originals = append(originals, original)
		}
	}
	return originals, nil
}

// BringUpSilent is the function of that name, for someone else's device.
func (o Originals) BringUpSilent(name string, mtu int) error {
	link, err := lookUp(name)
	if err != nil {
		return err
	}
	attrs := link.Attrs()
	before := unsilenced{MTU: attrs.MTU, Up: attrs.Flags&net.FlagUp != 0, ARP: attrs.RawFlags&unix.IFF_NOARP == 0, Sysctls: map[string]string{}}
	for _, sysctl := range silentSysctls {
		if value, err := os.ReadFile(sysctlPath(sysctl.family, name, sysctl.key)); err == nil {
			before.Sysctls[sysctl.key] = strings.TrimSpace(string(value))
		}
	}
	err = o.record(name, func(original *Original) {
		if original.Unsilenced == nil {
			original.Unsilenced = &before
		}
	})
	if err != nil {
		return err
	}
	return BringUpSilent(name, mtu)
}

func (o Originals) recordOffloads(name string, offloads []string) error {
	return o.record(name, func(original *Original) {
		original.Offloads = slices.Compact(slices.Sorted(slices.Values(append(original.Offloads, offloads...))))
	})
}

// Restore puts the device back as it was.
func (o Original) Restore() error {
	link, err := lookUp(o.Name)
	if err != nil {
		return err
	}
	if o.NotPromiscuous {
		err = netlink.SetPromiscOff(link)
	}
	for _, key := range o.SysctlsOff {
		err = errors.Join(err, os.WriteFile(netSysctls+key, []byte("0"), 0))
	}
	if o.Unsilenced != nil {
		err = errors.Join(err, o.Unsilenced.restore(link))
	}
	if err = errors.Join(err, enableFeatures(o.Name, o.Offloads)); err != nil {
		return fmt.Errorf("restore the settings of %s: %w", o.Name, err)
	}
	return nil
}

func (u *unsilenced) restore(link netlink.Link) (err error) {
	if !u.Up {
		err = netlink.LinkSetDown(link)
	}
	if u.ARP {
		err = errors.Join(err, netlink.LinkSetARPOn(link))
	}
	err = errors.Join(err, netlink.LinkSetMTU(link, u.MTU))
	for _, sysctl := range silentSysctls {
		if value, known := u.Sysctls[sysctl.key]; known {
			err = errors.Join(err, SetSysctl(sysctl.family, link.Attrs().Name, sysctl.key, value))
		}
	}
	return err
}
