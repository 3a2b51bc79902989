package gateway

import (
	"neutrino/agent/announce"
	"neutrino/agent/gateway/election"
	"neutrino/loader"
)

// firstFrames bounds the announcements that go out at a takeover. The managers send the rest, and repeat all.
const firstFrames = 512

// act changes the tables at once. The managers then plan the same, and all that follows from it.
func (w *Watcher) act(moved []election.Result) error {
	var marks []loader.AddressMark
	for _, r := range moved {
		for _, address := range r.Addresses {
			marks = append(marks, loader.AddressMark{Address: address, Announce: r.Announce, Forward: r.Forward})
		}
	}
	err := w.Dataplane.MarkAddresses(marks)
	frames := 0
	for _, r := range moved {
		if !r.Announce || r.Routed {
			continue
		} else if r.Previous != 0 {
			w.takeovers.Add(1)
		}
		for _, address := range r.Addresses {
			if frames++; frames <= firstFrames {
				_ = w.Inject(address.Vni, announce.Frame(address.Ip, r.MAC, r.Kind)) // the managers repeat it
			}
		}
	}
	if frames > 0 {
		w.Log.Info("this host now announces more addresses", "addresses", frames)
	}
	w.Moved(moved)
	return err
}
