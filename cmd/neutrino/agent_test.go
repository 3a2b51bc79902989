package main

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

// parseAgent reads flags as the agent does, and touches nothing.
func parseAgent(args string) (*agentSettings, error) {
	settings, flags := &agentSettings{}, pflag.NewFlagSet("agent", pflag.ContinueOnError)
	settings.addFlags(flags)
	err := flags.Parse(strings.Fields("--local-ip 192.0.2.11 " + args))
	if err == nil {
		err = settings.resolve()
	}
	if err == nil {
		err = settings.Validate()
	}
	return settings, err
}

func TestAgentFlags(t *testing.T) {
	got, err := parseAgent("--bridge-mappings a:br-a,b:br-b --physical-interfaces a:eth1,b:eth2 --map-size flows=9 " +
		"--tcp-established-timeout 2h --tcp-closed-timeout 3")
	if err != nil || got.BridgeMappings["b"] != "br-b" || got.PhysicalInterfaces["a"] != "eth1" || got.MapSizes["flows"] != 9 ||
		got.Timeouts.TcpEstablished != 7200 || got.Timeouts.TcpClosed != 3 || got.Host == "" {
		t.Errorf("the settings are %+v, %v", got, err)
	}
}

func TestBadAgentFlagsNameTheirKey(t *testing.T) {
	for args, key := range map[string]string{
		"--hook generic":                   "hook",
		"--tunnel-type stt":                "tunnel_type",
		"--local-ip 127.0.0.1":             "local_ip",
		"--local-ip nowhere":               "local-ip",
		"--bridge-mappings br-ex":          "bridge-mappings",
		"--bridge-mappings a:br-a,a:br-b":  "bridge-mappings",
		"--bridge-mappings a:br-a":         "physical_interfaces",
		"--physical-interfaces a:eth1":     "bridge_mappings",
		"--integration-bridge a/b":         "integration_bridge",
		"--map-size flows=0":               "map_size",
		"--map-size flow=10":               "map_size",
		"--flow-quota 0":                   "flow_quota",
		"--report-interval 0":              "report_interval",
		"--resync-interval -1s":            "resync_interval",
		"--tcp-opening-timeout 0":          "tcp_opening_timeout",
		"--datagram-opening-timeout 1.5s":  "datagram-opening-timeout",
		"--tcp-established-timeout 90000h": "tcp_established_timeout",
	} {
		if _, err := parseAgent(args); err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("%s: the error is %v", args, err)
		}
	}
}
