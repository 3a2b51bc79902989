package api_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"neutrino/control/api"
	"neutrino/control/store"
)

// slowClient stalls at its first read or write, until it is resumed.
type slowClient struct {
	*httptest.ResponseRecorder
	stall   func()
	largest int
	resume  func() reply
}

func (s *slowClient) Read([]byte) (int, error) {
	s.stall()
	return 0, io.EOF
}

func (s *slowClient) Write(part []byte) (int, error) {
	s.stall()
	s.largest = max(s.largest, len(part))
	return s.ResponseRecorder.Write(part)
}

func (c *cloud) stall(who, method, path string) *slowClient {
	stalled, resumed, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	s := &slowClient{ResponseRecorder: httptest.NewRecorder(), stall: sync.OnceFunc(func() {
		close(stalled)
		<-resumed
	})}
	s.resume = sync.OnceValue(func() reply {
		close(resumed)
		<-done
		return reply{s.Code, s.Body.String()}
	})
	c.Cleanup(func() { s.resume() })
	r := httptest.NewRequest(method, api.NetworkPrefix+"/v2.0/"+path, nil)
	if r.Header.Set("X-Auth-Token", who); method != http.MethodGet {
		r.Body, r.ContentLength = io.NopCloser(s), -1
	}
	go func() {
		defer close(done)
		c.handler.ServeHTTP(s, r)
	}()
	<-stalled
	return s
}

func TestSlowClientsHoldOnlyTheirProjectsShareOfMemory(t *testing.T) {
	c := newCloud(t)
	const memory, networks = 8 << 20, 80
	c.handler = api.New(c.core.Engine, api.Options{Authenticate: authenticate, MemoryBytes: memory})
	var tags []string
	for i := range 50 {
		tags = append(tags, fmt.Sprintf("'%0255d'", i))
	}
	for i := range networks {
		c.make(fmt.Sprint("n", i), "alice", "networks", fmt.Sprintf("'name':'%02d'", i))
		c.expect(200, "alice", fmt.Sprintf("PUT networks/$n%d/tags", i), "{'tags':["+strings.Join(tags, ",")+"]}")
	}
	for _, method := range []string{http.MethodPost, http.MethodGet} {
		var slow []*slowClient
		for len(slow) == 0 || slow[len(slow)-1].Code != http.StatusServiceUnavailable {
			if slow = append(slow, c.stall("alice", method, "networks?sort=name")); len(slow) > memory/(512<<10) {
				t.Fatalf("%d stalled %s requests were all taken", len(slow), method)
			}
		}
		c.refused(503, "ServerBusy", "alice", "POST networks", `{'network':{}}`)
		c.make("other", "bob", "networks", ``)
		c.expect(200, "bob", "GET networks/$other", "")
		if method == http.MethodGet {
			// The rest of the page is read later, without the network that has gone by then.
			c.expect(204, "admin", fmt.Sprint("DELETE networks/$n", networks-2), "")
			got := slow[0].resume()
			if last := got.get(fmt.Sprint("networks.", networks-2, ".name")); last != fmt.Sprint(networks-1) || slow[0].largest > len(got.text)*2/3 {
				t.Errorf("a list of %d bytes came in parts of up to %d, and ends with %s", len(got.text), slow[0].largest, last)
			}
		}
		for _, s := range slow {
			s.resume()
		}
		c.expect(200, "alice", "GET networks/$n0", "")
	}
}

func TestAWritePastItsDeadlineChangesNothingAndIsLeftToAdmins(t *testing.T) {
	c := routed(t)
	c.core.Store.Deadlines = store.Deadlines{AssuredWork: 5}
	for _, who := range []string{"alice", "admin"} {
		c.refused(503, "DeadlineExceeded", who, "POST ports", `{'ports':[{'network_id':'$net'},{'network_id':'$net'}]}`)
	}
	c.refused(503, "DeadlineExceeded", "alice", "PUT routers/$router/remove_router_interface", `{'subnet_id':'$sub'}`)
	c.expect(200, "admin", "PUT routers/$router/remove_router_interface", `{'subnet_id':'$sub'}`)
}
