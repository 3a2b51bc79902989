package hostnet

import (
	"encoding/binary"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Sender transmits whole Ethernet frames. It is safe for concurrent use.
type Sender struct{ fd int }

// NewSender opens a raw socket that receives nothing. The caller must Close it.
func NewSender() (*Sender, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("open a packet socket, which needs CAP_NET_RAW: %w", err)
	}
	return &Sender{fd}, nil
}

// Send transmits a frame on a device without blocking. The device's TC egress hook
// sees it with the given skb mark.
func (s *Sender) Send(ifindex int, frame []byte, mark uint32) error {
	if len(frame) < ethernetHeaderSize {
		return fmt.Errorf("send on ifindex %d: %d bytes are not an Ethernet frame", ifindex, len(frame))
	}
	// The address wants the EtherType in network order, as the frame has it.
	to := &unix.SockaddrLinklayer{Ifindex: ifindex, Protocol: binary.NativeEndian.Uint16(frame[12:])}
	if err := unix.Sendmsg(s.fd, frame, markControl(mark), to, 0); err != nil {
		return fmt.Errorf("send on ifindex %d: %w", ifindex, err)
	}
	return nil
}

// Close releases the socket.
func (s *Sender) Close() error { return unix.Close(s.fd) }

func markControl(mark uint32) []byte {
	const markSize = 4
	control := make([]byte, unix.CmsgSpace(markSize))
	header := (*unix.Cmsghdr)(unsafe.Pointer(&control[0])) //nolint:gosec // The layout differs by architecture.
	header.Level, header.Type = unix.SOL_SOCKET, unix.SO_MARK
	header.SetLen(unix.CmsgLen(markSize))
	binary.NativeEndian.PutUint32(control[unix.CmsgLen(0):], mark)
	return control
}

// HasCarrier reports whether a device exists, is up and has its carrier. Unlike a netlink
// request, it never waits for the lock under which devices are configured.
func (s *Sender) HasCarrier(ifindex int) bool {
	request, _ := unix.NewIfreq("") // fails only for a long name
	request.SetUint32(uint32(ifindex))
	return unix.IoctlIfreq(s.fd, unix.SIOCGIFNAME, request) == nil &&
		unix.IoctlIfreq(s.fd, unix.SIOCGIFFLAGS, request) == nil && request.Uint16()&unix.IFF_RUNNING != 0
}
