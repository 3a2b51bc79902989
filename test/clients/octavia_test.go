//go:build clients

package clients

import (
	"testing"

	"neutrino/test/lab"
)

// octaviaPasses is how many of the 573 API tests of Octavia's plugin 2.0 must pass. docs/api.md says why the others do not.
var octaviaPasses = map[string]int{"haproxy": 505, "ebpf": 415}

func TestOctaviasTempest(t *testing.T) {
	for provider, wanted := range octaviaPasses {
		t.Run(provider, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, lab.Options{Hosts: 2})
			l.ExpectDrops(t, portChurn...)
			passed := len(runTempest(t, l, "octavia_tempest_plugin.tests.api", provider))
			t.Logf("passed %d", passed)
			if passed == 0 || passed < wanted && *tempestPattern == "" {
				t.Errorf("%d tests passed, and %d must", passed, wanted)
			}
		})
	}
}
