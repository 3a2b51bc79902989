package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"neutrino/agent/hostnet"
	"neutrino/agent/local"
	"neutrino/control/model"
)

// MovingDrops are those of the packets that are on their way as a port changes hosts.
var MovingDrops = []string{"port_arriving", "not_on_this_host", "port_closed", "unknown_port", "unknown_vni", "unknown_vlan"}

// incoming is a workload's interface on its next host, until it takes the name of the first.
const incoming = "incoming"

// Migration is a workload that has a device on two hosts.
type Migration struct {
	workload *Node
	from, to attachment
}

// Move moves a workload as a live migration would. Its sockets stay, and its new device appears before the old one goes.
func (l *Lab) Move(ctx context.Context, name, hostName string) error {
	migration, err := l.PrepareMove(ctx, name, hostName)
	if err != nil {
		return err
	}
	if err := migration.Resume(ctx); err != nil {
		return err
	}
	return migration.Finish(ctx)
}

// PrepareMove is the first part of Move, during which the workload goes on as before.
func (l *Lab) PrepareMove(ctx context.Context, name, hostName string) (*Migration, error) {
	host, err := l.host(hostName)
	if err != nil {
		return nil, err
	}
	workload, from, err := l.workload(name)
	if err != nil {
		return nil, err
	} else if from.Host == hostName {
		return nil, fmt.Errorf("workload %q is on %s already: name another host", name, hostName)
	}
	_, err = host.Command(ctx, l.Options.Binary, "plug", "--incoming", "--netns", workload.Namespace(), "--ifname", incoming, "--", from.PortID).Output()
	if err != nil {
		return nil, err
	}
	return &Migration{workload, from, attachment{from.PortID, hostName}}, nil
}

// Cancel removes the new device, in place of Resume.
func (m *Migration) Cancel(ctx context.Context) error { return m.workload.lab.unplug(ctx, m.to) }

// Switch silences the old device, and has the new one announce the workload as QEMU does.
func (m *Migration) Switch() error {
	return m.workload.Do(func() error {
		old, oldErr := findLink("eth0")
		next, nextErr := findLink(incoming)
		sender, err := hostnet.NewSender()
		if err = errors.Join(oldErr, nextErr, err); err != nil {
			return err
		}
		defer sender.Close()
		if err := netlink.LinkSetDown(old); err != nil {
			return err
		}
		mac, everyone := model.MAC(next.Attrs().HardwareAddr), model.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
		const reverseRequest = 3
		rarp := append([]byte{0, 1, 8, 0, 6, 4, 0, reverseRequest}, append(append(mac[:], 0, 0, 0, 0), append(mac[:], 0, 0, 0, 0)...)...)
		// The program takes the frame, which its sender sees as a full queue.
		if err := sender.Send(next.Attrs().Index, hostnet.EthernetFrame(mac, everyone, 0, unix.ETH_P_RARP, rarp), 0); !errors.Is(err, unix.ENOBUFS) {
			return err
		}
		return nil
	})
}

// Resume is Switch, and returns once the new host has the port.
func (m *Migration) Resume(ctx context.Context) error {
	if err := m.Switch(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, Patience())
	defer cancel()
	for {
		var reply local.PortReply
		body, err := m.workload.lab.Node(m.to.Host).Agent(ctx, "GET", local.PortsPath+m.to.PortID)
		if err = errors.Join(err, json.Unmarshal(body, &reply)); err != nil {
			return fmt.Errorf("%s has not taken port %s over: %w", m.to.Host, m.to.PortID, err)
		} else if reply.Port.Host == m.to.Host {
			return nil
		}
		time.Sleep(Scaled(50 * time.Millisecond))
	}
}

// Finish removes the old device, and gives the new one its name.
func (m *Migration) Finish(ctx context.Context) error {
	if err := errors.Join(m.workload.attach(m.to), m.workload.lab.unplug(ctx, m.from)); err != nil {
		return err
	}
	return m.workload.Do(func() error {
		link, err := findLink(incoming)
		if err != nil {
			return err
		}
		if err := netlink.LinkSetName(link, "eth0"); err != nil {
			return fmt.Errorf("name the new interface eth0, which needs Linux 6.2: %w", err)
		}
		return nil
	})
}
