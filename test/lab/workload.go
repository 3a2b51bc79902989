package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
)

// attachment is what Unplug and Move must know of a workload.
type attachment struct{ PortID, Host string }

// Plug makes a node with the port's MAC, addresses, routes and MTU on eth0, plugged into
// a host. It returns when the port is ACTIVE.
func (l *Lab) Plug(ctx context.Context, portID, hostName, name string) (*Node, error) {
	host, err := l.host(hostName)
	if err != nil {
		return nil, err
	}
	workload, err := l.AddNode(name)
	if err != nil {
		return nil, err
	}
	if err = workload.attach(attachment{PortID: portID, Host: hostName}); err == nil {
		_, err = host.Command(ctx, l.Options.Binary, "plug", "--netns", workload.Namespace(), "--", portID).Output()
	}
	if err != nil {
		return nil, errors.Join(err, workload.remove())
	}
	// The workload speaks before its port is ACTIVE, while the host is still writing the port
	// and its network, and other hosts may flood to this one before it has heard of either.
	host.excuseDrops(PluggingDrops...)
	return workload, nil
}

func (n *Node) attach(plugged attachment) error {
	record, err := json.Marshal(plugged)
	return errors.Join(err, os.WriteFile(n.Path("port.json"), record, 0o600))
}

func (l *Lab) workload(name string) (workload *Node, plugged attachment, err error) {
	if err := checkName("workload", name); err != nil {
		return nil, plugged, err
	}
	workload = l.Node(name)
	record, err := os.ReadFile(workload.Path("port.json"))
	if err != nil {
		return nil, plugged, fmt.Errorf("lab %q has no workload %q: give the name that followed --as", l.Name, name)
	}
	return workload, plugged, json.Unmarshal(record, &plugged)
}

func (l *Lab) unplug(ctx context.Context, plugged attachment) error {
	_, err := l.Node(plugged.Host).Command(ctx, l.Options.Binary, "unplug", "--", plugged.PortID).Output()
	return err
}

// Unplug detaches a workload from its port, ends its processes and removes it.
func (l *Lab) Unplug(ctx context.Context, name string) error {
	workload, plugged, err := l.workload(name)
	if err != nil {
		return err
	}
	if err := l.unplug(ctx, plugged); err != nil {
		return err
	}
	return workload.remove()
}
