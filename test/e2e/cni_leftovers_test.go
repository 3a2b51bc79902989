//go:build root && long

package e2e

import (
	"context"
	"errors"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	"golang.org/x/sys/unix"

	"neutrino/agent/cni"
	"neutrino/test/lab"
)

func TestTheCNIPluginLeavesNothing(t *testing.T) {
	t.Parallel()
	s := newCNILab(t)
	s.run("an ADD is killed after each of its writes", cniKilledAdds)
	s.run("a DEL is killed after each of its writes", cniKilledDels)
	s.run("a running ADD is not collected", cniRunningAdd)
	s.run("GC keeps to its host and its configuration", cniGC)
	s.run("a user clears a port's device_id", cniClearedDeviceID)
	s.run("the server is silent", cniSilentServer)
	s.run("the server is away", cniWithoutServer)
	s.run("a host reboots", cniReboot)
}

// afterWrite returns a relay's function that acts at the request that follows the nth write by so many.
func afterWrite(n, later int, act func()) *func(*http.Request) {
	writes := make(chan int, 1)
	writes <- -1 // The login is none.
	wait := atRequest(later+1, act)
	return new(func(r *http.Request) {
		count := <-writes
		if r.Method != http.MethodGet {
			count++
		}
		if writes <- count; count >= n {
			(*wait)(r)
		}
	})
}

func cniKilledAdds(t *testing.T, s *cniLab) {
	relayed, hook := s.relay(s.h1)
	blue := s.network(s.h1, "blue", relayed, lab.Fields{"floatingNetwork": "public", "publishOn": s.unusedFloatingIP()})
	a, stranger := s.container("a"), s.container("stranger")
	a.publish("", 8000, echoPort, "tcp")
	// The writes make the port, the forwarding and the floating IP. The request after them comes once the port is plugged.
	for _, point := range [][2]int{{1, 0}, {2, 0}, {3, 0}, {3, 1}} {
		for _, cleanUp := range []func(){func() { blue.del(a) }, func() { blue.del(stranger) }, func() { lab.Must(t, blue.gc()) }} {
			ctx, kill := context.WithCancel(t.Context())
			hook.Store(afterWrite(point[0], point[1], func() { kill(); awaitUnlocked(s.h1, "blue:a:eth0") }))
			err := blue.tryAdd(ctx, a)
			hook.Store(nil)
			if err == nil {
				t.Fatalf("the ADD did not get to %v", point)
			}
			s.wantPorts(s.h1, "blue:a:eth0")
			cleanUp()
			s.wantNothingLeft()
		}
	}
}

// awaitUnlocked returns when the plugin that works on an attachment has ended.
func awaitUnlocked(host *lab.Node, attachment string) {
	if record, err := os.Open(cni.RecordsIn(host.Path("run")) + "/" + attachment); err == nil {
		_ = unix.Flock(int(record.Fd()), unix.LOCK_SH)
		_ = record.Close()
	}
}

func cniKilledDels(t *testing.T, s *cniLab) {
	relayed, hook := s.relay(s.h1)
	blue, a := s.network(s.h1, "blue", relayed, lab.Fields{"floatingNetwork": "public"}), s.container("a")
	for writes := range 3 {
		blue.add(a)
		ctx, kill := context.WithCancel(t.Context())
		hook.Store(afterWrite(writes, 0, func() { kill(); awaitUnlocked(s.h1, "blue:a:eth0") }))
		if err := blue.tryDel(ctx, a); err == nil {
			t.Fatalf("the DEL did not get to write %d", writes)
		}
		hook.Store(nil)
		blue.del(s.container("stranger"))
		s.wantNothingLeft()
	}
}

func cniRunningAdd(t *testing.T, s *cniLab) {
	relayed, hook := s.relay(s.h1)
	slow, other := s.network(s.h1, "blue", relayed), s.network(s.h1, "blue")
	a, stranger := s.container("a"), s.container("stranger")
	meanwhile := make(chan error, 1)
	hook.Store(afterWrite(1, 0, func() { meanwhile <- errors.Join(other.tryDel(t.Context(), stranger), other.gc()) }))
	slow.add(a)
	lab.Must(t, errors.Join(<-meanwhile, slow.check(a)))
	slow.del(a)
}

