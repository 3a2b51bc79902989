package vm

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"neutrino/test/lab"
)

// busybox must be the static one, since the initramfs holds no libraries.
const busybox = "/bin/busybox"

const mountsAndModules = `#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do insmod "$module"; done
`

const initScript = mountsAndModules + `ip link set lo up
sh -e /main
echo "` + exitMarker + `$?"
poweroff -f
`

const exitMarker = "main exited with status "

// kernelArguments spare the kernel what is dear under emulation.
var kernelArguments = []string{
	"console=ttyS0", "quiet", "panic=-1",
	// Every switch between processes empties QEMU's caches. Timers that fire together, on the tick,
	// more than halve the switches.
	"highres=off", "preempt=none", "nowatchdog",
	// QEMU finds code that it has translated sooner if its address stays the same.
	"nokaslr", "norandmaps",
	// A stalled emulator must not make the kernel change to a clock that is a device.
	"tsc=reliable",
	// Nor must it make the kernel panic because a timer seems not to tick.
	"no_timer_check",
	"mitigations=off", "init_on_alloc=0", "audit=0", "cryptomgr.notests",
}

// initramfs builds one in dir that loads the modules, runs the file "main" with `sh -e` and powers off, unless the files have another "init".
func initramfs(t lab.T, dir string, modules []string, files map[string]string) string {
	t.Helper()
	k := stockKernel(t)
	root := filepath.Join(dir, "initramfs")
	for _, folder := range []string{"bin", "dev", "etc", "modules", "proc", "sys", "tmp"} {
		lab.Must(t, os.MkdirAll(filepath.Join(root, folder), 0o755))
	}
	put := func(name string, content []byte) {
		mode := os.FileMode(0o755)
		if strings.Contains(name, "/etc/") {
			mode = 0o644
		}
		lab.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		lab.Must(t, os.WriteFile(filepath.Join(root, name), content, mode))
	}
	copyIn := func(name, from string) {
		content, err := os.ReadFile(from)
		lab.Must(t, err)
		put(name, content)
	}
	copyIn("bin/busybox", busybox)
	put("init", []byte(initScript))
	for name, content := range files {
		put(name, []byte(content))
	}
	moduleFiles, err := k.moduleFiles(modules)
	lab.Must(t, err)
	for i, file := range moduleFiles {
		copyIn(fmt.Sprintf("modules/%03d-%s", i, filepath.Base(file)), file)
	}
	_, err = output(root, "sh", "-c", "find . | cpio --quiet --create --format newc >../initramfs.cpio")
	lab.Must(t, err)
	return root + ".cpio"
}

// emulator is the start of a QEMU command. Without rdrand, the first program to want random bytes waits for them.
func emulator() []string {
	return []string{"qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem,+rdrand", "-nodefaults", "-no-user-config", "-display", "none"}
}

// bootArguments returns the start of a QEMU command that boots such an initramfs, with the console on standard output.
func bootArguments(t lab.T, dir string, modules []string, files map[string]string) []string {
	t.Helper()
	return append(emulator(), "-no-reboot", "-serial", "stdio",
		"-kernel", stockKernel(t).image(), "-initrd", initramfs(t, dir, modules, files), "-append", strings.Join(kernelArguments, " "))
}

// finished returns what main printed, and an error unless it ran to its end and succeeded.
func finished(console string) (string, error) {
	printed, rest, found := strings.Cut(strings.ReplaceAll(console, "\r", ""), exitMarker)
	status, _, _ := strings.Cut(rest, "\n")
	switch {
	case !found:
		return printed, fmt.Errorf("the machine stopped before its script ended; its console says:\n%s", printed)
	case status != "0":
		return printed, fmt.Errorf("the machine's script exited with status %s; its console says:\n%s", status, printed)
	}
	return printed, nil
}

// quote makes text one word for the shell.
func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
