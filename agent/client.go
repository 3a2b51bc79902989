package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"neutrino/agent/plug"
)

// ReadStatus asks the agent whose socket is in runDir.
func ReadStatus(ctx context.Context, runDir string) (status Status, err error) {
	err = readAnswer(ctx, runDir, StatusPath, &status)
	return status, err
}

func readAnswer(ctx context.Context, runDir, path string, answer any) error {
	response, err := plug.AskAgent(ctx, runDir, path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s", bytes.TrimSpace(body))
	} else if err == nil {
		err = json.Unmarshal(body, answer)
	}
	if err != nil {
		return fmt.Errorf("read the agent's answer: %w", err)
	}
	return nil
}
