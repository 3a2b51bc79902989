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
	root, err := lab.SourceRoot()
	lab.Must(t, err)
	binary := filepath.Join(root, "bin", "released", commit, "neutrino")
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
		{"go", "build", "-trimpath", "-buildvcs=false", "-ldflags", "-X main.version=" + commit, "./cmd/neutrino"},
	} {
		command := exec.Command(argv[0], argv[1:]...)
		command.Dir, command.Env = source, append(os.Environ(), "CGO_ENABLED=0")
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("build the release %s: %s: %v\n%s", commit, command, err, output)
		}
	}
	lab.Must(t, os.Rename(filepath.Join(source, "neutrino"), binary))
	return binary
}
