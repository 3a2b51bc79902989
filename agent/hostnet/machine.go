package hostnet

import (
	"errors"
	"fmt"
	"os"
	"slices"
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

// CheckPreemption refuses a real-time kernel. The programs keep each packet's state for its CPU, and there one can interrupt another.
func CheckPreemption() error {
	var system unix.Utsname
	_ = unix.Uname(&system) // cannot fail for a valid pointer
	return checkPreemption(unix.ByteSliceToString(system.Version[:]))
}

func checkPreemption(version string) error {
	if slices.Contains(strings.Fields(version), "PREEMPT_RT") {
		return errors.New("this kernel is built with PREEMPT_RT, under which one packet could get another's verdict: boot one without")
	}
	return nil
}
