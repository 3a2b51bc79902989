package trace

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"

	"neutrino/agent/tables"
	"neutrino/loader"
)

// resumeToken is a frame on its way between two hosts, exactly as the sender's programs wrote it.
type resumeToken struct {
	tokenHeader
	frame []byte
}

type tokenHeader struct {
	Version uint8
	// Host is the receiver's number, and VNI the physical network's, or zero for a tunnel.
	Host   uint16
	VNI    uint32
	Length uint16
}

const tokenVersion = 1

// resumeRequest leaves out the payload, which is zeros. A checksum catches a token that was cut in copying.
func resumeRequest(host uint16, vni uint32, frame []byte) Request {
	data, _ := binary.Append(nil, binary.BigEndian, tokenHeader{tokenVersion, host, vni, uint16(len(frame))}) // its size is fixed
	data = append(data, bytes.TrimRight(frame, "\x00")...)
	return Request{Resume: base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))}
}

func parseToken(token string) (h resumeToken, err error) {
	damaged := errors.New("--resume: this is not all of what a trace printed: copy the whole command again")
	data, err := base64.RawURLEncoding.DecodeString(token)
	end := len(data) - crc32.Size
	if err != nil || end < 0 || binary.BigEndian.Uint32(data[end:]) != crc32.ChecksumIEEE(data[:end]) {
		return h, damaged
	}
	size, err := binary.Decode(data[:end], binary.BigEndian, &h.tokenHeader)
	if err == nil && h.Version != tokenVersion {
		return h, errors.New("--resume: another version of neutrino printed this: upgrade the older of the two hosts")
	} else if err != nil || int(h.Length) < max(end-size, ethernetHeader) || h.Length > loader.MaxDryRunFrame {
		return h, damaged
	}
	h.frame = make([]byte, h.Length)
	copy(h.frame, data[size:end])
	return h, nil
}

func (w *walk) resume(token string) (*loader.Arrival, error) {
	h, err := parseToken(token)
	if err != nil {
		return nil, err
	}
	if receiver := w.hostNumbered(h.Host); receiver != w.Self {
		return nil, fmt.Errorf("--resume: the packet goes to %s, and this is %s: run the command there", receiver, w.Self)
	}
	frame := w.ReadFrame(h.frame)
	w.result.Protocol, w.result.Sent, w.result.Final = frame.Protocol, frame.Ends, frame.Ends
	if h.VNI == 0 && w.checkPath(frame.TunnelFrom, h.frame) {
		return nil, nil
	}
	w.assume("the network between the hosts carries the packet")
	if h.VNI != 0 {
		network := w.Network(h.VNI)
		if network == nil {
			return nil, fmt.Errorf("--resume: %s does not know the physical network that the packet is on, so it leaves the packet alone", w.Self)
		} else if w.IsRouted(network) {
			return w.arriveByRoute(network, h.frame)
		}
		return w.arriveOnSegment(network, h.frame), nil
	}
	segments, err := tables.Segments.In(w.Pins.Tables).All()
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(segments, func(_ loader.SegmentKey, segment loader.Segment) bool { return !segment.Underlay })
	if len(segments) == 0 {
		return nil, errors.New("no uplink of this host takes tunnels: see `neutrino status`")
	}
	uplink := w.firstUp(segments)
	w.asked = isQuestion(frame)
	return &loader.Arrival{At: loader.FromUplink, Ifindex: uplink.Ifindex, VLAN: uint16(uplink.Vlan), Frame: h.frame}, nil
}
