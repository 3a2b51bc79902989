// Package vm boots Debian's Linux 6.1 under QEMU's software emulation: as a machine that
// runs tests on the oldest kernel supported, as a whole host, and as a small guest on a lab host's tap.
package vm

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"neutrino/test/lab"
)

var kernelPackage = regexp.MustCompile(`linux-image-6\.1\.0-\d+-amd64`)

// kernel is Debian's kernel package, unpacked but not installed.
type kernel struct{ root, version string }

func (k kernel) image() string { return filepath.Join(k.root, "boot", "vmlinuz-"+k.version) }

// cached returns a folder of bin/. If it is not there, build first makes it somewhere in a folder to work in, and returns its path.
func cached(t lab.T, name string, build func(work string) string) string {
	t.Helper()
	source, err := lab.SourceRoot()
	lab.Must(t, err)
	bin := filepath.Join(source, "bin")
	lab.Must(t, os.MkdirAll(bin, 0o755))
	lock, err := os.Open(bin)
	lab.Must(t, err)
	defer lock.Close()
	lab.Must(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))

	folder := filepath.Join(bin, name)
	if _, err := os.Stat(folder); err != nil {
		work := folder + ".partial"
		lab.Must(t, os.RemoveAll(work))
		lab.Must(t, os.Mkdir(work, 0o755))
		defer os.RemoveAll(work)
		lab.Must(t, os.Rename(build(work), folder))
	}
	return folder
}

func stockKernel(t lab.T) kernel {
	t.Helper()
	return unpackedKernel(t, cached(t, "kernel", func(work string) string { return fetchKernel(t, work) }))
}

func unpackedKernel(t lab.T, root string) kernel {
	t.Helper()
	versions, err := os.ReadDir(filepath.Join(root, "lib", "modules"))
	if err != nil || len(versions) != 1 {
		t.Fatalf("%s does not hold one kernel: remove it, and it is fetched again", root)
	}
	return kernel{root: root, version: versions[0].Name()}
}

func fetchKernel(t lab.T, work string) string {
	t.Helper()
	t.Logf("downloading Debian's 6.1 kernel into bin/; it is not installed")
	if download(work) != nil {
		// The package lists may be missing, or name a version that has been withdrawn.
		_, err := output(work, "apt-get", "update", "-qq")
		lab.Must(t, err)
		lab.Must(t, download(work))
	}
	packages, err := filepath.Glob(filepath.Join(work, "*.deb"))
	lab.Must(t, err)
	unpacked := filepath.Join(work, "root")
	_, err = output(work, "dpkg-deb", "--extract", packages[0], unpacked)
	lab.Must(t, err)
	_, err = output(work, "/sbin/depmod", "--basedir", unpacked, unpackedKernel(t, unpacked).version)
	lab.Must(t, err)
	return unpacked
}

func download(dir string) error {
	depends, err := output(dir, "apt-cache", "depends", "linux-image-amd64")
	if err != nil {
		return err
	}
	name := kernelPackage.FindString(depends)
	if name == "" {
		return fmt.Errorf("apt's kernel is not Linux 6.1, so this is not Debian 12: %s", depends)
	}
	_, err = output(dir, "apt-get", "download", "-qq", "-o", "APT::Sandbox::User=root", name)
	return err
}

// moduleFiles returns the files of the modules and of those they need, in load order.
func (k kernel) moduleFiles(modules []string) ([]string, error) {
	plan, err := output("", "/sbin/modprobe", append([]string{
		"--config", os.DevNull, "--dirname", k.root, "--set-version", k.version, "--show-depends", "--all",
	}, modules...)...)
	var files []string
	listed := map[string]bool{}
	for line := range strings.Lines(plan) {
		if file, found := strings.CutPrefix(strings.TrimSpace(line), "insmod "); found && !listed[file] {
			listed[file] = true
			files = append(files, file)
		}
	}
	return files, err
}

// output runs a program on this machine, and quotes its complaint if it fails.
func output(dir, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(stdout), nil
}
