package cni

import (
	"context"
	"net/url"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
)

// attachment is one interface of one container on one CNI network. None of the three can have a colon or a slash.
type attachment struct{ Network, Container, Ifname string }

// String is the device_id of the attachment's port, and the name of its record.
func (a attachment) String() string { return a.Network + ":" + a.Container + ":" + a.Ifname }

func parseAttachment(text string) (attachment, bool) {
	parts := strings.Split(text, ":")
	if len(parts) != 3 || strings.Contains(text, "/") {
		return attachment{}, false
	}
	return attachment{parts[0], parts[1], parts[2]}, true
}

// madeOwner is the device_owner of the ports that this host has made, and takenOwner of those that it must give back.
func (h Host) madeOwner() string  { return "cni:" + h.Name }
func (h Host) takenOwner() string { return "cni-taken:" + h.Name }

// labelPrefix starts the description of the floating IPs and port forwardings that this host has made.
func (h Host) labelPrefix() string       { return h.madeOwner() + " " }
func (h Host) label(a attachment) string { return h.labelPrefix() + a.String() }

// maxText is the length of the API's texts, and of a file's name.
const maxText = 255

func (h Host) checkLength(a attachment) error {
	if excess := len(h.label(a)) - maxText; excess > 0 {
		return failf(types.ErrInvalidEnvironmentVariables, "CNI_CONTAINERID and the network's name are too long to be noted on a port: shorten them by %d characters", excess)
	}
	return nil
}

// portFilter can repeat a key, which ports.ListOpts cannot.
type portFilter url.Values

func (f portFilter) ToPortListQuery() (string, error) { return "?" + url.Values(f).Encode(), nil }

// hostsPorts lists those of the ports that this host has made or taken which pass the filter.
func (c *call) hostsPorts(ctx context.Context, filter portFilter) ([]ports.Port, error) {
	filter["device_owner"] = []string{c.host.madeOwner(), c.host.takenOwner()}
	found, err := list(ctx, ports.List(c.api, filter), ports.ExtractPorts)
	return found, explain(err, "list the ports of host %s", c.host.Name)
}

func (c *call) portsOf(ctx context.Context, a attachment) ([]ports.Port, error) {
	return c.hostsPorts(ctx, portFilter{"device_id": {a.String()}})
}
