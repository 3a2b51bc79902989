package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// errLocal marks a failure of this host, which says nothing about the member.
var errLocal = errors.New("this host cannot run the check")

// sockets makes sockets in namespaces. Only the socket call itself needs a thread inside,
// and one at a time is plenty; all waiting is left to Go's poller.
type sockets struct{ oneThread sync.Mutex }

// with runs talk on a socket that is connected to the target and fails once ctx ends.
func (s *sockets) with(ctx context.Context, target Target, protocol int, talk func(net.Conn) error) error {
	var fd int
	s.oneThread.Lock()
	err := target.Namespace.Do(func() (err error) {
		fd, err = openSocket(target.Address.Addr(), protocol)
		return err
	})
	s.oneThread.Unlock()
	if err != nil {
		return fmt.Errorf("%w: %w", errLocal, err)
	}
	err = unix.Connect(fd, socketAddress(target.Address))
	conn := socketConn{os.NewFile(uintptr(fd), target.Address.String())}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })()
	if errors.Is(err, unix.EINPROGRESS) {
		err = conn.awaitConnection()
	}
	if err != nil {
		return fmt.Errorf("connect to %s: %w", target.Address, err)
	}
	return talk(conn)
}

func openSocket(to netip.Addr, protocol int) (int, error) {
	family, kind := unix.AF_INET6, unix.SOCK_DGRAM
	if to.Is4() {
		family = unix.AF_INET
	}
	if protocol == unix.IPPROTO_TCP {
		kind = unix.SOCK_STREAM
	}
	kind |= unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	fd, err := unix.Socket(family, kind, protocol)
	if errors.Is(err, unix.EACCES) {
		// A new namespace lets no group, not even root's, open ICMP sockets.
		if err = os.WriteFile("/proc/sys/net/ipv4/ping_group_range", fmt.Appendf(nil, "%[1]d %[1]d", os.Getegid()), 0); err == nil {
			fd, err = unix.Socket(family, kind, protocol)
		}
	}
	if err == nil && protocol == unix.IPPROTO_TCP {
		// Ending with a reset leaves no TIME_WAIT socket and no lingering flow. It is only a saving.
		_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	}
	return fd, err
}

func socketAddress(to netip.AddrPort) unix.Sockaddr {
	if to.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	return &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}
}

// socketConn is as much of a net.Conn as crypto/tls needs.
type socketConn struct{ *os.File }

func (socketConn) LocalAddr() net.Addr  { return &net.IPAddr{} }
func (socketConn) RemoteAddr() net.Addr { return &net.IPAddr{} }

func (c socketConn) awaitConnection() error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var outcome error
	err = raw.Write(func(fd uintptr) (done bool) {
		var code int
		if code, outcome = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR); code != 0 {
			outcome = unix.Errno(code)
		}
		if outcome != nil {
			return true
		}
		_, pending := unix.Getpeername(int(fd))
		return pending == nil
	})
	return errors.Join(err, outcome)
}
