package ovs

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// openFlowVersion is the first with bundles.
const openFlowVersion = "OpenFlow14"

type ofctl struct{ config Config }

// replaceFlows makes a bridge's flows the given ones in one atomic step, leaving alone
// those that are the same.
func (o ofctl) replaceFlows(ctx context.Context, bridge string, flows flowList) error {
	_, err := o.run(ctx, strings.Join(flows, "\n"), "replace-flows", bridge, "-", "--bundle")
	return err
}

var flowCount = regexp.MustCompile(`flow_count=(\d+)`)

func (o ofctl) countFlows(ctx context.Context, bridge, filter string) (int, error) {
	output, err := o.run(ctx, "", "dump-aggregate", bridge, filter)
	if err != nil {
		return 0, err
	}
	match := flowCount.FindStringSubmatch(output)
	if match == nil {
		return 0, fmt.Errorf("ovs-ofctl dump-aggregate %s: no flow count in %q", bridge, output)
	}
	return strconv.Atoi(match[1])
}

func (o ofctl) run(ctx context.Context, input, verb, bridge string, arguments ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, o.config.Timeout)
	defer cancel()
	socket, err := filepath.Abs(filepath.Join(o.config.RunDir, bridge+".mgmt"))
	if err != nil {
		return "", err
	}
	arguments = append([]string{"--no-names", "--protocols=" + openFlowVersion, verb, "unix:" + socket}, arguments...)
	command := exec.CommandContext(ctx, "ovs-ofctl", arguments...) //nolint:gosec // No shell is involved.
	command.Stdin = strings.NewReader(input)
	output, err := command.CombinedOutput()
	switch {
	case err == nil:
		return string(output), nil
	case ctx.Err() != nil:
		return "", fmt.Errorf("ovs-ofctl %s %s: no answer from ovs-vswitchd: %w", verb, bridge, ctx.Err())
	default:
		return "", fmt.Errorf("ovs-ofctl %s %s: %w: %s", verb, bridge, err, bytes.TrimSpace(output))
	}
}
