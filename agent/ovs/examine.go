package ovs

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"path/filepath"
)

// Examine returns the datapath that an agent would use and the tunnels of others, or what would stop it. It changes nothing.
func Examine(ctx context.Context, config Config) (facts Facts, err error) {
	config = config.withDefaults()
	db, err := dial(ctx, config, func() {})
	if err != nil {
		return facts, err
	}
	defer db.Close()
	now := db.view()
	facts.Tunnels = now.tunnels()
	if err := checkControllers(config, now); err != nil {
		return facts, err
	}
	if !vswitchdListens(ctx, config.RunDir) {
		return facts, fmt.Errorf("ovs-vswitchd has no live control socket in %s", config.RunDir)
	}
	if bridge := now.bridges[config.IntegrationBridge]; bridge.untouched() {
		if _, err := foreignFlows(ctx, ofctl{config}, bridge); err != nil {
			return facts, err
		}
	}
	if facts.Datapath, err = chooseDatapath(now, config.IntegrationBridge); err != nil {
		return facts, err
	}
	return facts, cmp.Or(checkMappings(config, now, facts.Datapath), checkLinkNames(config, now))
}

func vswitchdListens(ctx context.Context, runDir string) bool {
	// A daemon that was killed leaves its socket behind.
	sockets, _ := filepath.Glob(filepath.Join(runDir, "ovs-vswitchd*.ctl"))
	for _, socket := range sockets {
		if conn, err := new(net.Dialer).DialContext(ctx, "unix", socket); err == nil {
			return conn.Close() == nil
		}
	}
	return false
}
