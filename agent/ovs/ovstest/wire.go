package ovstest

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"neutrino/agent/hostnet"
)

// Wire sends and receives raw frames on one device.
type Wire struct {
	t  testing.TB
	fd int
}

// Listen opens a Wire on a device of a namespace or, given nil, of the test's own.
func Listen(t testing.TB, namespace *hostnet.Namespace, device string) *Wire {
	t.Helper()
	wire := &Wire{t: t}
	open := func() error {
		link, err := hostnet.LinkByName(device)
		if err != nil {
			return err
		}
		if wire.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0); err != nil {
			return err
		}
		t.Cleanup(func() { _ = unix.Close(wire.fd) })
		everything := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
		return errors.Join(
			unix.SetsockoptInt(wire.fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1),
			unix.SetsockoptInt(wire.fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
			unix.Bind(wire.fd, &unix.SockaddrLinklayer{Ifindex: link.Ifindex, Protocol: everything}))
	}
	run := open
	if namespace != nil {
		run = func() error { return namespace.Do(open) }
	}
	if err := run(); err != nil {
		t.Fatal(err)
	}
	return wire
}

// Send transmits a frame.
func (w *Wire) Send(frame []byte) {
	w.t.Helper()
	if _, err := unix.Write(w.fd, frame); err != nil {
		w.t.Fatal(err)
	}
}

// Received returns the frames that have arrived since the last call, with their VLAN tags.
func (w *Wire) Received() [][]byte {
	w.t.Helper()
	var frames [][]byte
	buffer, control := make([]byte, 1<<16), make([]byte, 128)
	for {
		size, _, _, _, err := unix.Recvmsg(w.fd, buffer, control, 0)
		if errors.Is(err, unix.EAGAIN) {
			return frames
		}
		var extra unix.TpacketAuxdata
		if err == nil {
			_, err = binary.Decode(control[unix.CmsgLen(0):], binary.NativeEndian, &extra)
		}
		if err != nil {
			w.t.Fatal(err)
		}
		var tag []byte
		if extra.Status&unix.TP_STATUS_VLAN_VALID != 0 {
			tag = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, extra.Vlan_tpid), extra.Vlan_tci)
		}
		const addresses = 12
		frames = append(frames, slices.Concat(buffer[:addresses], tag, buffer[addresses:size]))
	}
}
