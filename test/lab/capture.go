package lab

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"
)

// captureBuffer bounds a capture: the kernel holds this much until the test reads it.
const captureBuffer = 32 << 20

// Frame is a captured Ethernet frame, with its VLAN tag if it had one.
type Frame struct {
	gopacket.Packet
	// Outgoing is true for a frame that the device sent.
	Outgoing bool
}

// Capture records a device's frames in both directions, and injects frames of its own.
type Capture struct {
	t      T
	where  string
	socket int
	buffer []byte
	frames []Frame
}

// Capture starts recording one of the node's devices, until the test ends.
func (n *Node) Capture(t T, link string) *Capture {
	t.Helper()
	attrs, err := n.Link(link)
	Must(t, err)
	socket, err := Inside(n, func() (int, error) { return unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0) })
	Must(t, err)
	t.Cleanup(func() { unix.Close(socket) })
	everything := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	Must(t, errors.Join(
		unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, captureBuffer),
		unix.SetsockoptInt(socket, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1),
		unix.Bind(socket, &unix.SockaddrLinklayer{Protocol: everything, Ifindex: attrs.Index})))
	return &Capture{t: t, where: link + " of " + n.Name, socket: socket, buffer: make([]byte, 2*maxDatagram)}
}

// Wire captures at the fabric's end of one of the node's links. There a frame on its way
// to the node is Outgoing, and an injected frame reaches the node as if from the network.
func (n *Node) Wire(t T, link string) *Capture {
	t.Helper()
	return n.lab.Fabric().Capture(t, n.FabricPort(link))
}

// Inject sends a frame out of the device, exactly as given.
func (c *Capture) Inject(frame []byte) {
	c.t.Helper()
	if _, err := unix.Write(c.socket, frame); err != nil {
		c.t.Fatalf("inject on %s: %v", c.where, err)
	}
}

// Frames returns the frames so far that match. A nil match takes all.
func (c *Capture) Frames(match func(Frame) bool) []Frame {
	c.t.Helper()
	if err := c.drain(); err != nil {
		c.t.Fatalf("capture on %s: %v", c.where, err)
	}
	return slices.DeleteFunc(slices.Clone(c.frames), func(f Frame) bool { return match != nil && !match(f) })
}

// Await waits for a frame that matches, and returns the first.
func (c *Capture) Await(what string, match func(Frame) bool) (first Frame) {
	c.t.Helper()
	Eventually(c.t, what+" on "+c.where, func() error {
		matches := c.Frames(match)
		if len(matches) == 0 {
			return fmt.Errorf("none among %d frames", len(c.frames))
		}
		first = matches[0]
		return nil
	})
	return first
}

// Reset forgets the frames so far.
func (c *Capture) Reset() {
	c.t.Helper()
	c.Frames(nil)
	c.frames = nil
}

func (c *Capture) drain() error {
	data, control := c.buffer, make([]byte, 128)
	for {
		size, controlSize, _, from, err := unix.Recvmsg(c.socket, data, control, unix.MSG_DONTWAIT)
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		if errors.Is(err, unix.ENETDOWN) {
			continue // Reported once when a link is cut; the capture resumes when it is mended.
		} else if err != nil {
			return err
		}
		frame, err := restoreTag(slices.Clone(data[:size]), control[:controlSize])
		if err != nil {
			return err
		}
		c.frames = append(c.frames, Frame{
			Packet:   gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.NoCopy),
			Outgoing: from.(*unix.SockaddrLinklayer).Pkttype == unix.PACKET_OUTGOING,
		})
	}
	stats, err := unix.GetsockoptTpacketStats(c.socket, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	if err == nil && stats.Drops > 0 {
		err = fmt.Errorf("%d frames did not fit the buffer: read or Reset it more often", stats.Drops)
	}
	return err
}

// restoreTag puts back the VLAN tag that the kernel keeps beside a frame.
func restoreTag(frame, control []byte) ([]byte, error) {
	_, data, _, err := unix.ParseOneSocketControlMessage(control)
	if err != nil {
		return nil, err
	}
	var beside unix.TpacketAuxdata
	if _, err := binary.Decode(data, binary.NativeEndian, &beside); err != nil || beside.Status&unix.TP_STATUS_VLAN_VALID == 0 {
		return frame, err
	}
	const afterAddresses = 12
	tag := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, beside.Vlan_tpid), beside.Vlan_tci)
	return slices.Insert(frame, afterAddresses, tag...), nil
}

// Layer returns a frame's outermost layer of one type, such as *layers.UDP, or nil.
func Layer[L gopacket.Layer](f Frame) (found L) {
	for _, layer := range f.Layers() {
		if found, ok := layer.(L); ok {
			return found
		}
	}
	return found
}

// Serialize builds a frame from its layers, and fills in lengths and checksums.
func Serialize(t T, stack ...gopacket.SerializableLayer) []byte {
	t.Helper()
	var network gopacket.NetworkLayer
	for _, layer := range stack {
		switch layer := layer.(type) {
		case gopacket.NetworkLayer:
			network = layer
		case interface {
			SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
		}:
			Must(t, layer.SetNetworkLayerForChecksum(network))
		}
	}
	buffer := gopacket.NewSerializeBuffer()
	Must(t, gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, stack...))
	return buffer.Bytes()
}
