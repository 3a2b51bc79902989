package loader

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/cilium/ebpf"
)

// flowCopier carries connections into the next generation's table, in passes. That generation's own
// programs store them, since they know where each belongs.
type flowCopier struct {
	from, to generation
	seed     maphash.Seed
	passes   uint8
	copied   map[FlowKey]copiedFlow
}

type copiedFlow struct {
	digest      uint64
	pass        uint8
	translation Translation
	member      uint32
	wire        Tuple
}

func newFlowCopier(from, to generation) *flowCopier {
	return &flowCopier{from: from, to: to, seed: maphash.MakeSeed(), copied: map[FlowKey]copiedFlow{}}
}

func (c *flowCopier) pass() error {
	if c.to.hasFirstLayout() {
		return errors.New("map flows cannot be converted back to layout 1")
	}
	c.passes++
	next, now, kept := c.to.dataplane(), Now(), 0
	var settings Settings
	errs := []error{c.to.maps["settings"].Lookup(uint32(0), &settings)}
	var batch []Flow
	adopt := func(flow Flow) {
		if batch = append(batch, flow); len(batch) == orderBatch {
			errs, batch = append(errs, next.AdoptFlows(batch)), batch[:0]
		}
	}
	errs = append(errs, c.from.eachFlow(func(flow *Flow) {
		if !flow.lives(settings.Timeouts, now) {
			return
		} else if flow.Status.Kept {
			kept++
		}
		flow.HopStamp, flow.Status.Used = 0, false
		digest, before := maphash.Comparable(c.seed, *flow), c.copied[flow.Key()]
		c.copied[flow.Key()] = copiedFlow{digest, c.passes, flow.Translation, flow.Member, flow.Wire}
		if digest != before.digest {
			adopt(*flow)
		}
	}))
	for key, gone := range c.copied {
		if gone.pass != c.passes {
			delete(c.copied, key)
			adopt(Flow{Owner: key.Owner, Protocol: key.Protocol, Tuple: key.Tuple, Translation: gone.translation, Member: gone.member, Wire: gone.wire})
		}
	}
	_, capacity, err := next.KeptFlows()
	if err == nil && kept > capacity && c.passes == 1 {
		return fmt.Errorf("map flows holds %d entries, which do not fit in %d: raise its map_size, or wait until connections have ended", kept, capacity)
	}
	return cmp.Or(append(errs, err, next.AdoptFlows(batch), copyChoices(c.from.maps["flow_index"], next))...)
}

func (c *flowCopier) summary() (name string, entries, leftOut int) { return "flows", len(c.copied), 0 }

// eachFlow reads the flows of any version, in this version's layout.
func (g generation) eachFlow(visit func(*Flow)) error {
	if g.hasFirstLayout() {
		return g.eachFirstLayoutFlow(visit)
	}
	specs, specErr := mapSpecs(nil)
	found, err := kernelLayout(g.maps["flows"])
	if err = errors.Join(specErr, err); err != nil {
		return err
	}
	wanted := specLayout(specs["flows"]).value
	if found.value.equal(wanted) {
		return g.dataplane().EachFlow(func(stored *StoredFlow) { visit(&stored.Flow) })
	}
	convert, err := newConversion(found.value, wanted, false)
	converted := make([]byte, wanted.size)
	if err != nil {
		return fmt.Errorf("map flows cannot be converted: %w: run the version that pinned it", err)
	}
	return eachEntry(g.maps["flows"], func(_, value []byte) error {
		var block bpfFlowBlock
		if err := convert.apply(value, converted); err != nil || !slices.ContainsFunc(value, isSet) {
			return err
		}
		_, err := binary.Decode(converted, binary.NativeEndian, &block)
		for i := range block.Flows {
			if block.Flows[i].Status.State > FlowBusy {
				visit(&block.Flows[i])
			}
		}
		return err
	})
}

func isSet(b byte) bool { return b != 0 }

// copyChoices adds the choices that are only a way in the index, which may be nil.
func copyChoices(index *ebpf.Map, to *Dataplane) error {
	if index == nil {
		return nil
	}
	var choices []bpfWay
	err := kernelTable[uint32, bpfBucket]{"flow_index", index}.each(func(_ uint32, bucket bpfBucket) {
		for _, way := range bucket.Ways {
			if way.Hash%2 == 1 && way.To != 0 {
				choices = append(choices, way)
			}
		}
	})
	return errors.Join(err, runOnBatches(to, "adopt_choices", choices))
}
