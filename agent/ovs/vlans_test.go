package ovs

import (
	"errors"
	"maps"
	"strconv"
	"testing"
)

func TestVLANPoolWrapsAndRunsOut(t *testing.T) {
	pool := loadVLANs(nil)
	networks := make([]string, MaxLocalVLAN+1)
	for i := range networks {
		networks[i] = strconv.Itoa(i + 1)
	}
	if err := pool.assign(networks); !errors.Is(err, ErrNoLocalVLAN) || pool.byNetwork["4093"] != MaxLocalVLAN {
		t.Fatalf("got %v with %d assigned", err, len(pool.byNetwork))
	}
	pool.keepOnly([]string{"1", "2", "4"})
	if err := pool.assign([]string{"a", "b"}); err != nil || pool.byNetwork["a"] != 3 || pool.byNetwork["b"] != 5 {
		t.Errorf("after wrapping: %v, %v", pool.byNetwork, err)
	}
}

func TestDamagedVLANRecordsAreDropped(t *testing.T) {
	pool := loadVLANs(map[string]string{
		keyVLANPrefix + "a": "7", keyVLANPrefix + "twin": "7", keyVLANPrefix + "dead": "4095", keyVLANPrefix + "text": "x", "other": "8",
	})
	if want := map[string]uint16{"a": 7}; !maps.Equal(pool.byNetwork, want) {
		t.Errorf("loaded %v, want %v", pool.byNetwork, want)
	}
}
