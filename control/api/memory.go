package api

import (
	"errors"
	"net/http"
	"strings"
	"sync"
)

const (
	defaultMemoryBytes = 128 << 20
	// connectionBytes is about what a request's connection, buffers and goroutines take.
	connectionBytes = 32 << 10
	// parsedBytes is about what a header or a query's parameter takes beside its text.
	parsedBytes = 100
)

var errNoMemory = errors.New("the project has used its share of memory")

// memory accounts for what requests hold while they wait for their clients or for their turn.
// A project gets more only while it has less than is free, so each leaves room for the next.
type memory struct {
	mutex sync.Mutex
	free  int
	held  map[string]int // by project
}

// holding is one request's part of a project's memory.
type holding struct {
	memory  *memory
	project string
	bytes   int
}

// resize takes or gives back memory. Unless it must, because the bytes exist already, it
// refuses a project that is over its share. A project's only request is never refused.
func (h *holding) resize(bytes int, must bool) error {
	m := h.memory
	m.mutex.Lock()
	defer m.mutex.Unlock()
	others := m.held[h.project] - h.bytes
	if !must && others > 0 && others >= m.free {
		return errNoMemory
	}
	m.free, m.held[h.project], h.bytes = m.free+h.bytes-bytes, others+bytes, bytes
	if others+bytes == 0 {
		delete(m.held, h.project)
	}
	return nil
}

// requestBytes is what a request will take once its body has arrived.
func requestBytes(r *http.Request) int {
	bytes := connectionBytes + 3*len(r.RequestURI) + parsedBytes*strings.Count(r.URL.RawQuery, "&")
	for name, values := range r.Header {
		for _, value := range values {
			bytes += parsedBytes + len(name) + len(value)
		}
	}
	if r.ContentLength < 0 {
		return bytes + MaxBodyBytes
	}
	return bytes + int(min(r.ContentLength, MaxBodyBytes))
}
