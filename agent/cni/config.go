package cni

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/types"
)

const defaultTimeout = 30 * time.Second

// removalConfig is all that DEL and GC need.
type removalConfig struct {
	Name        string         `json:"name"`
	Credential  string         `json:"credential"`
	AgentConfig string         `json:"agentConfig"`
	Timeout     string         `json:"timeout"`
	Valid       attachmentList `json:"cni.dev/valid-attachments"`
	// ValidMisnamed is the key that the specification first had, and that libcni still sends.
	ValidMisnamed attachmentList `json:"cni.dev/attachments"`
}

// attachmentList tells a missing key from null, which is how libcni writes an empty list.
type attachmentList struct {
	given bool
	items []types.GCAttachment
}

func (l *attachmentList) UnmarshalJSON(text []byte) error {
	l.given = true
	return json.Unmarshal(text, &l.items)
}

// validAttachments refuses a GC without the list that the specification requires. Taken for empty, it would unplug every container.
func (c removalConfig) validAttachments() ([]types.GCAttachment, error) {
	if !c.Valid.given && !c.ValidMisnamed.given {
		return nil, badConfig("the GC of %q lacks cni.dev/valid-attachments, so nothing was removed: list the attachments to keep, or give an empty list", c.Name)
	}
	return slices.Concat(c.Valid.items, c.ValidMisnamed.items), nil
}

// config is the plugin's entry in a network's list, with what the runtime adds.
type config struct {
	removalConfig
	CNIVersion   string          `json:"cniVersion"`
	CNIVersions  []string        `json:"cniVersions"`
	Type         string          `json:"type"`
	Capabilities map[string]bool `json:"capabilities"`
	DNS          types.DNS       `json:"dns"`
	PrevResult   json.RawMessage `json:"prevResult"`
	Runtime      struct {
		IPs          []string      `json:"ips"`
		MAC          string        `json:"mac"`
		PortMappings []portMapping `json:"portMappings"`
	} `json:"runtimeConfig"`

	Network string `json:"network"`
	// SecurityGroups is nil for the project's default group, and empty for none.
	SecurityGroups  []string `json:"securityGroups"`
	Port            string   `json:"port"`
	FloatingNetwork string   `json:"floatingNetwork"`
	FloatingIP      string   `json:"floatingIP"`
	DefaultRoute    bool     `json:"defaultRoute"`
	PublishOn       string   `json:"publishOn"`
}

type portMapping struct {
	HostIP        string `json:"hostIP"`
	HostPort      int    `json:"hostPort"`
	ContainerPort int    `json:"containerPort"`
	Protocol      string `json:"protocol"`
}

func (c removalConfig) timeout() time.Duration {
	if timeout, _ := time.ParseDuration(c.Timeout); timeout > 0 {
		return timeout
	}
	return defaultTimeout
}

// parseForRemoval overlooks mistakes in the keys that only ADD uses, so that they keep nothing from being removed.
func parseForRemoval(text []byte) (c config, err error) {
	return c, explainJSON(json.Unmarshal(text, &c.removalConfig))
}

func parseConfig(text []byte) (c config, err error) {
	c.DefaultRoute = true
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&c); err != nil {
		return c, explainJSON(err)
	}
	return c, c.validate()
}

func explainJSON(err error) error {
	if err == nil {
		return nil
	}
	if key, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
		return failf(types.ErrUnsupportedField, "the configuration has the unknown key %s: the plugin's are network, credential, securityGroups, "+
			"port, floatingNetwork, floatingIP, publishOn, defaultRoute, dns, capabilities, timeout and agentConfig", key)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		key := strings.TrimPrefix(wrong.Field, "removalConfig.")
		return badConfig("the configuration's %s cannot be a JSON %s: give a value of the type %s", key, wrong.Value, wrong.Type)
	}
	return failf(types.ErrDecodingFailure, "read the configuration: %w", err)
}

func (c config) validate() error {
	for name, on := range c.Capabilities {
		if on && !slices.Contains([]string{"ips", "mac", "portMappings"}, name) {
			return failf(types.ErrUnsupportedField, "the capability %q is not supported: there are ips, mac and portMappings", name)
		}
	}
	for key, text := range map[string]string{"floatingIP": c.FloatingIP, "publishOn": c.PublishOn} {
		if address, _ := netip.ParseAddr(text); text != "" && !address.Is4() {
			return badConfig("%s is %q: give the IPv4 address of a floating IP", key, text)
		}
	}
	for _, text := range c.DNS.Nameservers {
		if _, err := netip.ParseAddr(text); err != nil {
			return badConfig("the name server %q is not an IP address", text)
		}
	}
	timeout, _ := time.ParseDuration(c.Timeout)
	switch {
	case c.Network == "":
		return badConfig("the configuration names no network: set network to a name or an id from `openstack network list`")
	case slices.Contains(c.SecurityGroups, ""):
		return badConfig("securityGroups has an empty name: remove it")
	case c.Timeout != "" && timeout <= 0:
		return badConfig("timeout is %q: give a positive time, such as 30s", c.Timeout)
	case c.AgentConfig != "" && !filepath.IsAbs(c.AgentConfig):
		return badConfig("agentConfig is %q: give an absolute path", c.AgentConfig)
	case c.FloatingIP != "" && c.FloatingNetwork != "":
		return badConfig("a port has one floating IP: set floatingIP or floatingNetwork, not both")
	case c.PublishOn != "" && c.PublishOn == c.FloatingIP:
		return badConfig("floating IP %s cannot both stand for the container and forward ports: set floatingIP or publishOn to another", c.PublishOn)
	case c.PublishOn != "" && !c.Capabilities["portMappings"]:
		return badConfig(`publishOn would have no effect, since the runtime passes no ports: add "capabilities": {"portMappings": true}`)
	}
	return nil
}
