package cni

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/gophercloud/gophercloud/v2"
)

// The specification leaves the codes from 100 up to plugins.
const (
	// CodeExhausted means that a quota is full, or that a network has no address left.
	CodeExhausted uint = 100 + iota
	// CodeInUse means that something else has the port, the address or the published port.
	CodeInUse
	// CodeBroken means that an attachment is not as ADD left it.
	CodeBroken
)

// failure is an error with its CNI code. Unlike types.Error it may be wrapped, which skel would undo.
type failure struct {
	code uint
	error
}

func (f failure) Unwrap() error { return f.error }

func failf(code uint, format string, arguments ...any) error {
	return failure{code, fmt.Errorf(format, arguments...)}
}

func badConfig(format string, arguments ...any) error {
	return failf(types.ErrInvalidNetworkConfig, format, arguments...)
}

func codeOf(err error) uint {
	if f, ok := errors.AsType[failure](err); ok {
		return f.code
	}
	return types.ErrInternal
}

func cniError(err error) error {
	if err == nil {
		return nil
	}
	return types.NewError(codeOf(err), strings.ReplaceAll(err.Error(), "\n", "; "), "")
}

// explain turns the error of a request to the server into what was tried, the cause and a code. Nil stays nil.
func explain(err error, format string, arguments ...any) error {
	if err == nil {
		return nil
	}
	attempt := fmt.Sprintf(format, arguments...)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, unanswered := errors.AsType[*url.Error](err)
	response, refused := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err)
	switch {
	case refused:
		code, reason := readRefusal(response)
		return failf(code, "%s: %s", attempt, reason)
	case untrusted:
		return badConfig("%s: the server's certificate is not trusted (set cacert to a copy of its ca.pem, and auth_url to a name that it has): %w", attempt, err)
	case unanswered || errors.Is(err, context.DeadlineExceeded):
		return failf(types.ErrTryAgainLater, "%s: cannot reach the server (start it, or correct auth_url): %w", attempt, err)
	}
	return fmt.Errorf("%s: %w", attempt, err)
}

func readRefusal(response gophercloud.ErrUnexpectedResponseCode) (code uint, reason string) {
	var body struct {
		NeutronError, Error struct{ Type, Message string }
	}
	_ = json.Unmarshal(response.Body, &body) // A proxy's answer has only its status.
	reason = cmp.Or(body.NeutronError.Message, body.Error.Message, fmt.Sprintf("%s answered with status %d", response.URL, response.Actual))
	switch status, kind := response.Actual, body.NeutronError.Type; {
	case kind == "OverQuota" || kind == "IpAddressGenerationFailure":
		return CodeExhausted, reason
	case status == http.StatusUnauthorized:
		return types.ErrInvalidNetworkConfig, "the server refuses the application credential, which is mistyped, expired or deleted: create another"
	case status == http.StatusConflict || strings.Contains(reason, "already has the"): // Neutron's answer to a taken public port is a 400.
		return CodeInUse, reason
	case status == http.StatusPreconditionFailed:
		return types.ErrTryAgainLater, "something else changed it meanwhile: try again"
	case status == http.StatusTooManyRequests || status >= http.StatusInternalServerError:
		return types.ErrTryAgainLater, reason
	}
	return types.ErrInvalidNetworkConfig, reason
}

func unlessGone(err error) error {
	if gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
		return nil
	}
	return err
}

// await repeats try until it succeeds. If ctx ends first, the error is what try last said in time.
func await(ctx context.Context, try func() error) error {
	const interval = 25 * time.Millisecond
	var reason error
	for {
		err := try()
		if err == nil {
			return nil
		}
		if reason == nil || ctx.Err() == nil {
			reason = err
		}
		select {
		case <-ctx.Done():
			return failf(types.ErrTryAgainLater, "gave up waiting: %w", reason)
		case <-time.After(interval):
		}
	}
}
