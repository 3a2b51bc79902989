package ovs

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"regexp"
	"slices"
	"time"
)

// DefaultIntegrationBridge is the bridge that holds the ports unless another is named.
const DefaultIntegrationBridge = "br-int"

// ErrConfig marks a problem that only the operator can fix.
var ErrConfig = errors.New("bad Open vSwitch configuration")

// Config says where Open vSwitch is and what to build in it. The zero value serves a
// stock installation with no physical networks.
type Config struct {
	// RunDir holds db.sock and the bridges' sockets. The default is $OVS_RUNDIR, or
	// else /var/run/openvswitch.
	RunDir            string
	IntegrationBridge string
	// BridgeMappings and Uplinks give each physical network its bridge and its interface.
	BridgeMappings map[string]string
	Uplinks        map[string]string
	// CheckInterval is how often both daemons and the flows are checked (2 s), and
	// Timeout how long they may take over any request (10 s).
	CheckInterval time.Duration
	Timeout       time.Duration
	// RecordFile, if set, is where the integration bridge's ports are noted, so that they outlive it.
	RecordFile string
	Log        *slog.Logger
}

func (c Config) withDefaults() Config {
	c.RunDir = cmp.Or(c.RunDir, os.Getenv("OVS_RUNDIR"), "/var/run/openvswitch")
	c.IntegrationBridge = cmp.Or(c.IntegrationBridge, DefaultIntegrationBridge)
	c.CheckInterval = cmp.Or(c.CheckInterval, 2*time.Second)
	c.Timeout = cmp.Or(c.Timeout, 10*time.Second)
	c.Log = cmp.Or(c.Log, slog.Default())
	return c
}

var deviceName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,14}$`)

// CheckDeviceName refuses what cannot name a bridge or a network device.
func CheckDeviceName(name string) error {
	if !deviceName.MatchString(name) {
		return fmt.Errorf("%q is not a device name: use up to 15 letters, digits, dots, dashes and underscores", name)
	}
	return nil
}

// Validate reports the first mistake, in an error that matches ErrConfig.
func (c Config) Validate() error {
	c = c.withDefaults()
	if err := CheckDeviceName(c.IntegrationBridge); err != nil {
		return fmt.Errorf("%w: integration bridge: %w", ErrConfig, err)
	}
	if c.CheckInterval < 0 || c.Timeout < 0 {
		return fmt.Errorf("%w: the check interval and the timeout cannot be negative", ErrConfig)
	}
	for network := range c.Uplinks {
		if _, ok := c.BridgeMappings[network]; !ok {
			return fmt.Errorf("%w: physical network %q has an uplink but no bridge mapping: add one", ErrConfig, network)
		}
	}
	users := map[string]string{c.IntegrationBridge: "the integration bridge"}
	for _, network := range slices.Sorted(maps.Keys(c.BridgeMappings)) {
		if c.Uplinks[network] == "" {
			return fmt.Errorf("%w: physical network %q has a bridge mapping but no uplink: name its interface", ErrConfig, network)
		}
		for _, name := range []string{c.BridgeMappings[network], c.Uplinks[network]} {
			if err := CheckDeviceName(name); err != nil {
				return fmt.Errorf("%w: physical network %q: %w", ErrConfig, network, err)
			}
			if user, taken := users[name]; taken {
				return fmt.Errorf("%w: physical network %q: %s already serves as %s: give each its own", ErrConfig, network, name, user)
			}
			users[name] = fmt.Sprintf("part of physical network %q", network)
		}
	}
	return nil
}

// bridges lists the physical bridges, and then the integration bridge.
func (c Config) bridges() []string {
	return append(slices.Collect(maps.Values(c.BridgeMappings)), c.IntegrationBridge)
}
