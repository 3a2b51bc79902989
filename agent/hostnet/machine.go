package hostnet

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// MachineID names this network namespace until the machine reboots. Nothing of it is on a disk that could be cloned.
func MachineID() (string, error) {
	var namespace unix.Stat_t
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err == nil {
		err = unix.Stat("/proc/thread-self/ns/net", &namespace)
	}
	if err != nil {
		return "", fmt.Errorf("identify this machine (mount /proc): %w", err)
	}
	return fmt.Sprint(strings.TrimSpace(string(boot)), "-", namespace.Ino), nil
}
