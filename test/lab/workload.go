package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
)

// attachment is what Unplug must know of a workload.
type attachment struct{ PortID, Host string }

// Plug makes a node with the port's MAC, addresses, routes and MTU on eth0, plugged into
// a host. It returns when the port is ACTIVE.
func (l *Lab) Plug(ctx context.Context, portID, hostName, name string) (*Node, error) {
	host, err := l.host(hostName)
	if err != nil {
		return nil, err
	}
	record, err := json.Marshal(attachment{PortID: portID, Host: hostName})
	if err != nil {
		return nil, err
	}
	workload, err := l.AddNode(name)
	if err != nil {
		return nil, err
	}
	if err = os.WriteFile(workload.Path("port.json"), record, 0o600); err == nil {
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

// Unplug detaches a workload from its port, ends its processes and removes it.
func (l *Lab) Unplug(ctx context.Context, name string) error {
	if err := checkName("workload", name); err != nil {
		return err
	}
	workload := l.Node(name)
	record, err := os.ReadFile(workload.Path("port.json"))
	if err != nil {
		return fmt.Errorf("lab %q has no workload %q: give the name that followed --as", l.Name, name)
	}
	var plugged attachment
	if err := json.Unmarshal(record, &plugged); err != nil {
		return err
	}
	if _, err := l.Node(plugged.Host).Command(ctx, l.Options.Binary, "unplug", "--", plugged.PortID).Output(); err != nil {
		return err
	}
	return workload.remove()
}
