package install

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Many of systemd's settings give a service its own mounts, or remove its folders when it stops. Either
// would end the probes' namespaces with the agent, so a setting must be known not to before it is used.
func TestAgentUnitSharesTheHostsMounts(t *testing.T) {
	t.Parallel()
	harmless := []string{
		"Description", "Documentation", "Wants", "After", "StartLimitIntervalSec", "WantedBy",
		"Type", "ExecStart", "Restart", "RestartSec", "WatchdogSec", "TimeoutStartSec", "KillMode", "OOMPolicy",
		"CapabilityBoundingSet", "NoNewPrivileges", "LockPersonality", "RestrictRealtime", "RestrictSUIDSGID", "SystemCallArchitectures",
	}
	unit, err := os.ReadFile("../../deploy/systemd/neutrino-agent.service")
	settings := regexp.MustCompile(`(?m)^(\w+)=`).FindAllSubmatch(unit, -1)
	if len(settings) == 0 {
		t.Fatalf("the unit has no settings: %v", err)
	}
	if !strings.Contains(string(unit), "\nKillMode=process\n") {
		t.Error("a stop would end the proxies too")
	}
	for _, setting := range settings {
		if !slices.Contains(harmless, string(setting[1])) {
			t.Errorf("%s is not known to let traffic outlast the agent: see systemd.exec(5)", setting[1])
		}
	}
}
