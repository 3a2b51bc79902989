package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheConfigurationPageListsEachSettingOnce(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	// A default that is nothing but code must be the flag's.
	row := regexp.MustCompile("(?m)^\\| `(\\w+)` \\| (?:`([^`]*)` \\|)?")
	for daemon, newCommand := range daemons {
		_, section, _ := strings.Cut(string(page), "\n## The "+daemon+"\n")
		section, _, _ = strings.Cut(section, "\n## ")
		unlisted := flagsByKey(newCommand().Flags())
		delete(unlisted, configFlag)
		for _, cells := range row.FindAllStringSubmatch(section, -1) {
			flag := unlisted[cells[1]]
			delete(unlisted, cells[1])
			if flag == nil {
				t.Errorf("the %s has no setting %s, or it is listed twice", daemon, cells[1])
			} else if cells[2] != "" && (flag.Value.Set(cells[2]) != nil || flag.Value.String() != flag.DefValue) {
				t.Errorf("the %s's %s is %s by default, and the page says %s", daemon, cells[1], flag.DefValue, cells[2])
			}
		}
		for key := range unlisted {
			t.Errorf("docs/configuration.md lacks the %s's setting %s", daemon, key)
		}
	}
}
