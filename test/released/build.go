package released

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"

	"neutrino/test/lab"
)

// Binary returns the path of a release's neutrino, which it builds from git history into bin/, once.
func Binary(t lab.T, commit string) string {
	t.Helper()
	return built(t, commit, "neutrino", "go", "build", "-trimpath", "-buildvcs=false", "-ldflags", "-X main.version="+commit, "./cmd/neutrino")
}

// Package is the same for its Debian package. It uses today's packing tool, which `make deb` has put in bin/.
func Package(t lab.T, commit string) string {
	t.Helper()
	return built(t, commit, "neutrino_0.0.0.deb", "sh", "-ec", "make deb VERSION=0.0.0 NFPM=$(echo ../../../nfpm-*); mv bin/neutrino_*.deb neutrino_0.0.0.deb")
}

// built returns the file of this name that a command makes in the release's source.
func built(t lab.T, commit, name string, build ...string) string {
	t.Helper()
	root, err := lab.SourceRoot()
	lab.Must(t, err)
	binary := filepath.Join(root, "bin", "released", commit, name)
	if _, err := os.Stat(binary); err == nil {
		return binary
	}
	if output, err := exec.Command("git", "-C", root, "cat-file", "-e", commit+"^{commit}").CombinedOutput(); err != nil {
		t.Fatalf("cannot build the release %s, since this clone's history lacks it (%v: %s): run `git fetch --unshallow`, or clone the whole repository",
			commit, err, bytes.TrimSpace(output))
	}
	// The folder is beside the binary, so that a rename can give the name to a whole file only.
	lab.Must(t, os.MkdirAll(filepath.Dir(binary), 0o755))
	source, err := os.MkdirTemp(filepath.Dir(binary), ".source")
	lab.Must(t, err)
	defer os.RemoveAll(source)
	for _, argv := range [][]string{
		{"git", "-C", root, "archive", "--output", filepath.Join(source, "source.tar"), commit},
		{"tar", "--extract", "--file", "source.tar"},
		build,
	} {
		command := exec.Command(argv[0], argv[1:]...)
		command.Dir, command.Env = source, append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-buildvcs=false")
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("build the release %s: %s: %v\n%s", commit, command, err, output)
		}
	}
	lab.Must(t, os.Rename(filepath.Join(source, name), binary))
	return binary
}
