package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/features"
	"golang.org/x/sys/unix"

	"neutrino/agent/hostnet"
	"neutrino/loader"
)

func (e *exam) checkKernel(context.Context) {
	var system unix.Utsname
	_ = unix.Uname(&system) // cannot fail for a valid pointer
	if err := hostnet.CheckPreemption(); err != nil {
		e.fail("boot the distribution's ordinary kernel", "%v", err)
		return
	}
	e.checkRelease(unix.ByteSliceToString(system.Release[:]))
}

func (e *exam) checkRelease(release string) {
	const remedy = "boot Linux 6.1 or later with BPF, such as Debian 12's"
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil || major < 6 || major == 6 && minor < 1 {
		e.fail(remedy, "Linux %s is too old", release)
		return
	}
	for _, kind := range []ebpf.ProgramType{ebpf.SchedCLS, ebpf.XDP} {
		// Any other error is for want of privileges, which have their own check.
		if errors.Is(features.HaveProgramType(kind), ebpf.ErrNotSupported) {
			e.fail(remedy, "Linux %s cannot load %s programs", release, kind)
			return
		}
	}
	e.pass("Linux %s", release)
}

// capabilities are those of deploy/systemd/neutrino-agent.service, less the five that only proxies need.
var capabilities = []struct {
	bit       uint
	name, use string
}{
	{unix.CAP_DAC_OVERRIDE, "CAP_DAC_OVERRIDE", "to reach an Open vSwitch that runs as its own user"},
	{unix.CAP_NET_ADMIN, "CAP_NET_ADMIN", "to set up devices"},
	{unix.CAP_NET_RAW, "CAP_NET_RAW", "to send frames"},
	{unix.CAP_SYS_ADMIN, "CAP_SYS_ADMIN", "to load programs and enter namespaces"},
}

func (e *exam) checkPrivileges(context.Context) {
	const remedy = "run as root; in a container, add --privileged"
	var held [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]); err != nil {
		e.fail(remedy, "cannot read this process's capabilities: %v", err)
		return
	}
	var missing []string
	for _, capability := range capabilities {
		if held[0].Effective&(1<<capability.bit) == 0 {
			missing = append(missing, capability.name+" "+capability.use)
		}
	}
	if len(missing) > 0 {
		e.fail(remedy, "the agent needs %s", strings.Join(missing, ", "))
	} else if err := features.HaveProgramType(ebpf.SchedCLS); errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) {
		e.fail("run outside any user namespace, and let seccomp and the security module allow bpf(2)", "BPF is forbidden: %v", err)
	} else {
		e.pass("this process has what the agent needs")
	}
}

func (e *exam) checkBPFFS(context.Context) {
	if loader.CheckPinDir(e.PinDir) != nil {
		e.fail("run `mount -t bpf bpf /sys/fs/bpf`, or set pin_dir to a folder of such a mount", "%s is not on a BPF filesystem", e.PinDir)
	} else {
		e.pass("%s is on a BPF filesystem", e.PinDir)
	}
}

// mostSkew allows for the time of the call, and for a Date header's whole seconds.
const mostSkew = checkTimeout + 5*time.Second

func (e *exam) checkClock(context.Context) {
	const remedy = "run chrony or systemd-timesyncd here and on the server: certificates are checked against this clock"
	state, err := unix.Adjtimex(&unix.Timex{}) // with no mode set, this only reads
	switch {
	case e.skew != nil && e.skew.Abs() > mostSkew:
		e.fail(remedy, "this host's clock is %s from the server's", e.skew.Abs().Round(time.Second))
	case err == nil && state == unix.TIME_ERROR:
		e.warn(remedy, "nothing keeps the clock in time")
	case e.skew != nil:
		e.pass("within %s of the server's", mostSkew)
	case err != nil:
		e.skip("neither the server nor the kernel says how good the clock is")
	default:
		e.pass("synchronised")
	}
}
