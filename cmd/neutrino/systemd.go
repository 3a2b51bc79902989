package main

import (
	"context"

	"github.com/coreos/go-systemd/v22/daemon"

	"neutrino/agent/worker"
)

// notifySystemd reports a daemon's start, and then feeds the watchdog each time that ping
// comes back from its main loop, until ctx ends. Outside systemd it does nothing.
func notifySystemd(ctx context.Context, ping func(context.Context) error) {
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady)
	interval, _ := daemon.SdWatchdogEnabled(false)
	for interval > 0 && ping(ctx) == nil && ctx.Err() == nil {
		_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog)
		worker.Sleep(ctx, interval/4, nil)
	}
}
