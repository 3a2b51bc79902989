package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

func installed(t *testing.T) (destination string) {
	t.Helper()
	destination = t.TempDir()
	install := exec.CommandContext(t.Context(), "../../deploy/install", "/bin/true")
	install.Env = append(os.Environ(), "PREFIX=/usr", "DESTDIR="+destination)
	if output, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return destination
}

func TestTheCNIPluginIsInstalledWherePodmanLooks(t *testing.T) {
	destination := installed(t)
	plugin, err := filepath.EvalSymlinks(destination + "/usr/lib/cni/neutrino")
	if err != nil || plugin != destination+"/usr/bin/neutrino" {
		t.Errorf("the plugin leads to %q: %v", plugin, err)
	}
}

func TestTheInstalledManualHasTheFilesThatItLinksTo(t *testing.T) {
	manual := filepath.Join(installed(t), "usr", "share", "doc", "neutrino")
	pages, _ := filepath.Glob(filepath.Join(manual, "*.md")) // the pattern is valid
	link, links := regexp.MustCompile(`\]\(([./]*deploy/[^)#]*|[\w./-]+\.md)`), 0
	for _, page := range pages {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range link.FindAllStringSubmatch(string(text), -1) {
			links++
			if _, err := os.Stat(filepath.Join(manual, match[1])); err != nil {
				t.Errorf("%s: %v", filepath.Base(page), err)
			}
		}
	}
	if links == 0 {
		t.Error("the manual links to nothing in deploy")
	}
}
