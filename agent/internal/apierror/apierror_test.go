package apierror

import (
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"rollcage.dev/agent/internal/agenttest/assert"
)

func TestEachCauseHasItsStatusAndCode(t *testing.T) {
	for cause, want := range map[error]string{
		ErrBadRequest:   "400 BadRequest",
		ErrUnauthorized: "401 Unauthorized",
		syscall.EACCES:  "403 PermissionDenied",
		syscall.EROFS:   "403 PermissionDenied",
		syscall.ENOENT:  "404 NotFound",
		ErrBadMethod:    "405 BadRequest",
		ErrNotStarted:   "409 NotStarted",
		ErrNoListener:   "409 ConnectionRefused",
		syscall.EISDIR:  "409 IsADirectory",
		syscall.ENOTDIR: "409 NotADirectory",
		ErrEnded:        "410 Ended",
		ErrTooLarge:     "413 TooLarge",
		syscall.EIO:     "422 Failed",
		ErrTooMany:      "429 TooMany",
		syscall.ENOSPC:  "507 NoSpace",
		syscall.EDQUOT:  "507 NoSpace",
	} {
		status, body := Classify(&fs.PathError{Op: "write", Path: "x", Err: cause})
		assert.Equal(t, fmt.Sprint(status, " ", body.Code), want)
		assert.Equal(t, body.Message, "write x: "+cause.Error())
	}
}

func TestALongMessageKeepsItsCause(t *testing.T) {
	_, body := Classify(fmt.Errorf("%s: %w", strings.Repeat("é", maxMessageBytes), ErrTooMany))
	assert.Equal(t, len(body.Message) <= maxMessageBytes && utf8.ValidString(body.Message), true)
	assert.Equal(t, strings.HasSuffix(body.Message, ": too many"), true)
}
