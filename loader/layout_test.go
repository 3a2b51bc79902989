package loader

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
)

var update = flag.Bool("update", false, "record the layout of the pinned maps, if it keeps to the rules")

const layoutFile = "testdata/layout.txt"

// indexEnums number the slots of arrays, where no BTF says so and nothing can renumber them.
var indexEnums = []string{"signal", "drop_reason", "overflow"}

// promises are what a later version must still be able to say, each as a subject and its terms.
type promises map[string]string

func promisesOf(specs map[string]*ebpf.MapSpec) promises {
	p := promises{}
	for name, spec := range specs {
		if spec.Type == ebpf.RingBuf {
			continue
		}
		if p["map "+name] = spec.Type.String(); !resizable(spec) {
			p["map "+name] += fmt.Sprint(" ", spec.MaxEntries)
		}
		entry := specLayout(spec)
		counts := map[string]int{}
		for _, f := range slices.Concat(entry.key.fields, entry.value.fields) {
			subject := name + " " + f.name
			counts[subject]++
			kind := "unsigned"
			if f.opaque {
				kind = "opaque"
			} else if f.signed {
				kind = "signed"
			}
			p["field "+subject] = fmt.Sprint(kind, " ", f.size, " ", counts[subject])
			for member, value := range f.members {
				// Zero is what an absent field reads as.
				p["member "+subject+" "+member] = map[bool]string{true: "zero", false: "any"}[value == 0]
			}
		}
		if spec.Type == ebpf.LPMTrie {
			var places []string
			for _, f := range entry.key.fields {
				if !strings.Contains(f.path, "[") || strings.HasSuffix(f.path, "[0]") {
					places = append(places, fmt.Sprintf("%s@%d", f.name, f.offset))
				}
			}
			p["trie "+name] = fmt.Sprint(entry.key.size, " ", strings.Join(places, " "))
		}
	}
	return p
}

// broken lists where next breaks the rules of docs/upgrading.md.
func (p promises) broken(next promises) (faults []string) {
	for subject, was := range p {
		now, kept := next[subject]
		if !kept {
			faults = append(faults, subject+" is gone or renamed")
		} else if now != was && (!strings.HasPrefix(subject, "field ") || !widens(was, now)) {
			faults = append(faults, fmt.Sprintf("%s was %q, and is %q", subject, was, now))
		}
	}
	for subject, now := range next {
		if p[subject] == "" && strings.HasPrefix(now, "opaque") && strings.Contains(subject, ".") {
			faults = append(faults, subject+" is a union or a bitfield")
		}
	}
	slices.Sort(faults)
	return faults
}

func widens(was, now string) bool {
	var kind [2]string
	var size, count [2]int
	for i, terms := range []string{was, now} {
		if _, err := fmt.Sscan(terms, &kind[i], &size[i], &count[i]); err != nil {
			return false
		}
	}
	return kind[0] == kind[1] && kind[0] != "opaque" && size[0] <= size[1] && count[0] <= count[1]
}

func TestLayoutKeepsItsPromises(t *testing.T) {
	specs, err := mapSpecs(nil)
	collection, typesErr := loadBpf()
	text, readErr := os.ReadFile(layoutFile)
	if *update && errors.Is(readErr, os.ErrNotExist) {
		readErr = nil
	}
	if err := errors.Join(err, typesErr, readErr); err != nil {
		t.Fatal(err)
	}
	today, recorded := promisesOf(specs), promises{}
	for _, name := range indexEnums {
		var enum *btf.Enum
		if err := collection.Types.TypeByName(name, &enum); err != nil {
			t.Fatal(err)
		}
		for _, member := range enum.Values {
			today["index "+member.Name] = strconv.FormatUint(member.Value, 10)
		}
	}
	for role, names := range rolePrograms {
		today["role "+string(role)] = strings.TrimSpace(names.ingress + " " + names.egress)
	}
	for line := range strings.Lines(string(text)) {
		subject, terms, _ := strings.Cut(strings.TrimSpace(line), ": ")
		recorded[subject] = terms
	}
	if faults := recorded.broken(today); len(faults) > 0 {
		t.Fatalf("hosts could not move between this version and earlier ones; see docs/upgrading.md:\n%s", strings.Join(faults, "\n"))
	}
	if *update {
		var lines strings.Builder
		for _, subject := range slices.Sorted(maps.Keys(today)) {
			fmt.Fprintf(&lines, "%s: %s\n", subject, today[subject])
		}
		if err := os.WriteFile(layoutFile, []byte(lines.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if !maps.Equal(recorded, today) {
		t.Errorf("the layout has grown: record it with `go test ./loader -run Layout -update`")
	}
}

func TestEachRuleIsEnforced(t *testing.T) {
	of := func(kind ebpf.MapType, key, value btf.Type) promises {
		return promisesOf(map[string]*ebpf.MapSpec{"m": specOf("m", kind, key, value)})
	}
	key := record("bits", u32, "table", u32)
	old := of(ebpf.LPMTrie, key, record("n", u16, "list", list(u8, 2), "state", enum("OFF", "ON")))
	for fault, next := range map[string]promises{
		"":                 of(ebpf.LPMTrie, key, record("new", u8, "state", enum("OFF", "HALF", "ON"), "list", list(u8, 3), "n", u32)),
		"value.n is gone":  of(ebpf.LPMTrie, key, record("count", u16, "list", list(u8, 2), "state", enum("OFF", "ON"))),
		"value.n was":      of(ebpf.LPMTrie, key, record("n", u8, "list", list(u8, 2), "state", enum("OFF", "ON"))),
		"value.list[] was": of(ebpf.LPMTrie, key, record("n", u16, "list", list(u8, 1), "state", enum("OFF", "ON"))),
		"ON is gone":       of(ebpf.LPMTrie, key, record("n", u16, "list", list(u8, 2), "state", enum("OFF"))),
		"OFF was":          of(ebpf.LPMTrie, key, record("n", u16, "list", list(u8, 2), "state", enum("ON", "OFF"))),
		"map m was":        of(ebpf.Hash, key, record("n", u16, "list", list(u8, 2), "state", enum("OFF", "ON"))),
		"trie m was":       of(ebpf.LPMTrie, record("bits", u32, "zone", u32, "table", u32), record("n", u16, "list", list(u8, 2), "state", enum("OFF", "ON"))),
		"is a union":       of(ebpf.LPMTrie, key, record("n", u16, "list", list(u8, 2), "state", enum("OFF", "ON"), "either", &btf.Union{Size: 4})),
	} {
		if faults := strings.Join(old.broken(next), "\n"); !strings.Contains(faults, fault) || fault == "" && faults != "" {
			t.Errorf("got the faults %q, want %q", faults, fault)
		}
	}
}
