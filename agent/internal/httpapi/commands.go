package httpapi

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"syscall"
	"time"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/command"
	"rollcage.dev/agent/internal/linux"
	"rollcage.dev/agent/internal/output"
	"rollcage.dev/agent/internal/proc"
	"rollcage.dev/agent/internal/service"
)

const (
	maxWait              = time.Minute
	maxStdinRequestBytes = 4 << 20
)

func (a *API) startRequested(r *request) (*command.Command, *output.Capture, error) {
	var spec command.Spec
	if err := r.readJSON(&spec); err != nil {
		return nil, nil, err
	}
	if spec.Service != "" {
		var err error
		if spec.Link, err = service.Find(spec.Service, r.Header.Get(tokenHeader)); err != nil {
			return nil, nil, err
		}
	}
	return a.Commands.Start(r.PathValue("id"), r.Header.Get(duringHeader), &spec)
}

func (a *API) serveStart(w http.ResponseWriter, r *request) error {
	c, held, err := a.startRequested(r)
	if err != nil {
		return err
	}
	defer a.Retention.Release(held, false)
	return a.writeReport(w, r, c)
}

// serveReport answers when the command has ended, or after ?wait= seconds.
func (a *API) serveReport(w http.ResponseWriter, r *request) error {
	wait := r.seconds("wait", math.MaxUint16)
	c, err := a.Commands.Find(r.PathValue("id"))
	if err = cmp.Or(r.err, err); err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(r.Context(), min(wait, maxWait))
	defer cancel()
	a.awaitEnd(limited, c)
	return a.writeReport(w, r, c)
}

func (a *API) serveCancel(w http.ResponseWriter, r *request) error {
	c, err := a.Commands.Cancel(r.PathValue("id"), r.Header.Get(duringHeader))
	if err != nil {
		return err
	}
	if !a.awaitEnd(r.Context(), c) {
		abortConnection()
	}
	return a.writeReport(w, r, c)
}

func (a *API) writeReport(w http.ResponseWriter, r *request, c *command.Command) error {
	report := a.Commands.Report(c)
	if report.Ended && !isOwnEnd(r.Context(), report) {
		abortConnection()
	}
	return writeJSON(w, report)
}

// A machine that shuts down signals every process at once, so a command may hear of it first.
const shutdownLag = 200 * time.Millisecond

// isOwnEnd is false while the agent is shutting down, when an end might be the shutdown's doing.
func isOwnEnd(request context.Context, report command.Report) bool {
	if report.Signal == int(syscall.SIGTERM) || report.ExitCode == proc.ExitTerminated {
		select {
		case <-request.Done():
		case <-time.After(shutdownLag):
		}
	}
	return request.Err() == nil
}

func (a *API) awaitEnd(ctx context.Context, c *command.Command) (ended bool) {
	running := a.Commands.RunOf(c)
	if running == nil {
		return true
	}
	select {
	case <-running.Done():
		return true
	case <-ctx.Done():
		return false
	}
}

func (a *API) serveStdin(w http.ResponseWriter, r *request) error {
	offset, last := r.offset("offset"), r.flag("last")
	body, tooLarge := r.limitBody(maxStdinRequestBytes)
	c, unknown := a.Commands.Find(r.PathValue("id"))
	if err := cmp.Or(r.err, tooLarge, unknown); err != nil {
		return err
	}
	feed := a.Commands.RunOf(c).Stdin()
	var err error
	if name := r.query.Get("piece"); name == "" {
		err = feed.Deliver(r.Context(), body, offset, last)
	} else if piece, unread := io.ReadAll(body); unread != nil {
		err = apierror.FromBody(unread)
	} else {
		err = feed.Append(r.Context(), name, piece, last)
	}
	if errors.Is(err, context.Canceled) {
		abortConnection()
	} else if err != nil {
		return err
	}
	io.Copy(io.Discard, body)
	return writeJSON(w, map[string]bool{"closed": feed.Closed()})
}

func (a *API) serveResize(_ http.ResponseWriter, r *request) error {
	var size linux.WindowSize
	c, unknown := a.Commands.Find(r.PathValue("id"))
	if err := cmp.Or(r.readJSON(&size), unknown); err != nil {
		return err
	}
	a.Commands.RunOf(c).Resize(size)
	return nil
}

func (a *API) serveList(w http.ResponseWriter, _ *request) error {
	return writeJSON(w, a.Commands.List())
}

func (a *API) serveVariables(_ http.ResponseWriter, r *request) error {
	var variables map[string]string
	if err := r.readJSON(&variables); err != nil {
		return err
	}
	return a.Commands.AddVariables(r.PathValue("id"), variables)
}

func (a *API) serveJournal(w http.ResponseWriter, r *request) error {
	var flush func() error
	if r.flag("follow") {
		flush = http.NewResponseController(w).Flush
	}
	if r.err != nil {
		return r.err
	}
	w.Header().Set("Content-Type", "application/jsonl")
	a.Journal.Send(r.Context(), w, flush)
	return nil
}
