package api

import (
	"bytes"
	"cmp"
	"context"
	"net/http"

	"neutrino/control/engine"
	"neutrino/control/store"
)

// exchange is one request on its way to a reply. While it waits, for its client or for its
// turn, it holds only text, and that counts against its project's memory. Decoded objects
// take many times more, and exist only inside transactions, of which there are few at once.
type exchange struct {
	engine  *engine.Engine
	route   engine.Route
	caller  engine.Caller
	request engine.Request
	holding holding
	// requestBytes is the part of the holding that is not the reply.
	requestBytes int
	// part is what to send next. listing is nil unless the reply is one.
	part    []byte
	listing *listing
	// contentType is empty for JSON.
	contentType string
}

// serve returns an error only if it has sent nothing.
func (h *Handler) serve(w http.ResponseWriter, r *http.Request, route engine.Route) error {
	caller, err := h.authorise(r, route)
	if err != nil {
		return err
	}
	e := &exchange{
		engine: h.engine, route: route, caller: caller,
		holding: holding{memory: &h.memory, project: caller.ProjectID}, requestBytes: requestBytes(r),
	}
	if err := e.holding.resize(e.requestBytes, false); err != nil {
		return err
	}
	defer func() { _ = e.holding.resize(0, true) }()
	if e.request, err = parseRequest(r); err != nil {
		return err
	}
	body, err := readBody(w, r)
	if err != nil {
		return err
	}
	// Creates can always be split. Any other large change must stay possible for someone.
	hasDeadline := !caller.IsAdmin() || r.Method == http.MethodPost
	ctx := store.For(r.Context(), store.Party{Name: "project " + caller.ProjectID, Client: true, HasDeadline: hasDeadline})
	if err := e.handle(ctx, body); err != nil {
		return err
	}
	if err := e.send(ctx, w); err != nil {
		_ = h.reportFailure(w, r, err) // only for the log
		panic(http.ErrAbortHandler)    // breaks the connection, so that the client cannot take a part for the whole
	}
	return nil
}

func (e *exchange) handle(ctx context.Context, body []byte) error {
	transact := e.engine.Write
	if e.route.Method == http.MethodGet {
		transact = e.engine.Read
	}
	return transact(ctx, e.caller, func(tx *engine.Tx) (err error) {
		// Replies may have filled the share while it waited, and after the commit it is too late to refuse.
		if err := e.holding.resize(e.requestBytes, false); err != nil {
			return err
		}
		tx.Request = e.request
		if e.route.Raw {
			tx.RawBody = body
		} else if tx.Body, err = decodeBody(body); err != nil {
			return err
		}
		reply, err := e.route.Handle(tx)
		if err != nil || reply == nil || e.route.Status == http.StatusNoContent {
			return err
		}
		if document, isRaw := reply.(engine.Document); isRaw {
			e.part, e.contentType = document.Content, document.ContentType
			return e.holding.resize(e.requestBytes+cap(e.part), true)
		}
		e.listing, _ = reply.(*listing)
		return e.encodePart(tx, reply)
	})
}

func (e *exchange) encodePart(tx *engine.Tx, reply any) (err error) {
	var part bytes.Buffer
	if e.listing != nil {
		err = e.listing.encodePart(tx, &part)
	} else {
		err = encode(&part, reply)
	}
	if e.isLastPart() {
		part.WriteByte('\n')
	}
	e.part = part.Bytes()
	return cmp.Or(err, e.holding.resize(e.requestBytes+part.Cap(), true))
}

func (e *exchange) isLastPart() bool { return e.listing == nil || e.listing.ended }

func (e *exchange) send(ctx context.Context, w http.ResponseWriter) error {
	status := cmp.Or(e.route.Status, http.StatusOK)
	if e.part == nil {
		w.WriteHeader(status)
		return nil
	}
	if e.contentType != "" {
		w.Header().Set("Cache-Control", "no-store")
	}
	for start(w, status, cmp.Or(e.contentType, jsonType)); ; {
		_, err := w.Write(e.part)
		if gone := err != nil; gone || e.isLastPart() {
			return nil
		}
		err = e.engine.Read(ctx, e.caller, func(tx *engine.Tx) error {
			tx.Request = e.request
			return e.encodePart(tx, nil)
		})
		if err != nil {
			return err
		}
	}
}
