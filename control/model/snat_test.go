package model

import "testing"

func TestSliceSetsAsText(t *testing.T) {
	for _, text := range []string{"", "0", "64-127,200,202-203,4095", "0-4095"} {
		var set SliceSet
		if err := set.UnmarshalText([]byte(text)); err != nil || set.String() != text {
			t.Errorf("%q became %q, with the error %v", text, set, err)
		}
	}
	for _, text := range []string{"4096", "-1", "5-4", "7,7", "1-9,5", "a", "1-", "1-2-3"} {
		if set := new(SliceSet); set.UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q was read as %v", text, set)
		}
	}
}
