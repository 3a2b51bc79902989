//go:build root && long

package e2e

import (
	"fmt"
	"os"
	"testing"
	"time"

	"neutrino/agent/inspect"
	"neutrino/test/lab"
)

func startKeepalived(t *testing.T, server *lab.Workload, priority int, options string) {
	t.Helper()
	config := server.Path("keepalived.conf")
	lab.Must(t, os.WriteFile(config, fmt.Appendf(nil, `vrrp_instance shared {
  interface eth0
  virtual_router_id 42
  priority %d
  advert_int 1
  %s
  virtual_ipaddress {
    10.0.0.200/32
  }
}
`, priority, options), 0o600))
	// Unplugging, or taking the lab down, ends a node's processes.
	lab.Must(t, server.Command(t.Context(), "keepalived", "--dont-fork", "--vrrp", "--no-syslog", "--use-file", config,
		"--pid", server.Path("keepalived.pid"), "--vrrp_pid", server.Path("vrrp.pid")).Start())
}

func TestAFloatingIPFollowsKeepalived(t *testing.T) {
	for name, options := range map[string]string{"with the servers' MACs": "", "with a virtual MAC": "use_vmac"} {
		t.Run(name, func(t *testing.T) { testKeepalived(t, options) })
	}
}

func testKeepalived(t *testing.T, options string) {
	t.Parallel()
	l := newLab(t, lab.Options{NoExternal: []string{"h2", "h3"}})
	cloud := l.Cloud(t)
	network, open := cloud.Network("site", "10.0.0.0/24"), lab.Groups(cloud.OpenGroup())
	cloud.Router("site", network)
	reserved := cloud.Port(network, lab.At("10.0.0.200"))
	pairs := lab.Fields{"allowed_address_pairs": []lab.Fields{
		{"ip_address": reserved.V4()}, {"ip_address": reserved.V4(), "mac_address": "00:00:5e:00:01:2a"},
		{"ip_address": "10.0.0.0/24", "mac_address": "00:00:5e:00:01:2a"},
	}}
	master, backup := cloud.Workload("master", "h2", network, open, pairs), cloud.Workload("backup", "h3", network, open, pairs)
	call := lab.TCP(cloud.FloatingIP(reserved.ID).Addr, memberPort)
	call.Timeout = lab.Scaled(200 * time.Millisecond)
	// What is sent to the server that has just gone is lost, and a virtual MAC's device says hello from an address that is not allowed.
	l.ExpectDrops(t, "no_neighbor", "no_flow", "peer_unreachable", "spoofed_source", "spoofed_mac", "not_on_this_host", "port_unbound")
	for i, server := range []*lab.Workload{master, backup} {
		server.Serve(t, memberPort)
		startKeepalived(t, server, 200-100*i, options)
	}
	awaitHolder := func(holder *lab.Workload) {
		t.Helper()
		lab.Eventually(t, holder.Name+" to answer", func() error {
			reply, err := l.Outside().Echo(call, 10)
			if err == nil && reply.Server != holder.Name {
				return fmt.Errorf("%s did", reply.Server)
			}
			return err
		})
		for _, address := range []string{call.To.Addr().String(), reserved.V4().String()} {
			owner := neutrinoJSON[[]inspect.Owner](t, l.Node("h1"), "neutrino where "+address)[0]
			if owner.Problem != "" || owner.Holder == nil || owner.Holder.ID != holder.ID {
				t.Errorf("%s holds %s, but its owner is %s", holder.Name, address, asJSON(owner))
			}
		}
	}
	awaitHolder(master)

	cut := time.Now()
	lab.Must(t, l.Cut("h2"))
	awaitHolder(backup)
	time.Sleep(time.Until(cut.Add(7 * time.Second))) // a delay to endure
	lab.Must(t, l.Mend("h2"))
	var longest time.Duration
	for answered, end := time.Now(), time.Now().Add(lab.Scaled(8*time.Second)); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		_, err := l.Outside().Echo(call, 10)
		if longest = max(longest, time.Since(answered)); err == nil {
			answered = time.Now()
		}
	}
	if t.Logf("the longest silence was %v", longest); longest >= lab.Scaled(3*time.Second) {
		t.Fail()
	}
	awaitHolder(master)
}
