package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"syscall"
	"unicode/utf8"
)

const maxMessageBytes = 8 << 10

var (
	errBadRequest   = errors.New("bad request")
	errUnauthorized = errors.New("this pod's token is required")
	errBadMethod    = errors.New("method not allowed")
	errTooLarge     = errors.New("too large")
	errTooMany      = errors.New("too many")
	errNotStarted   = errors.New("the command that this request belongs to has not started")
	errEnded        = errors.New("the command that this request belongs to has ended")
	errNoListener   = errors.New("nothing listens")
)

var refusalCodes = []struct {
	cause  error
	status int
	code   string
}{
	{errBadRequest, http.StatusBadRequest, "BadRequest"},
	{errUnauthorized, http.StatusUnauthorized, "Unauthorized"},
	{errBadMethod, http.StatusMethodNotAllowed, "BadRequest"},
	{errTooLarge, http.StatusRequestEntityTooLarge, "TooLarge"},
	{errTooMany, http.StatusTooManyRequests, "TooMany"},
	{errNotStarted, http.StatusConflict, "NotStarted"},
	{errEnded, http.StatusGone, "Ended"},
	{errNoListener, http.StatusConflict, "ConnectionRefused"},
	{fs.ErrNotExist, http.StatusNotFound, "NotFound"},
	{fs.ErrPermission, http.StatusForbidden, "PermissionDenied"},
	{syscall.EROFS, http.StatusForbidden, "PermissionDenied"},
	{syscall.EISDIR, http.StatusConflict, "IsADirectory"},
	{syscall.ENOTDIR, http.StatusConflict, "NotADirectory"},
	{syscall.ENOSPC, http.StatusInsufficientStorage, "NoSpace"},
	{syscall.EDQUOT, http.StatusInsufficientStorage, "NoSpace"},
}

type refusal struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func classify(err error) (int, refusal) {
	message := shorten(err.Error(), maxMessageBytes)
	for _, known := range refusalCodes {
		if errors.Is(err, known.cause) {
			return known.status, refusal{known.code, message}
		}
	}
	return http.StatusUnprocessableEntity, refusal{"Failed", message}
}

func refuse(w http.ResponseWriter, err error) {
	status, body := classify(err)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	json.NewEncoder(w).Encode(body)
}

func badRequest(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errBadRequest, fmt.Sprintf(format, args...))
}

// shorten cuts from the middle, since an error ends with its cause.
func shorten(message string, limit int) string {
	if len(message) <= limit {
		return message
	}
	const gap = "..."
	half := (limit - len(gap)) / 2
	return cut(message, half) + gap + strings.ToValidUTF8(message[len(message)-half:], "")
}

// cut keeps whole characters, in a copy that does not hold the original in memory.
func cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for limit > 0 && !utf8.RuneStart(text[limit]) {
		limit--
	}
	return strings.Clone(text[:limit])
}
