package hostnet

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// WatchLinks calls changed, from another goroutine, whenever a device may have come,
// gone or changed, until the result is closed.
func WatchLinks(changed func()) (io.Closer, error) {
	return subscribe(unix.RTMGRP_LINK, func(syscall.NetlinkMessage) { changed() })
}

// subscribe hands routing events to handle. Lost events appear as one NLMSG_OVERRUN:
// the socket stays usable, where the netlink library would end the subscription.
func subscribe(groups uint32, handle func(syscall.NetlinkMessage)) (io.Closer, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("subscribe to network changes: %w", err)
	}
	socket := os.NewFile(uintptr(fd), "netlink")
	go func() {
		buffer := make([]byte, 64<<10)
		for {
			size, err := socket.Read(buffer)
			if errors.Is(err, os.ErrClosed) {
				return
			}
			messages, parseErr := syscall.ParseNetlinkMessage(buffer[:size])
			if err != nil || parseErr != nil {
				messages = []syscall.NetlinkMessage{{Header: syscall.NlMsghdr{Type: unix.NLMSG_OVERRUN}}}
			}
			for _, message := range messages {
				handle(message)
			}
		}
	}()
	return socket, nil
}
