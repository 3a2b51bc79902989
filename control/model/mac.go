package model

import (
	"fmt"
	"net"
)

// MAC is an Ethernet address that can be compared and used as a map key.
type MAC [6]byte

// ParseMAC reads an address such as fa:16:3e:00:00:01.
func ParseMAC(text string) (MAC, error) {
	parsed, err := net.ParseMAC(text)
	if err != nil || len(parsed) != len(MAC{}) {
		return MAC{}, fmt.Errorf("%q is not a MAC address: write six hex bytes, such as fa:16:3e:00:00:01", text)
	}
	return MAC(parsed), nil
}

func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// IsReserved reports whether the dataplane uses the address to mark its own frames
// (0e:4e:54 to 0e:4e:57, followed by anything). No port may have one.
func (m MAC) IsReserved() bool { return m[0] == 0x0e && m[1] == 0x4e && m[2]&0xfc == 0x54 }

// MarshalText implements encoding.TextMarshaler.
func (m MAC) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *MAC) UnmarshalText(text []byte) (err error) {
	*m, err = ParseMAC(string(text))
	return err
}
