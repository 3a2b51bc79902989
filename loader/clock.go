package loader

import "golang.org/x/sys/unix"

// Now is the programs' clock: seconds since boot.
func Now() uint32 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC_COARSE, &now) // cannot fail for a valid clock
	return uint32(now.Sec)
}

// NowMilliseconds is the same clock. It wraps after 49 days.
func NowMilliseconds() uint32 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // cannot fail for a valid clock
	return uint32(now.Nano() / 1e6)
}
