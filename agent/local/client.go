// Package local is the agent's unix socket: its paths, what they answer, and the commands' client.
package local

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
)

// Where the agent answers.
const (
	DefaultRunDir = "/run/neutrino"
	// SocketName is in the agent's run directory.
	SocketName = "agent.sock"
	// StatusPath answers with a Status.
	StatusPath = "/v1/status"
	// ObjectsPath answers with the server's objects that the host holds.
	ObjectsPath = "/v1/objects"
	// CheckPath, with the parameters size and to, tries tunnels and answers with a Path for each.
	CheckPath = "/v1/check"
	// PortsPath, followed by a port's id, answers with a PortReply.
	PortsPath = "/v1/ports/"
)

// ErrBusy is wrapped by the error of a question that the agent may answer later.
var ErrBusy = errors.New("the agent cannot tell yet")

// Get asks the agent whose socket is in runDir.
func Get[Answer any](ctx context.Context, runDir, path string) (answer Answer, err error) {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(runDir, SocketName))
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://agent"+path, nil)
	if err != nil {
		return answer, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return answer, fmt.Errorf("cannot reach the agent (start `neutrino agent`, run as root, or pass --run-dir): %w", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
	case response.StatusCode == http.StatusServiceUnavailable:
		return answer, fmt.Errorf("%w: %s", ErrBusy, bytes.TrimSpace(body))
	case response.StatusCode == http.StatusNotFound && bytes.HasPrefix(body, []byte(ErrNoSuchPort.Error())):
		return answer, fmt.Errorf("the agent answered %s: %w%s", response.Status, ErrNoSuchPort, bytes.TrimSpace(body)[len(ErrNoSuchPort.Error()):])
	case response.StatusCode != http.StatusOK:
		return answer, fmt.Errorf("the agent answered %s: %s", response.Status, bytes.TrimSpace(body))
	default:
		err = json.Unmarshal(body, &answer)
	}
	if err != nil {
		return answer, fmt.Errorf("read the agent's answer: %w", err)
	}
	return answer, nil
}