func cniGC(t *testing.T, s *cniLab) {
	blue, red, far := s.network(s.h1, "blue"), s.network(s.h1, "red"), s.network(s.h2, "blue")
	kept, stale, onRed, onFar := s.container("kept"), s.container("stale"), s.container("stale"), s.container("stale")
	blue.add(kept)
	blue.add(stale)
	red.add(onRed)
	far.add(onFar)
	// A container that runs is not dead for want of a record.
	lab.Must(t, os.Remove(cni.RecordsIn(s.h1.Path("run"))+"/blue:stale:eth0"))
	blue.del(s.container("stranger"))
	s.wantPorts(s.h1, "blue:kept:eth0", "blue:stale:eth0", "red:stale:eth0")

	neighbour := s.network(s.h1, "blue", lab.Fields{"credential": s.writeCredential(newApplicationCredential(t, s.Project(t, "neighbour")), labAPI)})
	lab.Must(t, errors.Join(neighbour.gc(), blue.check(kept)))

	forgetful := s.network(s.h1, "blue")
	lab.Must(t, errors.Join(forgetful.gc(kept), forgetful.gc(kept)))
	s.wantPorts(s.h1, "blue:kept:eth0", "red:stale:eth0")
	if _, err := stale.Link("eth0"); err == nil {
		t.Error("the stale container is still plugged")
	}
	lab.Must(t, errors.Join(blue.check(kept), red.check(onRed), far.check(onFar)))
	lab.Must(t, errors.Join(forgetful.gc(), red.gc(), far.gc()))
}

func cniClearedDeviceID(t *testing.T, s *cniLab) {
	blue, a, b := s.network(s.h1, "blue", lab.Fields{"floatingNetwork": "public"}), s.container("a"), s.container("b")
	blue.add(a)
	blue.add(b)
	for _, port := range s.cloud.List("ports?device_owner=cni:h1") {
		s.cloud.Update("ports/"+port.ID(), lab.Fields{"device_id": ""})
	}
	blue.del(a)
	s.wantPorts(s.h1, "")
	lab.Must(t, blue.check(b))
	blue.del(b)
	if left := s.cloud.List("floatingips"); len(left) > 0 {
		t.Errorf("these floating IPs are left: %v", left)
	}
}

func cniSilentServer(t *testing.T, s *cniLab) {
	relayed, hook := s.relay(s.h1)
	hook.Store(new(func(r *http.Request) { <-r.Context().Done() }))
	ctx, cancel := context.WithTimeout(t.Context(), lab.Scaled(5*time.Second))
	defer cancel()
	err := s.network(s.h1, "blue", relayed, lab.Fields{"timeout": "300ms"}).tryAdd(ctx, s.container("a"))
	wantCNIError(t, err, types.ErrTryAgainLater, "cannot reach the server")
}

func cniWithoutServer(t *testing.T, s *cniLab) {
	blue := s.network(s.h1, "blue", lab.Fields{"floatingNetwork": "public"})
	a, b := s.container("a"), s.container("b")
	blue.add(a)
	lab.Must(t, s.Stop("server"))
	wantCNIError(t, blue.tryAdd(t.Context(), b), types.ErrTryAgainLater, "cannot reach the server")
	wantCNIError(t, blue.status(), types.ErrPluginNotAvailable, "cannot reach the server")
	lab.Must(t, blue.check(a))
	wantCNIError(t, blue.tryDel(t.Context(), a), types.ErrTryAgainLater, "is unplugged", "cannot reach the server")
	if _, err := a.Link("eth0"); err == nil {
		t.Error("the container is still plugged")
	}
	lab.Must(t, s.Start(t.Context(), "server"))
	s.wantPorts(s.h1, "blue:a:eth0")
	blue.add(b)
	s.wantPorts(s.h1, "blue:b:eth0")
	blue.del(b)
}

func cniReboot(t *testing.T, s *cniLab) {
	port := s.cloud.Port(s.blue, lab.Groups(s.cloud.List("security-groups?name=open")[0].ID()))
	blue := s.network(s.h1, "blue", lab.Fields{"floatingNetwork": "public"})
	a, b, heir := s.container("a"), s.container("b"), s.container("heir")
	a.CapabilityArgs["ips"], heir.CapabilityArgs["ips"] = []string{"10.0.0.88"}, []string{"10.0.0.88"}
	b.Args = [][2]string{{"NEUTRINO_PORT", port.ID}}
	blue.add(a)
	blue.add(b)
	lab.Must(t, s.Kill("h1/agent"))
	wantCNIError(t, blue.status(), types.ErrPluginNotAvailable, "cannot reach the agent")
	iproute(t, a.Node, "link del eth0")
	iproute(t, b.Node, "link del eth0")
	lab.Must(t, errors.Join(s.Kill("h1/ovs"), os.RemoveAll(s.h1.PinDir()), os.RemoveAll(cni.RecordsIn(s.h1.Path("run")))))
	lab.Must(t, errors.Join(s.Start(t.Context(), "h1/ovs"), s.Launch(t.Context(), "h1/agent")))

	// It starts before the agent is ready, and wants a dead container's address.
	blue.add(heir)
	s.wantPorts(s.h1, "blue:heir:eth0")
	if given := s.cloud.Get("ports/" + port.ID); given["device_id"] != "" {
		t.Errorf("the taken port is still %s", asJSON(given))
	}
	blue.del(heir)
}
