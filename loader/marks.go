package loader

// The socket marks of a frame that the agent sends on a port's device.
const (
	// MarkAllowed bypasses the port's security groups.
	MarkAllowed = 0x4e540001
	// MarkReturned has the frame handled as if the workload had sent it.
	MarkReturned = 0x4e540010
)

// InjectMark is the socket mark of a frame that the agent sends on the flood link, for the
// programs to deliver on the network with this VNI wherever its destination MAC is:
// a port, another host or the physical network. A group MAC reaches all of them.
func InjectMark(vni uint32) uint32 { return 0x4d<<24 | vni }

// ReceivedMark is the same for a frame that the programs take as if that network's uplink had received it.
func ReceivedMark(vni uint32) uint32 { return 0x49<<24 | vni }

// MaxIfindex is the highest that a port's device may have, since it must fit in a mark.
const MaxIfindex = 1<<24 - 1

// PassedMark is on each frame that the program of a port's device leaves to Open vSwitch.
func PassedMark(ifindex int) uint32 { return 0x4a<<24 | uint32(ifindex) }

// SwitchedMark is on a frame that Open vSwitch sends on the flood link, for the programs to filter and give to that port.
func SwitchedMark(ifindex int) uint32 { return 0x4b<<24 | uint32(ifindex) }

// TrustedMark does the same for a frame that the agent sends on the flood link, and which may bear reserved MACs.
func TrustedMark(ifindex int) uint32 { return 0x4c<<24 | uint32(ifindex) }

// SteeredMAC is the source of a frame, sent with TrustedMark, that is for a frontend on the network with this VNI.
func SteeredMAC(vni uint32) []byte {
	return []byte{0x0e, 0x4e, 0x54, byte(vni >> 16), byte(vni >> 8), byte(vni)}
}
