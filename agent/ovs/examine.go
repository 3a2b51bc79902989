package ovs

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
)

// Examine returns the datapath that an agent would use, or what would stop it. It changes nothing.
func Examine(ctx context.Context, config Config) (Datapath, error) {
	config = config.withDefaults()
	db, err := dial(ctx, config, func() {})
	if err != nil {
		return "", err
	}
	defer db.Close()
	if !vswitchdListens(ctx, config.RunDir) {
		return "", fmt.Errorf("ovs-vswitchd has no live control socket in %s", config.RunDir)
	}
	now := db.view()
	datapath, err := chooseDatapath(now, config.IntegrationBridge)
	if err != nil {
		return "", err
	}
	return datapath, checkMappings(config, now, datapath)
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
