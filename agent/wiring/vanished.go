package wiring

import (
	"context"
	"log/slog"
	"time"

	"neutrino/agent/worker"
)

// unplugVanished removes what is left of the devices that the passes find gone. It has a goroutine of its own,
// since it must wait its turn behind every `neutrino plug`.
func (r *Reconciler) unplugVanished(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.vanishing:
		}
		// Each removal brings another pass, and so a new list.
		ports := *r.vanished.Load()
		if len(ports) == 0 {
			continue
		}
		if err := r.devices.UnplugVanished(ctx, ports[0]); err != nil && ctx.Err() == nil {
			slog.Warn("cannot remove the record of a device that has gone", "error", err)
			worker.Sleep(ctx, 5*time.Second, nil)
			r.vanishing.Raise()
		}
	}
}
