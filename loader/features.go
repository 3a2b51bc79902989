package loader

import (
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// CanUnmarkTunnels reports whether the kernel lets a program say that a merged packet is no longer in a tunnel, as
// decapsulate in bpf/encap.h tries to. A packet that stays marked is cut into segments again on its way to a tap.
func (*Dataplane) CanUnmarkTunnels() bool { return canUnmarkTunnels() }

var canUnmarkTunnels = sync.OnceValue(func() bool {
	const outerHeaders, atMAC, decapUDP = 50, 1, 1 << 10
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.Mov.Imm(asm.R2, -outerHeaders), asm.Mov.Imm(asm.R3, atMAC), asm.Mov.Imm(asm.R4, decapUDP), asm.FnSkbAdjustRoom.Call(), asm.Return(),
	}})
	if err != nil {
		return false
	}
	defer program.Close()
	ipv4 := []byte{12: 0x08, 14: 0x45, 99: 0}
	result, err := program.Run(&ebpf.RunOptions{Data: ipv4})
	return err == nil && result == 0
})
