package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"strconv"
)

const maxRequestBytes = 8 << 20

func decode(r *http.Request, into any) error {
	body, err := limitBody(r, maxRequestBytes)
	if err != nil {
		return err
	}
	text := bytes.NewBuffer(make([]byte, 0, max(r.ContentLength, 0)+bytes.MinRead))
	if _, err := text.ReadFrom(body); err != nil {
		return bodyError(err)
	}
	if err := json.Unmarshal(text.Bytes(), into); err != nil {
		return badRequest("%v", err)
	}
	return nil
}

func limitBody(r *http.Request, limit int64) (io.Reader, error) {
	if r.ContentLength > limit {
		return nil, bodyError(&http.MaxBytesError{Limit: limit})
	}
	return http.MaxBytesReader(nil, r.Body, limit), nil
}

func bodyError(err error) error {
	var over *http.MaxBytesError
	if errors.As(err, &over) {
		return fmt.Errorf("%w: the body may have %d bytes", errTooLarge, over.Limit)
	}
	return badRequest("%v", err)
}

// query reads parameters and remembers what was wrong with them, so that a route checks once.
type query struct {
	url.Values
	err error
}

func queryOf(r *http.Request) *query {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		err = badRequest("%v", err)
	}
	return &query{values, err}
}

func (q *query) number(name string, base int, fallback, most int64) int64 {
	if !q.Has(name) {
		return fallback
	}
	value, err := strconv.ParseUint(q.Get(name), base, 63)
	if err != nil || int64(value) > most {
		q.err = badRequest("%s must be a number from 0 to %s", name, strconv.FormatInt(most, base))
		return fallback
	}
	return int64(value)
}

func (q *query) offset(name string) int64 {
	return q.number(name, 10, 0, math.MaxInt64)
}

func (q *query) flag(name string) bool {
	return q.number(name, 10, 0, 1) == 1
}

func (q *query) globs(name string) (globs []glob) {
	for _, text := range q.Values[name] {
		parsed, err := parseGlob(text)
		if err != nil {
			q.err = badRequest("%s %q: %v", name, text, err)
			return nil
		}
		globs = append(globs, parsed)
	}
	return globs
}

// user is nil when none is named.
func (q *query) user() *account {
	who, err := findAccount(q.Get("user"))
	if err != nil {
		q.err = badRequest("%v", err)
	}
	return who
}
