package model

import (
	"encoding/hex"
	"strings"
	"testing"
)

func TestDHCPOptionEncoding(t *testing.T) {
	for _, test := range []struct {
		option DHCPOption
		code   uint16
		data   string
	}{
		{DHCPOption{"dns-server", "10.0.0.2, 10.0.0.3", 4}, 6, "0a0000020a000003"},
		{DHCPOption{"26", "1400", 4}, 26, "0578"},
		{DHCPOption{"router", "", 4}, 3, ""},
		{DHCPOption{"domain-search", "a.bc.,d", 4}, 119, "016102626300016400"},
		{DHCPOption{"classless-static-route", "10.1.0.0/17,10.0.0.9,0.0.0.0/0,10.0.0.1", 4}, 121, "110a01000a000009000a000001"},
		{DHCPOption{"ntp-server", "[fd00::1]", 6}, 56, "00010010fd000000000000000000000000000001"},
	} {
		if code, data, err := test.option.Encode(); err != nil || code != test.code || hex.EncodeToString(data) != test.data {
			t.Errorf("%v is %d, %x, %v", test.option, code, data, err)
		}
	}
	for _, bad := range []DHCPOption{
		{"no-such", "1", 4}, {"53", "1", 4}, {"router", "10.0.0.1", 6}, {"router", "fd00::1", 4}, {"router", "10.0.0.1", 5},
		{"mtu", "67", 4}, {"hostname", "a\nb", 4}, {"wpad", strings.Repeat("x", 256), 4}, {"domain-search", "a..b", 6},
		{"classless-static-route", "10.1.0.0/16", 4},
	} {
		if bad.Validate() == nil {
			t.Errorf("%v was accepted", bad)
		}
	}
}
