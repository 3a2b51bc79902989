package hostnet

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Hop is one next hop of the host's own routes.
type Hop struct {
	Ifindex int    `json:"-"`
	Device  string `json:"device"`
	// Via is the router or, on a connected subnet, the destination.
	Via netip.Addr `json:"via"`
}

func (h Hop) String() string { return fmt.Sprintf("%s on %s", h.Via, h.Device) }

// Hops are those of one route.
type Hops []Hop

// Join lists them with a word between.
func (hops Hops) Join(word string) string {
	var each []string
	for _, hop := range hops {
		each = append(each, hop.String())
	}
	return strings.Join(each, " "+word+" ")
}

func (hops Hops) sorted() Hops {
	slices.SortFunc(hops, func(a, b Hop) int { return cmp.Or(cmp.Compare(a.Device, b.Device), a.Via.Compare(b.Via)) })
	return slices.Compact(hops)
}

// DefaultRoutes has the working next hops of the main table's best default routes.
type DefaultRoutes struct {
	IPv4 Hops `json:"ipv4"`
	IPv6 Hops `json:"ipv6"`
}

// ReadDefaultRoutes leaves out the devices that ReadRouting does.
func ReadDefaultRoutes() (found DefaultRoutes, err error) {
	var err6 error
	found.IPv4, err = defaultHops(unix.AF_INET)
	found.IPv6, err6 = defaultHops(unix.AF_INET6)
	return found, cmp.Or(err, err6)
}

func defaultHops(family int) (Hops, error) {
	routes, err := listRoutes(family)
	routes = slices.DeleteFunc(routes, func(route netlink.Route) bool { return prefixOf(route).Bits() != 0 })
	hops, links := Hops{}, linkCache{}
	for _, route := range routes {
		if slices.ContainsFunc(routes, func(other netlink.Route) bool { return other.Priority < route.Priority }) {
			continue
		}
		for _, hop := range append(route.MultiPath, &netlink.NexthopInfo{LinkIndex: route.LinkIndex, Gw: route.Gw, Via: route.Via}) {
			if via := gatewayOf(hop); via.IsValid() {
				if link, _ := links.byIndex(hop.LinkIndex); link.Ethernet && link.Up {
					hops = append(hops, Hop{link.Ifindex, link.Name, via})
				}
			}
		}
	}
	return hops.sorted(), err
}

// LookupSysctlsOff names those that AllowRouteLookups would turn on.
func LookupSysctlsOff() (names []string) {
	for _, key := range lookupSysctls {
		if value, _ := os.ReadFile(netSysctls + key); strings.TrimSpace(string(value)) == "0" {
			names = append(names, "net."+strings.ReplaceAll(key, "/", "."))
		}
	}
	return names
}

// ErrNoRoute is wrapped by the error of a LookUpRoute whose packets would go nowhere.
var ErrNoRoute = errors.New("no route")

// fibLookup is struct bpf_fib_lookup.
type fibLookup struct {
	Family, Protocol                    uint8
	SourcePort, DestinationPort, Length uint16
	Ifindex, _                          uint32
	Source, Destination                 [16]byte
	_                                   [16]byte
}

// The results of bpf_fib_lookup that are told apart.
const (
	fibSuccess            = 0
	fibProhibited         = 3
	fibForwardingDisabled = 5
	fibNoNeighbor         = 7
)

// ErrProhibited is wrapped by the error for a destination that the operator has closed.
var ErrProhibited = errors.New("a rule or a route that prohibits")

// LookUpRoute returns the next hops among which the programs spread the flows between two addresses. It asks as
// bpf/host_routes.h does, since over netlink the kernel would also check the source, which is seldom the host's.
func LookUpRoute(source, destination netip.Addr) (hops Hops, err error) {
	program, err := newLookupProgram()
	if err != nil {
		return nil, fmt.Errorf("load a program that looks up routes: %w", err)
	}
	defer program.Close()
	question := fibLookup{Family: uint8(familyOf(destination)), Protocol: unix.IPPROTO_UDP, Length: 1, Ifindex: loopbackIfindex}
	copy(question.Source[:], source.AsSlice())
	copy(question.Destination[:], destination.AsSlice())
	// The kernel gives one next hop for each port. So many are most unlikely to miss one of sixteen.
	const ports = 256
	links, result := linkCache{}, uint32(0)
	for question.SourcePort = range ports {
		var answer fibLookup
		if result, err = askProgram(program, question, &answer); err != nil {
			return nil, fmt.Errorf("look up the route to %s: %w", destination, err)
		} else if result != fibSuccess && result != fibNoNeighbor {
			continue
		}
		link, _ := links.byIndex(int(answer.Ifindex))
		via := netip.AddrFrom16(answer.Destination)
		if answer.Family == unix.AF_INET {
			via = netip.AddrFrom4([4]byte(answer.Destination[:]))
		}
		hops = append(hops, Hop{int(answer.Ifindex), link.Name, via})
	}
	switch {
	case result == fibForwardingDisabled:
		err = fmt.Errorf("%w to %s that the programs may follow, since forwarding is off on lo", ErrNoRoute, destination)
	case result == fibProhibited:
		err = fmt.Errorf("%w the way to %s", ErrProhibited, destination)
	case len(hops) == 0:
		err = fmt.Errorf("%w to %s", ErrNoRoute, destination)
	}
	return hops.sorted(), err
}

// newLookupProgram makes one whose packet is a fibLookup, which it replaces by the answer. It sends nothing.
func newLookupProgram() (*ebpf.Program, error) {
	size := int32(binary.Size(fibLookup{}))
	copyBytes := func(helper asm.BuiltinFunc) asm.Instructions {
		return asm.Instructions{
			asm.Mov.Reg(asm.R1, asm.R6), asm.Mov.Imm(asm.R2, ethernetHeaderLength), asm.Mov.Reg(asm.R3, asm.R7),
			asm.Mov.Imm(asm.R4, size), asm.Mov.Imm(asm.R5, 0), helper.Call(),
		}
	}
	return ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, License: "Dual MIT/GPL", Instructions: slices.Concat(
		asm.Instructions{asm.Mov.Reg(asm.R6, asm.R1), asm.Mov.Reg(asm.R7, asm.RFP), asm.Add.Imm(asm.R7, -size)},
		copyBytes(asm.FnSkbLoadBytes),
		asm.Instructions{
			asm.Mov.Reg(asm.R1, asm.R6), asm.Mov.Reg(asm.R2, asm.R7), asm.Mov.Imm(asm.R3, size), asm.Mov.Imm(asm.R4, 0), asm.FnFibLookup.Call(),
			asm.Mov.Reg(asm.R8, asm.R0),
		},
		copyBytes(asm.FnSkbStoreBytes),
		asm.Instructions{asm.Mov.Reg(asm.R0, asm.R8), asm.Return()},
	)})
}

const ethernetHeaderLength = 14

func askProgram(program *ebpf.Program, question fibLookup, answer *fibLookup) (result uint32, err error) {
	packet, _ := binary.Append(make([]byte, ethernetHeaderLength), binary.NativeEndian, question) // its size is fixed
	if result, packet, err = program.Test(packet); err == nil {
		_, err = binary.Decode(packet[ethernetHeaderLength:], binary.NativeEndian, answer)
	}
	return result, err
}
