package trace

import (
	"fmt"
	"slices"
	"strings"

	"neutrino/agent/inspect"
	"neutrino/control/model"
	"neutrino/loader"
)

// qosSubject names the port, floating IP, load balancer or router's gateway that has the number, as a format and its argument.
func (w *walk) qosSubject(number model.Number) (string, inspect.Object) {
	object := w.Object(number, inspect.KindPort)
	if object.Kind == inspect.KindRouter {
		return "the gateway of %s", object
	}
	return "%s", object
}

// qosStep says what the subject does, and under which policies.
func (w *walk) qosStep(number model.Number, predicate string, details ...any) {
	format, object := w.qosSubject(number)
	policies, args := w.PoliciesOf(object), []any{object}
	for _, policy := range policies {
		args = append(args, policy)
	}
	if len(policies) > 0 {
		format += ", with " + strings.Join(slices.Repeat([]string{"%s"}, len(policies)), " and ") + ","
	}
	w.step("qos", format+" "+predicate, append(args, details...)...)
}

// limitStep goes on even if the limit is used up, since that may be over in a moment.
func (w *walk) limitStep(event loader.TraceEvent) {
	verb, limits := "send", []string(nil)
	if event.Direction == loader.DirectionIngress {
		verb = "receive"
	}
	if bits := event.Limits.Bits; bits.ThousandsPerSecond != 0 {
		limits = append(limits, fmt.Sprintf("%d kbit/s, in bursts of %d kbit", bits.ThousandsPerSecond, bits.BurstThousands))
	}
	if packets := event.Limits.Packets; packets.ThousandsPerSecond != 0 {
		limits = append(limits, fmt.Sprintf("%d000 packets/s, in bursts of %d000", packets.ThousandsPerSecond, packets.BurstThousands))
	}
	w.qosStep(event.Object, "may %s %s", verb, strings.Join(limits, ", and "))
	if event.Outcome != 0 {
		format, object := w.qosSubject(event.Object)
		w.result.Warnings = append(w.result.Warnings,
			fmt.Sprintf(format+" has used up what it may %s, so a real packet would just now be dropped as %s", object, verb, loader.DropReason(event.Outcome)))
	}
}
