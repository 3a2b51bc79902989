package api_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestVersionDocumentsNeedNoToken(t *testing.T) {
	handler := newCloud(t).handler
	for path, want := range map[string]string{
		"/network/":         `"href":"https://cloud.example/network/v2.0/"`,
		"/network/v2.0/":    `"resources"`,
		"/load-balancer":    `"status":"CURRENT"`,
		"/load-balancer/v2": `"resources"`,
		"/key-manager":      `"href":"https://cloud.example/key-manager/v1/"`,
		"/key-manager/v1":   `"id":"v1"`,
	} {
		reply := httptest.NewRecorder()
		handler.ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "https://cloud.example"+path, nil))
		if reply.Code != http.StatusOK || !strings.Contains(reply.Body.String(), want) {
			t.Errorf("GET %s: %d %s, want %s", path, reply.Code, reply.Body, want)
		}
	}
}
