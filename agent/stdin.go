package main

import (
	"context"
	"io"
	"net/http"
	"os"
	"sync/atomic"
)

const maxStdinRequestBytes = 4 << 20

// stdinFeed delivers each byte once. Requests take turns piece by piece and never hold the turn
// while they read the network, so a retry gets past an earlier copy whose connection has stalled.
type stdinFeed struct {
	pipe      *os.File
	turn      chan struct{}
	delivered atomic.Int64
	unwanted  atomic.Bool // the command has ended or closed its end, or expects no requests
}

func feedStdin(pipe *os.File, first []byte, follows bool) *stdinFeed {
	f := &stdinFeed{pipe: pipe, turn: make(chan struct{}, 1)}
	f.unwanted.Store(!follows)
	if len(first) > 0 {
		f.turn <- struct{}{}
		go func() {
			pipe.Write(first)
			if !follows {
				pipe.Close()
			}
			<-f.turn
		}()
	}
	return f
}

// abandon also frees a writer that is blocked on the pipe.
func (f *stdinFeed) abandon() {
	if f != nil {
		f.unwanted.Store(true)
		f.pipe.Close()
	}
}

func (f *stdinFeed) closed() bool {
	return f == nil || f.unwanted.Load()
}

func (f *stdinFeed) deliver(ctx context.Context, body io.Reader, offset int64, last bool) error {
	if f.closed() {
		return nil
	}
	if delivered := f.delivered.Load(); offset > delivered {
		return badRequest("offset %d is beyond the %d bytes delivered", offset, delivered)
	}
	space := buffers.Get().(*buffer)
	defer buffers.Put(space)
	for !f.closed() {
		n, err := body.Read(space[:])
		if err != nil && err != io.EOF {
			return bodyError(err)
		}
		select {
		case f.turn <- struct{}{}:
		case <-ctx.Done():
			hangUp()
		}
		f.writeAt(space[:n], offset)
		if last && err == io.EOF {
			f.pipe.Close()
		}
		<-f.turn
		if err == io.EOF {
			break
		}
		offset += int64(n)
	}
	return nil
}

func (f *stdinFeed) writeAt(piece []byte, offset int64) {
	known := f.delivered.Load() - offset
	if f.closed() || known >= int64(len(piece)) {
		return
	}
	n, err := f.pipe.Write(piece[known:])
	f.delivered.Add(int64(n))
	if err != nil {
		f.abandon()
	}
}

func (all *commands) serveStdin(w http.ResponseWriter, r *http.Request, _ *scope) error {
	q := queryOf(r)
	offset, last := q.offset("offset"), q.flag("last")
	if q.err != nil {
		return q.err
	}
	body, err := limitBody(r, maxStdinRequestBytes)
	if err != nil {
		return err
	}
	c, err := all.find(r.PathValue("id"))
	if err != nil {
		return err
	}
	feed := all.runOf(c).stdin()
	if err := feed.deliver(r.Context(), body, offset, last); err != nil {
		return err
	}
	io.Copy(io.Discard, body)
	return answer(w, map[string]bool{"closed": feed.closed()})
}

// stdin is nil if the command has ended or has none.
func (r *run) stdin() *stdinFeed {
	if r == nil {
		return nil
	}
	<-r.started
	if r.process == nil {
		return nil
	}
	return r.process.stdin
}
