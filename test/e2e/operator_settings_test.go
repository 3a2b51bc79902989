//go:build root

package e2e

import (
	"context"
	"os"
	"strings"
	"testing"

	"neutrino/test/lab"
)

func TestBadConfigurationStopsTheAgent(t *testing.T) {
	t.Parallel()
	h1 := newLab(t, lab.Options{Hosts: 1, Bare: true}).Node("h1")
	for flags, complaint := range map[string]string{
		"--local-ip 10.99.0.99":                                   "local_ip: no device of this host has the address",
		"--local-ip 224.0.0.1":                                    "local_ip: other hosts cannot send to",
		"--tunnel-type ipip":                                      `tunnel_type: "ipip" is none of`,
		"--hook dpdk":                                             `hook: "dpdk" is neither`,
		"--integration-bridge a/b":                                `integration_bridge: "a/b" is not a device name`,
		"--bridge-mappings public":                                `"--bridge-mappings" flag: "public" is not a physical network and a name`,
		"--bridge-mappings a:br-a,a:br-b":                         `"--bridge-mappings" flag: physical network "a" is named twice`,
		"--bridge-mappings a:br-a":                                "has a bridge mapping but no uplink",
		"--physical-interfaces a:ext0":                            "has an uplink but no bridge mapping",
		"--bridge-mappings a:br-int --physical-interfaces a:ext0": "br-int already serves as the integration bridge",
		"--bridge-mappings a:br-a --physical-interfaces a:absent": `physical_interfaces: physical network "a"`,
	} {
		ctx, cancel := context.WithTimeout(t.Context(), lab.Patience())
		command := h1.Command(ctx, append([]string{
			"neutrino", "agent", "--local-ip", h1.TunnelAddr().String(), "--server", "https://" + lab.ServerAddr.String() + ":9696",
			"--state-dir", h1.Path("state"), "--run-dir", h1.Path("run"), "--pin-dir", h1.PinDir(),
		}, strings.Fields(flags)...)...)
		_, err := command.Output()
		cancel()
		if command.Cmd.ProcessState.ExitCode() != 1 || !strings.Contains(err.Error(), complaint) {
			t.Errorf("with %s the agent should exit and say %q, and gave: %v", flags, complaint, err)
		}
	}
	if pins, _ := os.ReadDir(h1.PinDir()); len(pins) > 0 {
		t.Errorf("an agent that refused to start pinned %v", pins)
	}
}
