package loader

import (
	"encoding/binary"
	"errors"

	"github.com/cilium/ebpf"
)

// Layout 1 kept flows in two hash maps, flows and recent_flows, under these keys and values.
type (
	firstFlowKey struct {
		Owner          uint32
		View, Protocol uint8
		_              uint16
		Tuple          Tuple
	}
	firstFlow struct {
		Other                                             Tuple
		LastSeen, Generation, VNI, Router, Object, Member uint32
		OpenerAck, AnswererAck                            uint32
		_                                                 uint16
		State                                             uint8
		Translation                                       Translation
		Inbound, Answered, SourceChecked, Kept            bool
		OpenerFinished, AnswererFinished                  bool
	}
	firstAddress struct {
		_      [36]byte
		Inside AddressKey
	}
)

// The values of its views and states.
const (
	firstViewWire, firstViewChoice          = 1, 2
	firstOpening, firstClosing, firstClosed = 0, 2, 3
)

func (g generation) hasFirstLayout() bool { return g.maps["flows"].Type() == ebpf.Hash }

func (g generation) eachFirstLayoutFlow(visit func(*Flow)) error {
	networks, err := g.frontendNetworks()
	seen := map[firstFlowKey]bool{}
	// An entry in the first hides its older copy in the second.
	for _, name := range []string{"flows", "recent_flows"} {
		if err != nil {
			return err
		}
		err = eachEntry(g.maps[name], func(rawKey, rawValue []byte) error {
			var key firstFlowKey
			var old firstFlow
			if _, err := binary.Decode(rawKey, binary.NativeEndian, &key); err != nil || key.View == firstViewWire || seen[key] {
				return err
			}
			_, err := binary.Decode(rawValue, binary.NativeEndian, &old)
			flow := old.convert(key)
			if seen[key] = true; key.View == firstViewChoice {
				// No member's host may report it yet, so it has the host's timeouts instead of a lease.
				flow.Translation, flow.Wire, flow.TimeoutBits = TranslationChoice, key.Tuple, 1
				flow.Vni, flow.Opener = networks[frontend{key.Owner, key.Tuple.Local}], OpenerNetwork
			}
			visit(&flow)
			return err
		})
	}
	return err
}

func (old firstFlow) convert(key firstFlowKey) Flow {
	flow := Flow{
		Owner: key.Owner, Protocol: key.Protocol, Tuple: key.Tuple, Wire: old.Other, Translation: old.Translation,
		LastSeen: old.LastSeen, Generation: old.Generation, Depends: dependsOnAll, SourceChecked: old.SourceChecked,
		Vni: old.VNI, Router: old.Router, Object: old.Object, Member: old.Member, OpenerAck: old.OpenerAck, AnswererAck: old.AnswererAck,
	}
	if old.Inbound {
		flow.Opener = OpenerNetwork
	}
	switch flow.Status.Kept = old.Kept; {
	case old.State == firstClosed:
		flow.Status.State = FlowClosed
	case old.State == firstClosing && old.OpenerFinished:
		flow.Status.State = FlowOpenerClosed
	case old.State == firstClosing:
		flow.Status.State = FlowAnswererClosed
	case old.State != firstOpening:
		flow.Status.State = FlowEstablished
	case old.Answered:
		flow.Status.State = FlowAnswered
	default:
		flow.Status.State = FlowOpening
	}
	return flow
}

type frontend struct {
	listener uint32
	address  IP
}

// frontendNetworks finds the VNI of each address at which a listener is called, which layout 1's choices lack.
func (g generation) frontendNetworks() (map[frontend]uint32, error) {
	listeners, networks := map[AddressKey][]uint32{}, map[frontend]uint32{}
	err := eachEntry(g.maps["services"], func(rawKey, value []byte) error {
		var key ServiceKey
		_, err := binary.Decode(rawKey, binary.NativeEndian, &key)
		vip := AddressKey{Vni: key.Vni, Ip: key.Address}
		listeners[vip] = append(listeners[vip], binary.NativeEndian.Uint32(value))
		return err
	})
	if err != nil {
		return nil, err
	}
	return networks, eachEntry(g.maps["addresses"], func(rawKey, rawValue []byte) error {
		var key AddressKey
		var address firstAddress
		_, keyErr := binary.Decode(rawKey, binary.NativeEndian, &key)
		_, err := binary.Decode(rawValue, binary.NativeEndian, &address)
		for _, listener := range listeners[address.Inside] {
			networks[frontend{listener, key.Ip}] = key.Vni
		}
		return errors.Join(keyErr, err)
	})
}
