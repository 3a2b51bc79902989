package loader

import (
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// Linux 6.1 allows a chain of calls 8 frames and 512 bytes. The rest is room to grow in.
const mostFrames, mostStack = 6, 352

type function struct {
	stack int
	calls []string
}

// functionsOf rounds each function's stack up as Linux 6.1 does.
func functionsOf(instructions asm.Instructions) map[string]*function {
	functions := map[string]*function{}
	var current *function
	// copies are the registers that have just been given the frame pointer.
	var copies map[asm.Register]bool
	for _, i := range instructions {
		if i.Symbol() != "" {
			current, copies = &function{stack: 32}, map[asm.Register]bool{}
			functions[i.Symbol()] = current
		}
		if i.IsFunctionReference() && !slices.Contains(current.calls, i.Reference()) {
			current.calls = append(current.calls, i.Reference())
		}
		var depth int
		if i.OpCode.Class().IsALU() {
			if copies[i.Dst] && i.OpCode == asm.Add.Op(asm.ImmSource) {
				depth = -int(i.Constant)
			}
			copies[i.Dst] = i.OpCode == asm.Mov.Op(asm.RegSource) && i.Src == asm.RFP
		} else if i.Dst == asm.RFP || i.Src == asm.RFP {
			depth = -int(i.Offset)
		}
		current.stack = max(current.stack, (depth+31)/32*32)
	}
	return functions
}

func TestChainsOfCallsLeaveRoom(t *testing.T) {
	for _, load := range []func() (*ebpf.CollectionSpec, error){tcSpec, xdpSpec} {
		spec, err := load()
		if err != nil {
			t.Fatal(err)
		}
		for name, program := range spec.Programs {
			functions := functionsOf(program.Instructions)
			var follow func(chain []string, stacks []int, total int)
			follow = func(chain []string, stacks []int, total int) {
				last := functions[chain[len(chain)-1]]
				if stacks, total = append(stacks, last.stack), total+last.stack; len(chain) > mostFrames || total > mostStack {
					t.Errorf("the chain %v takes %v bytes, and may take %d in %d frames", chain, stacks, mostStack, mostFrames)
					return
				}
				for _, next := range last.calls {
					follow(append(slices.Clone(chain), next), slices.Clone(stacks), total)
				}
			}
			follow([]string{name}, nil, 0)
		}
	}
}
