package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"neutrino/control/core"
	"neutrino/control/engine"
	"neutrino/control/identity"
	"neutrino/control/model"
	"neutrino/control/rpc"
	"neutrino/control/sealing"
)

// Where a server listens unless told otherwise.
const (
	DefaultListen    = "127.0.0.1:9696"
	DefaultBusListen = "127.0.0.1:4222"
)

// Config has a field for each of neutrino server's flags. Only StateDir is needed: any
// other zero value gives the flag's default, except that the API and the bus then take
// free ports on loopback, as tests want.
type Config struct {
	StateDir string
	// Database is a postgres:// URL or an SQLite file. The default is a file in StateDir.
	Database  string
	Listen    []string
	BusListen string
	// NATS names an external cluster, to use instead of BusListen.
	NATS []string

	// The operator's PEM files, in place of the deployment's own CA.
	TLSCert, TLSKey, TLSCA string
	// TLSNames are further names for the own CA to put in the certificate.
	TLSNames      []string
	TokenLifetime time.Duration

	core.Config

	Log *slog.Logger
	// OnCast, if set, also hears each cast. It must not block.
	OnCast func(rpc.Change)
	// Now replaces the clock that tokens and heartbeats are judged by.
	Now func() time.Time
	// Catalog replaces this release's resource versions.
	Catalog model.Catalog
}

// DefaultStateDir is a directory that the current user can write.
func DefaultStateDir() string {
	home, err := os.UserHomeDir()
	if os.Geteuid() == 0 || err != nil {
		return "/var/lib/neutrino-server"
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(home, ".local", "state")), "neutrino-server")
}

// DatabaseLocation is what to give store.Open.
func (c Config) DatabaseLocation() string {
	return cmp.Or(c.Database, filepath.Join(c.StateDir, "neutrino.db"))
}

// CloudsPath is the clouds.yaml that holds the admin's login.
func (c Config) CloudsPath() string { return filepath.Join(c.StateDir, "clouds.yaml") }

// CAPath is the certificate that clients check the API against.
func (c Config) CAPath() string { return filepath.Join(c.StateDir, "ca.pem") }

func (c *Config) fillDefaults() (err error) {
	const anyLoopbackPort = "127.0.0.1:0"
	if len(c.Listen) == 0 {
		c.Listen = []string{anyLoopbackPort}
	}
	c.BusListen = cmp.Or(c.BusListen, anyLoopbackPort)
	c.Log = cmp.Or(c.Log, slog.Default())
	if c.Now == nil {
		c.Now = time.Now
	}
	if c.Catalog == nil {
		c.Catalog = rpc.Catalog()
	}
	if c.StateDir == "" {
		return errors.New("--state-dir is empty: name a directory")
	}
	c.StateDir, err = filepath.Abs(c.StateDir)
	c.SecretsKey = cmp.Or(c.SecretsKey, sealing.KeyFile(filepath.Join(c.StateDir, "secrets.key")))
	return err
}

func (c Config) check() error {
	for _, address := range c.Listen {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return fmt.Errorf("--listen %q: write ADDRESS:PORT, such as %s", address, DefaultListen)
		}
	}
	if (c.TLSCert == "") != (c.TLSKey == "") || c.TLSCA != "" && c.TLSCert == "" {
		return errors.New("--tls-cert and --tls-key go together, and --tls-ca needs them")
	}
	if c.TLSCert != "" && len(c.TLSNames) > 0 {
		return errors.New("--tls-name cannot add a name to --tls-cert: give one or the other")
	}
	if c.TokenLifetime < 0 || c.AgentDownTime < 0 || c.RescheduleAfter < 0 {
		return errors.New("--token-lifetime, --agent-down-time and --reschedule-after cannot be negative")
	}
	return errors.Join(c.checkQuotas(), c.checkNATS())
}

func (c Config) checkQuotas() error {
	var limited []string
	for _, collection := range core.Register().Collections {
		if spec := collection.Spec(); spec.Quota {
			limited = append(limited, spec.Singular)
		}
	}
	for resource, limit := range c.DefaultQuotas {
		if !slices.Contains(limited, resource) || limit < engine.Unlimited {
			return fmt.Errorf("--default-quota %s=%d: give a count, or -1 for no limit, for one of %s", resource, limit, limited)
		}
	}
	return nil
}

// builtinQuotas leaves the admin's project unlimited.
func builtinQuotas(tx *core.Tx, projectID string) (map[string]int, error) {
	if exempt, err := identity.IsAdminProject(tx, projectID); exempt || err != nil {
		return nil, err
	}
	return core.BuiltinQuotas, nil
}

func (c Config) checkNATS() error {
	var schemes []string
	for _, text := range c.NATS {
		node, err := url.Parse(text)
		if err != nil || node.User != nil || node.Hostname() == "" ||
			node.Scheme != "tls" && (node.Scheme != "nats" || !rpc.IsLoopback(node.Hostname())) {
			return errors.New("--nats takes URLs such as tls://10.0.0.1:4222, without a user; nats:// is only for loopback")
		}
		schemes = append(schemes, node.Scheme)
	}
	if len(slices.Compact(schemes)) > 1 {
		return errors.New("--nats mixes tls:// and nats://: use one for every node")
	}
	return nil
}

// certificateNames are all the names that clients may reach this server by.
func (c Config) certificateNames() []string {
	names := append([]string{"localhost", hostname()}, c.TLSNames...)
	for _, address := range append([]string{c.BusListen}, c.Listen...) {
		host, _, _ := net.SplitHostPort(address)
		if !isWildcard(host) {
			names = append(names, host)
			continue
		}
		own, _ := net.InterfaceAddrs() // --tls-name makes up for any that are missing
		for _, address := range own {
			if network, ok := address.(*net.IPNet); ok {
				names = append(names, network.IP.String())
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func isWildcard(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

func hostname() string {
	name, _ := os.Hostname()
	return cmp.Or(name, "localhost")
}
