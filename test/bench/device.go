package main

import (
	"fmt"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/control/model"
	"neutrino/test/lab"
)

// device is one of a node's links.
type device struct {
	node *lab.Node
	name string
}

func externalOf(host *lab.Node) device { return device{host, host.ExternalLink()} }
func underlayOf(host *lab.Node) device { return device{host, host.UnderlayLink()} }

// farEnd is the veth's peer, in the fabric.
func (d device) farEnd(l *lab.Lab) device { return device{l.Fabric(), d.node.FabricPort(d.name)} }

// peerIn is the other end of a workload's veth.
func (d device) peerIn(t lab.T, host *lab.Node) device {
	attrs, err := d.node.Link(d.name)
	lab.Must(t, err)
	peer, err := lab.Inside(host, func() (netlink.Link, error) { return netlink.LinkByIndex(attrs.ParentIndex) })
	lab.Must(t, err)
	return device{host, peer.Attrs().Name}
}

func (d device) index(t lab.T) uint32 {
	attrs, err := d.node.Link(d.name)
	lab.Must(t, err)
	return uint32(attrs.Index)
}

func (d device) mac(t lab.T) model.MAC { return linkMAC(t, d.node, d.name) }

func linkMAC(t lab.T, node *lab.Node, link string) model.MAC {
	attrs, err := node.Link(link)
	lab.Must(t, err)
	return model.MAC(attrs.HardwareAddr)
}

// attach replaces the device's program at XDP or at TC ingress, as the program's type calls for.
func (d device) attach(t lab.T, program *ebpf.Program) {
	index := int(d.index(t))
	lab.Must(t, d.node.Do(func() error {
		if program.Type() == ebpf.XDP {
			link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
			return netlink.LinkSetXdpFdWithFlags(link, program.FD(), unix.XDP_FLAGS_DRV_MODE)
		}
		clsact := netlink.QdiscAttrs{LinkIndex: index, Parent: netlink.HANDLE_CLSACT, Handle: netlink.MakeHandle(0xffff, 0)}
		if err := netlink.QdiscReplace(&netlink.Clsact{QdiscAttrs: clsact}); err != nil {
			return err
		}
		return netlink.FilterReplace(&netlink.BpfFilter{
			FilterAttrs:  netlink.FilterAttrs{LinkIndex: index, Parent: netlink.HANDLE_MIN_INGRESS, Handle: 1, Priority: 1, Protocol: unix.ETH_P_ALL},
			Fd:           program.FD(),
			DirectAction: true,
		})
	}))
}

// receiveAsNIC turns GRO on. A veth takes frames from XDP only with that, or XDP of its own.
func (d device) receiveAsNIC(t lab.T) {
	lab.Must(t, d.node.SetFeatures(d.name, map[string]bool{"rx-gro": true}))
}

// setQueues gives a veth receive queues. XDP's frames go to the one of the sending CPU's number.
func (d device) setQueues(t lab.T, count uint32) {
	lab.Must(t, d.node.Do(func() error {
		tool, err := ethtool.NewEthtool()
		if err != nil {
			return err
		}
		defer tool.Close()
		channels, err := tool.GetChannels(d.name)
		if err == nil {
			channels.RxCount = count
			_, err = tool.SetChannels(d.name, channels)
		}
		if err != nil {
			return fmt.Errorf("give %s %d receive queues: %w", d.name, count, err)
		}
		return nil
	}))
}

// ip runs that program in a node.
func ip(t lab.T, node *lab.Node, format string, args ...any) {
	node.Run(t, strings.Fields("ip "+fmt.Sprintf(format, args...))...)
}
