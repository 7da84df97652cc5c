// Package apierror defines the errors that the API reports, with their HTTP statuses and codes.
package apierror

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"syscall"

	"rollcage.dev/agent/internal/bounded"
)

const maxMessageBytes = 8 << 10

// kind is an error that the API has a code for.
type kind struct {
	status     int
	code, text string
}

func (k *kind) Error() string { return k.text }

var (
	ErrBadRequest   error = &kind{http.StatusBadRequest, "BadRequest", "bad request"}
	ErrUnauthorized error = &kind{http.StatusUnauthorized, "Unauthorized", "this pod's token is required"}
	ErrBadMethod    error = &kind{http.StatusMethodNotAllowed, "BadRequest", "method not allowed"}
	ErrTooLarge     error = &kind{http.StatusRequestEntityTooLarge, "TooLarge", "too large"}
	ErrTooMany      error = &kind{http.StatusTooManyRequests, "TooMany", "too many"}
	ErrNotStarted   error = &kind{http.StatusConflict, "NotStarted", "the command that this request belongs to has not started"}
	ErrEnded        error = &kind{http.StatusGone, "Ended", "the command that this request belongs to has ended"}
	ErrUnlike       error = &kind{http.StatusConflict, "Unlike", "this differs from the sandbox that ran setup"}
	ErrNoListener   error = &kind{http.StatusConflict, "ConnectionRefused", "nothing listens"}
)

// Body is the JSON of an error response.
type Body struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// Classify gives the HTTP status and the body that report err.
func Classify(err error) (int, Body) {
	message := bounded.TruncateMiddle(err.Error(), maxMessageBytes)
	switch known := new(kind); {
	case errors.As(err, &known):
		return known.status, Body{known.code, message}
	case errors.Is(err, fs.ErrNotExist):
		return http.StatusNotFound, Body{"NotFound", message}
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return http.StatusForbidden, Body{"PermissionDenied", message}
	case errors.Is(err, syscall.EISDIR):
		return http.StatusConflict, Body{"IsADirectory", message}
	case errors.Is(err, syscall.ENOTDIR):
		return http.StatusConflict, Body{"NotADirectory", message}
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return http.StatusInsufficientStorage, Body{"NoSpace", message}
	}
	return http.StatusUnprocessableEntity, Body{"Failed", message}
}

func BadRequest(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrBadRequest, fmt.Sprintf(format, args...))
}

// FromBody is for a request's body that could not be read.
func FromBody(err error) error {
	var over *http.MaxBytesError
	if errors.As(err, &over) {
		return fmt.Errorf("%w: the body may have %d bytes", ErrTooLarge, over.Limit)
	}
	return BadRequest("%v", err)
}
