package main

import (
	"container/list"
	"sync"
)

const (
	stdout = iota
	stderr
	streamCount
)

// capture is what is kept of a command's output.
type capture struct {
	output *output
	echo   *output // that of the driven command it belongs to, or nil
	allow  func(have, more int64) bool

	mu       sync.Mutex
	streams  [streamCount]headTail
	excerpts [streamCount]headTail // for the journal
	grown    chan struct{}

	// Guarded by retention.mu.
	command   *command
	holders   int
	delivered bool
	place     *list.Element
}

// newCapture is held once, by the command's run.
func newCapture(c *command, limit int64, budget *retention, rationed bool) *capture {
	kept := newHeadTail(limit/2, limit-limit/2)
	if limit == 0 {
		kept = newHeadTail(0, tailBytes)
	}
	excerpt := newHeadTail(journalExcerptBytes, journalExcerptBytes)
	return &capture{
		command: c, holders: 1,
		streams: [...]headTail{kept, kept}, excerpts: [...]headTail{excerpt, excerpt},
		// Every stream gets a little, however much the others hold.
		allow: func(have, more int64) bool { return budget.grow(more, !rationed || have < tailBytes) },
	}
}

func (c *capture) add(stream int, data []byte) {
	c.mu.Lock()
	kept := &c.streams[stream]
	headBefore := kept.head.written
	kept.write(data, c.allow)
	c.excerpts[stream].write(data, nil)
	if c.grown != nil && kept.head.written > headBefore {
		close(c.grown)
		c.grown = nil
	}
	c.mu.Unlock()
	if c.echo != nil {
		c.echo.keep(data)
	}
	c.output.Write(data)
}

// growth is ready once either head reaches beyond these offsets.
func (c *capture) growth(offsets [streamCount]int64) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.streams[stdout].head.written > offsets[stdout] || c.streams[stderr].head.written > offsets[stderr] {
		return alreadyDone
	}
	if c.grown == nil {
		c.grown = make(chan struct{})
	}
	return c.grown
}

var alreadyDone = func() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()

func (c *capture) appendFrom(into []byte, stream int, offset, limit int64, withTail bool) ([]byte, int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.streams[stream].appendFrom(into, offset, limit, withTail)
}

func (c *capture) totals() (out, err int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.streams[stdout].total(), c.streams[stderr].total()
}

func (c *capture) size() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.streams[stdout].size() + c.streams[stderr].size()
}

func (c *capture) joinedExcerpts() (out, err []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.excerpts[stdout].joined(), c.excerpts[stderr].joined()
}

func (c *capture) dropExcerpts() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.excerpts = [streamCount]headTail{}
}
