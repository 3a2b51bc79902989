package loader

// The values of FragmentKey.Arrival, from bpf/packet.h.
const (
	ArrivalFromPort = iota
	ArrivalToPort
	ArrivalWire
)

// KnowsFirstFragment reports whether the programs would now carry or drop the datagram's later
// fragments, and not hand them to the agent. It agrees with match_fragments of bpf/parse.h.
func (t Tables) KnowsFirstFragment(key FragmentKey) bool {
	const seenSeconds, missedSeconds = 30, 2
	first := Read[bpfFragment](t, "fragments", key)
	if first.Missed {
		return Now()-first.Seen < missedSeconds
	}
	return first.Seen != 0 && Now()-first.Seen < seenSeconds
}

// MissFirstFragment has the programs drop the datagram's later fragments.
func (t Tables) MissFirstFragment(key FragmentKey) error {
	return TableOf[FragmentKey, bpfFragment](t, "fragments").Put(key, bpfFragment{Missed: true, Seen: Now()})
}
