package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"

	"neutrino/control/engine"
	"neutrino/control/identity"
)

// Limits on a request.
const (
	MaxBodyBytes = 1 << 20
	// MaxNesting leaves room for a load balancer that is created with all its parts.
	MaxNesting = 12
	MaxBulk    = 1000
	// MaxQueryValues bounds the filters, fields and sort keys of a list, together.
	MaxQueryValues = 2000
)

// parseRequest leaves out the body.
func parseRequest(r *http.Request) (parsed engine.Request, err error) {
	parsed.PathValue, parsed.Location = r.PathValue, identity.BaseURL(r)+r.URL.EscapedPath()
	parsed.Header, parsed.Root = r.Header, identity.BaseURL(r)+versionPath(dialectOf(r.URL.Path))
	if strings.Count(r.URL.RawQuery, "&") >= MaxQueryValues {
		return parsed, engine.BadRequest("The query has more than the limit of %d parameters.", MaxQueryValues)
	}
	if parsed.Query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		return parsed, engine.BadRequest("The query string is malformed: %v.", err)
	}
	if r.Method != http.MethodGet {
		parsed.Revisions, err = parseIfMatch(r.Header.Values("If-Match"))
	}
	return parsed, err
}

// parseIfMatch ignores ordinary entity tags, as Neutron does.
func parseIfMatch(headers []string) (revisions []int64, err error) {
	for tag := range strings.SplitSeq(strings.Join(headers, ","), ",") {
		text, ok := strings.CutPrefix(strings.Trim(tag, ` "`), "revision_number=")
		if !ok {
			continue
		}
		revision, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return nil, engine.BadRequest("If-Match must be revision_number=INTEGER.")
		}
		revisions = append(revisions, revision)
	}
	return revisions, nil
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	if r.Method == http.MethodGet {
		return nil, nil
	}
	text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, engine.Refuse(http.StatusRequestEntityTooLarge, "HTTPRequestEntityTooLarge",
			"The body is over the limit of %d bytes: split the request.", MaxBodyBytes)
	}
	if err != nil {
		return nil, engine.BadRequest("The body could not be read: %v.", err)
	}
	return text, nil
}

func decodeBody(text []byte) (engine.Input, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, nil
	}
	// The decoder would silently put replacement characters in the client's text.
	if !utf8.Valid(text) {
		return nil, engine.BadRequest("The body must be UTF-8.")
	}
	var body any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if nesting(text) > MaxNesting {
		return nil, engine.BadRequest("The body is nested deeper than the limit of %d levels.", MaxNesting)
	}
	if err := decoder.Decode(&body); err != nil {
		return nil, engine.BadRequest("Malformed JSON in request body: %v.", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, engine.BadRequest("The body must be one JSON value, with nothing after it.")
	}
	// Any other value counts as no body: some clients send one where none is read.
	object, _ := body.(map[string]any)
	return object, nil
}

// nesting measures the depth of JSON text without building it.
func nesting(text []byte) (deepest int) {
	depth, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case inString:
		case c == '{' || c == '[':
			depth++
			deepest = max(deepest, depth)
		case c == '}' || c == ']':
			depth--
		}
	}
	return deepest
}
