package httpapi

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"rollcage.dev/agent/internal/account"
	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/glob"
	"rollcage.dev/agent/internal/scope"
)

const maxRequestBytes = 8 << 20

// request remembers what was wrong with the parameters that were read, so that a route checks once.
type request struct {
	*http.Request
	query  url.Values
	err    error
	during *scope.Scope // of the command that it belongs to, or nil
}

func newRequest(r *http.Request) *request {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		err = apierror.BadRequest("%v", err)
	}
	return &request{Request: r, query: query, err: err}
}

func (r *request) readJSON(into any) error {
	body, err := r.limitBody(maxRequestBytes)
	if err != nil {
		return err
	}
	text := bytes.NewBuffer(make([]byte, 0, max(r.ContentLength, 0)+bytes.MinRead))
	if _, err := text.ReadFrom(body); err != nil {
		return apierror.FromBody(err)
	}
	if err := json.Unmarshal(text.Bytes(), into); err != nil {
		return apierror.BadRequest("%v", err)
	}
	return nil
}

func (r *request) limitBody(limit int64) (io.Reader, error) {
	if r.ContentLength > limit {
		return nil, apierror.FromBody(&http.MaxBytesError{Limit: limit})
	}
	return http.MaxBytesReader(nil, r.Body, limit), nil
}

func (r *request) number(name string, base int, fallback, most int64) int64 {
	if !r.query.Has(name) {
		return fallback
	}
	value, err := strconv.ParseUint(r.query.Get(name), base, 63)
	if err != nil || int64(value) > most {
		r.err = apierror.BadRequest("%s must be a number from 0 to %s", name, strconv.FormatInt(most, base))
		return fallback
	}
	return int64(value)
}

func (r *request) offset(name string) int64 {
	return r.number(name, 10, 0, math.MaxInt64)
}

func (r *request) flag(name string) bool {
	return r.number(name, 10, 0, 1) == 1
}

func (r *request) seconds(name string, most int64) time.Duration {
	return time.Duration(r.number(name, 10, 0, most)) * time.Second
}

func (r *request) mode() uint32 {
	return uint32(r.number("mode", 8, 0o644, 0o177777))
}

func (r *request) limit() int64 {
	return r.number("limit", 10, math.MaxInt64, math.MaxInt64)
}

func (r *request) selection() glob.Selection {
	return glob.Selection{Include: r.globs("include"), Exclude: r.globs("exclude")}
}

func (r *request) globs(name string) (globs []glob.Pattern) {
	for _, text := range r.query[name] {
		parsed, err := glob.Parse(text)
		if err != nil {
			r.err = apierror.BadRequest("%s %q: %v", name, text, err)
			return nil
		}
		globs = append(globs, parsed)
	}
	return globs
}

// user is nil when none is named.
func (r *request) user() *account.User {
	acct, err := account.Lookup(r.query.Get("user"))
	if err != nil {
		r.err = apierror.BadRequest("%v", err)
	}
	return acct
}

// receive has store read the body as the named user, unless a parameter was wrong.
func (r *request) receive(store func(io.Reader) error) error {
	acct := r.user()
	if r.err != nil {
		return r.err
	}
	return r.during.Receive(r.Body, func(body io.Reader) error {
		return acct.Do(func() error { return store(body) })
	})
}

func writeJSON(w http.ResponseWriter, body any) error {
	w.Header().Set("Content-Type", "application/json")
	json.NewEncoder(w).Encode(body) // fails only when the caller has gone
	return nil
}

func writeError(w http.ResponseWriter, err error) {
	status, body := apierror.Classify(err)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	writeJSON(w, body)
}

// abortConnection breaks the connection, for when any answer would be taken for more than it is.
func abortConnection() {
	panic(http.ErrAbortHandler)
}
