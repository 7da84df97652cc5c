package main

import (
	"context"
	"math"
	"net/http"
	"time"
)

const maxWait = time.Minute

func (all *commands) startRequested(r *http.Request) (*command, *capture, error) {
	spec, err := parseSpec(r)
	if err != nil {
		return nil, nil, err
	}
	return all.startOnce(r.PathValue("id"), r.Header.Get(duringHeader), spec)
}

func parseSpec(r *http.Request) (*commandSpec, error) {
	var spec commandSpec
	if err := decode(r, &spec); err != nil {
		return nil, err
	}
	return &spec, spec.validate()
}

func (all *commands) serveStart(w http.ResponseWriter, r *http.Request, _ *scope) error {
	c, held, err := all.startRequested(r)
	if err != nil {
		return err
	}
	defer all.retention.release(held, false)
	return answer(w, all.report(c))
}

// serveReport answers when the command has ended, or after ?wait= seconds.
func (all *commands) serveReport(w http.ResponseWriter, r *http.Request, _ *scope) error {
	q := queryOf(r)
	wait := time.Duration(q.number("wait", 10, 0, math.MaxUint16)) * time.Second
	if q.err != nil {
		return q.err
	}
	c, err := all.find(r.PathValue("id"))
	if err != nil {
		return err
	}
	patience, cancel := context.WithTimeout(r.Context(), min(wait, maxWait))
	defer cancel()
	all.awaitEnd(patience, c)
	return answer(w, all.report(c))
}

func (all *commands) serveCancel(w http.ResponseWriter, r *http.Request) error {
	c, err := all.cancel(r.PathValue("id"), r.Header.Get(duringHeader))
	if err != nil {
		return err
	}
	if !all.awaitEnd(r.Context(), c) {
		hangUp()
	}
	return answer(w, all.report(c))
}

func (all *commands) awaitEnd(ctx context.Context, c *command) (ended bool) {
	running := all.runOf(c)
	if running == nil {
		return true
	}
	select {
	case <-running.done:
		return true
	case <-ctx.Done():
		return false
	}
}
