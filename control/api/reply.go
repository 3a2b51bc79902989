package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"

	"neutrino/control/engine"
	"neutrino/control/identity"
	"neutrino/control/store"
)

// encode appends a value, without the encoder's newline.
func encode(to *bytes.Buffer, value any) error {
	encoder := json.NewEncoder(to)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	if err == nil {
		to.Truncate(to.Len() - 1)
	}
	return err
}

const jsonType = "application/json"

func start(w http.ResponseWriter, status int, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
}

// writeJSON is for short replies, such as errors.
func writeJSON(w http.ResponseWriter, status int, body any) {
	var text bytes.Buffer
	_ = encode(&text, body) // it holds only text
	start(w, status, jsonType)
	_, _ = w.Write(append(text.Bytes(), '\n')) // it fails only if the client has gone
}

func (h *Handler) writeError(w http.ResponseWriter, r *http.Request, err error) {
	refusal, known := errors.AsType[*engine.Error](err)
	switch {
	case errors.Is(err, identity.ErrUnauthenticated):
		w.Header().Set("WWW-Authenticate", `Keystone uri="`+identity.BaseURL(r)+identity.Prefix+`"`)
		refusal = &engine.Error{Status: http.StatusUnauthorized, Type: "HTTPUnauthorized",
			Message: "The token is missing, unknown or expired: log in again and send it in X-Auth-Token."}
	case !known:
		refusal = h.reportFailure(w, r, err)
	}
	writeJSON(w, refusal.Status, describeRefusal(dialectOf(r.URL.Path), refusal))
}

func describeRefusal(dialect engine.Dialect, refusal *engine.Error) engine.Object {
	switch dialect {
	case engine.Barbican:
		return engine.Object{"code": refusal.Status, "title": http.StatusText(refusal.Status), "description": refusal.Message}
	case engine.Octavia:
		fault := "Client"
		if refusal.Status >= http.StatusInternalServerError {
			fault = "Server"
		}
		return engine.Object{"faultcode": fault, "faultstring": refusal.Message, "debuginfo": nil}
	}
	return engine.Object{"NeutronError": engine.Object{"type": refusal.Type, "message": refusal.Message, "detail": ""}}
}

// reportFailure logs what is not the client's fault, and keeps the cause from it.
func (h *Handler) reportFailure(w http.ResponseWriter, r *http.Request, err error) *engine.Error {
	id := w.Header().Get("X-Openstack-Request-Id")
	if errors.Is(err, store.ErrBusy) { // counted, since a log line for each would add to the load
		w.Header().Set("Retry-After", "2")
		return unavailable("ServerBusy", "Too many of the project's requests are waiting, and this one changed nothing: try again.")
	}
	if errors.Is(err, errNoMemory) {
		w.Header().Set("Retry-After", "2")
		w.Header().Set("Connection", "close")
		return unavailable("ServerBusy", "The project's unfinished requests and unread replies fill its share of the server's memory, "+
			"and this request changed nothing: finish or close some, and try again.")
	}
	if errors.Is(err, store.ErrDeadline) {
		return unavailable("DeadlineExceeded", "The request passed its deadline and changed nothing: split it into smaller ones "+
			"(batches of members need additive_only=true, or each replaces the last), "+
			"try again when the server is less busy, or ask an admin to make the change.")
	}
	if r.Context().Err() == nil {
		h.options.Log.Error("request failed", "request", id, "method", r.Method, "path", r.URL.Path, "error", err)
	}
	if errors.Is(err, store.ErrFull) {
		return unavailable("DatabaseFull", "The database's disk is full, and the request changed nothing: an operator must free some space.")
	}
	if errors.Is(err, store.ErrUnavailable) {
		w.Header().Set("Retry-After", "2")
		return unavailable("ServiceUnavailable", "The database is unavailable: try again. The server's log has the cause under "+id+".")
	}
	return &engine.Error{Status: http.StatusInternalServerError, Type: "HTTPInternalServerError",
		Message: "The request failed and changed nothing. The server's log has the cause under " + id + "."}
}

func unavailable(errorType, message string) *engine.Error {
	return &engine.Error{Status: http.StatusServiceUnavailable, Type: errorType, Message: message}
}
