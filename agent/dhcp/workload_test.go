//go:build root

package dhcp

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"neutrino/agent/hostnet"
	"neutrino/agent/ovs/ovstest"
)

func TestMain(m *testing.M) { ovstest.Main(m) }

// The clients are Linux itself for advertisements, and BusyBox for DHCPv4.
func TestRealClientsConfigureThemselves(t *testing.T) {
	ovstest.CleanLinks(t)
	w, inside := newWorkload(modeSLAAC, modeSLAAC), ovstest.Namespace(t)
	ovstest.Shell(t, nil, "ip link add port type veth peer eth0 address "+workloadMAC.String()+" netns "+inside.Path())
	if err := hostnet.BringUpSilent("port", 0); err != nil {
		t.Fatal(err)
	}
	wire := ovstest.Listen(t, nil, "port")
	ovstest.Shell(t, inside, "echo 0 > /proc/sys/net/ipv6/conf/eth0/accept_dad; ip link set eth0 up")

	dir := t.TempDir()
	script, lease := filepath.Join(dir, "script"), filepath.Join(dir, "lease")
	if err := os.WriteFile(script, []byte("#!/bin/sh\necho $1 $ip/$mask $router $dns $mtu $staticroutes > "+lease+"\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	client := exec.CommandContext(t.Context(), "nsenter", "--net="+inside.Path(), "busybox", "udhcpc", "-fq", "-i", "eth0", "-s", script)
	if err := client.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Wait() })

	ovstest.Eventually(t, "the workload has its lease (from the package busybox) and its IPv6 setup", func() bool {
		for _, frame := range wire.Received() {
			for _, reply := range Reply(frame, w.port, w.network, w.routers) {
				wire.Send(reply)
			}
		}
		bound, _ := os.ReadFile(lease)
		state := ovstest.Shell(t, inside, "ip -6 address; ip -6 route")
		return string(bound) == "bound 10.0.0.5/24 10.0.0.1 10.0.0.53 1450 10.9.0.0/16 10.0.0.9 0.0.0.0/0 10.0.0.1\n" &&
			strings.Contains(state, "fd00::f816:3eff:fe00:5/64") && strings.Contains(state, "default via fe80::f816:3eff:fe00:1") &&
			strings.Contains(state, "mtu 1450")
	})
}
