package probe

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const (
	userAgent = "neutrino-probe"
	// longestHeader bounds what a member can make the agent read.
	longestHeader = 64 << 10
)

// httpExchange is written by hand because net/http cannot send HTTP/1.0, the default.
type httpExchange struct {
	request  []byte
	expected []codeRange
	tls      *tls.Config
}

type codeRange struct{ low, high int }

func newHTTPExchange(target Target) (*httpExchange, error) {
	monitor := target.Monitor
	method, path := cmp.Or(monitor.HTTPMethod, http.MethodGet), cmp.Or(monitor.URLPath, "/")
	version, host := cmp.Or(monitor.HTTPVersion, "1.0"), cmp.Or(monitor.DomainName, target.Address.String())
	for _, word := range []string{method, path, monitor.DomainName} {
		if strings.ContainsFunc(word, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return nil, fmt.Errorf("%q cannot be put in an HTTP request: use printable ASCII with no spaces", word)
		}
	}
	if version != "1.0" && version != "1.1" {
		return nil, fmt.Errorf("the HTTP version is %q: use 1.0 or 1.1", version)
	}
	expected, err := parseCodes(cmp.Or(monitor.ExpectedCodes, "200"))
	if err != nil {
		return nil, err
	}
	request := fmt.Sprintf("%s %s HTTP/%s\r\nHost: %s\r\nUser-Agent: %s\r\nConnection: close\r\n", method, path, version, host, userAgent)
	if method == http.MethodPost || method == http.MethodPut || method == http.MethodPatch {
		request += "Content-Length: 0\r\n"
	}
	exchange := &httpExchange{request: []byte(request + "\r\n"), expected: expected}
	if monitor.Type == "HTTPS" || target.TLS {
		exchange.tls = tlsConfig(monitor)
	}
	if file := target.CertificateFile; file != "" && exchange.tls != nil {
		exchange.tls.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			certificate, err := tls.LoadX509KeyPair(file, file)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", errLocal, err)
			}
			return &certificate, nil
		}
	}
	return exchange, nil
}

func parseCodes(text string) ([]codeRange, error) {
	var ranges []codeRange
	for item := range strings.SplitSeq(text, ",") {
		first, last, isRange := strings.Cut(item, "-")
		if !isRange {
			last = first
		}
		low, lowErr := strconv.Atoi(strings.TrimSpace(first))
		high, highErr := strconv.Atoi(strings.TrimSpace(last))
		if lowErr != nil || highErr != nil || low > high {
			return nil, fmt.Errorf("the expected codes are %q: write 200, or 200,202, or 200-204", text)
		}
		ranges = append(ranges, codeRange{low, high})
	}
	return ranges, nil
}

func (e *httpExchange) run(conn net.Conn) error {
	if e.tls != nil {
		conn = tls.Client(conn, e.tls)
	}
	if _, err := conn.Write(e.request); err != nil {
		return err
	}
	code, err := readStatus(bufio.NewReader(io.LimitReader(conn, longestHeader)))
	if err == nil && !slices.ContainsFunc(e.expected, func(r codeRange) bool { return r.low <= code && code <= r.high }) {
		return fmt.Errorf("unexpected HTTP status %d", code)
	}
	return err
}

// readStatus skips interim responses, and leaves the body unread.
func readStatus(reader *bufio.Reader) (int, error) {
	for {
		response, err := http.ReadResponse(reader, nil) //nolint:bodyclose // Closing would read the body; the socket is closed instead.
		if err != nil {
			const longestQuote = 200
			return 0, fmt.Errorf("no HTTP response: %.*s", longestQuote, err.Error())
		}
		if response.StatusCode >= http.StatusOK || response.StatusCode == http.StatusSwitchingProtocols {
			return response.StatusCode, nil
		}
	}
}
