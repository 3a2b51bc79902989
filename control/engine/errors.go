package engine

import (
	"errors"
	"fmt"
	"net/http"
)

// Error is a refusal that the caller can act on. Any other error is the server's fault.
type Error struct {
	Status int
	// Type is Neutron's name for the error, which some clients match on.
	Type    string
	Message string
}

func (e *Error) Error() string { return e.Message }

// Refuse makes an Error.
func Refuse(status int, errorType, format string, arguments ...any) error {
	return &Error{status, errorType, fmt.Sprintf(format, arguments...)}
}

// BadRequest refuses a request for its form.
func BadRequest(format string, arguments ...any) error {
	return BadRequestAs("HTTPBadRequest", format, arguments...)
}

// BadRequestAs is BadRequest with a type of Neutron's own.
func BadRequestAs(errorType, format string, arguments ...any) error {
	return Refuse(http.StatusBadRequest, errorType, format, arguments...)
}

// Invalid refuses a well-formed request for its meaning.
func Invalid(format string, arguments ...any) error {
	return BadRequestAs("InvalidInput", "Invalid input for operation: "+format, arguments...)
}

// Forbidden refuses a request for who made it.
func Forbidden(format string, arguments ...any) error {
	return Refuse(http.StatusForbidden, "PolicyNotAuthorized", format, arguments...)
}

// NotFound says that something does not exist, or that the caller may not know of it.
func NotFound(errorType, format string, arguments ...any) error {
	return Refuse(http.StatusNotFound, errorType, format, arguments...)
}

// Conflict refuses a request for the state of other objects.
func Conflict(errorType, format string, arguments ...any) error {
	return Refuse(http.StatusConflict, errorType, format, arguments...)
}

// HasStatus reports whether an error is a refusal with an HTTP status.
func HasStatus(err error, status int) bool {
	var refusal *Error
	return errors.As(err, &refusal) && refusal.Status == status
}
