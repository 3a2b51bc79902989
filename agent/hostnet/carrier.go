package hostnet

import "golang.org/x/sys/unix"

// HasCarrier reports whether a device exists, is up and has its carrier. Unlike a netlink
// request, it never waits for the lock under which devices are configured.
func (s *Sender) HasCarrier(ifindex int) bool {
	request, _ := unix.NewIfreq("") // fails only for a long name
	request.SetUint32(uint32(ifindex))
	return unix.IoctlIfreq(s.fd, unix.SIOCGIFNAME, request) == nil &&
		unix.IoctlIfreq(s.fd, unix.SIOCGIFFLAGS, request) == nil && request.Uint16()&unix.IFF_RUNNING != 0
}
