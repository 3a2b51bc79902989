package ovs

import (
	"cmp"
	"math"
	"strconv"

	"neutrino/loader"
)

// Limits are those of a device's record, which libvirt's <bandwidth> sets. The programs enforce them:
// they come before Open vSwitch's policer, and can deliver past its queues. A burst is zero if none is given.
type Limits struct{ Sent, Received loader.Limits }

func limitsOf(m member) Limits {
	return Limits{
		Sent:     loader.Limits{Bits: rateOf(m.iface.KilobitRate, m.iface.KilobitBurst), Packets: rateOf(m.iface.KilopacketRate, m.iface.KilopacketBurst)},
		Received: loader.Limits{Bits: m.shaping.rate()},
	}
}

func rateOf(thousandsPerSecond, burstThousands int) loader.Rate {
	if thousandsPerSecond <= 0 {
		return loader.Rate{}
	}
	return loader.Rate{ThousandsPerSecond: uint32(min(thousandsPerSecond, math.MaxUint32)), BurstThousands: uint32(min(max(burstThousands, 0), math.MaxUint32))}
}

// shaping is a port's QoS record and its default queue. Either may be nil.
type shaping struct {
	qos   *qosRow
	queue *queueRow
}

func shapingOf(port *portRow, records map[string]*qosRow, queues map[string]*queueRow) (found shaping) {
	if port.QoS != nil {
		found.qos = records[*port.QoS]
	}
	if found.qos != nil {
		found.queue = queues[found.qos.Queues[0]]
	}
	return found
}

func (s shaping) rate() loader.Rate {
	if s.qos == nil {
		return loader.Rate{}
	}
	kilobits := func(config map[string]string, key string) int {
		bits, _ := strconv.Atoi(config[key]) // Open vSwitch too takes anything else for none.
		return (bits + 999) / 1000
	}
	queue := cmp.Or(s.queue, &queueRow{})
	rates := []int{kilobits(s.qos.OtherConfig, "max-rate"), kilobits(queue.OtherConfig, "max-rate")}
	// libvirt writes the average of <inbound> as the least rate, which limits nothing in Open vSwitch.
	if queue.ExternalIDs[keyGuest] != "" {
		rates = append(rates, kilobits(queue.OtherConfig, "min-rate"))
	}
	lowest := 0
	for _, rate := range rates {
		if rate > 0 && (lowest == 0 || rate < lowest) {
			lowest = rate
		}
	}
	return rateOf(lowest, kilobits(queue.OtherConfig, "burst"))
}
