// Package output captures and logs what commands write, within limits on memory and on the log.
package output

import (
	"container/list"
	"io"
	"sync"
	"sync/atomic"
)

const (
	tailBytes           = 4 << 10
	journalExcerptBytes = 16 << 10
)

// The streams of a capture.
const (
	Stdout = iota
	Stderr
	StreamCount
)

// Capture is what is kept of a command's output.
type Capture struct {
	log   io.Writer
	echo  *Capture // that of the driven command it belongs to, or nil
	allow func(have, more int64) bool

	mu       sync.Mutex
	streams  [StreamCount]headTail // for the caller, as they were written
	excerpts [StreamCount]headTail // for the journal
	combined headTail              // the end of both streams
	grown    chan struct{}

	live       *live // or nil
	progressed sync.Cond

	// Guarded by Retention.mu.
	slot      *Slot
	holders   int
	delivered bool
	element   *list.Element
}

// NewCapture fills the slot with a capture that is held once, and keeps limit bytes of each stream.
// A rationed one keeps less when memory is short. The tail of echo, unless nil, gets a copy.
func (r *Retention) NewCapture(into *Slot, limit int64, rationed bool, log io.Writer, echo *Capture) *Capture {
	kept := newHeadTail(limit/2, limit-limit/2)
	if limit == 0 {
		kept = newHeadTail(0, tailBytes)
	}
	excerpt := newHeadTail(journalExcerptBytes, journalExcerptBytes)
	into.capture = &Capture{
		slot: into, holders: 1, log: LimitLog(log), echo: echo, combined: newHeadTail(0, tailBytes),
		streams: [...]headTail{kept, kept}, excerpts: [...]headTail{excerpt, excerpt},
		// Every stream gets a little, however much the others hold.
		allow: func(have, more int64) bool { return r.grow(more, !rationed || have < tailBytes) },
	}
	return into.capture
}

// keep takes output as it was written.
func (c *Capture) keep(stream int, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.awaitReaderLocked(stream)
	before := c.readableLocked(stream)
	c.streams[stream].write(data, c.allow)
	if c.grown != nil && c.readableLocked(stream) > before {
		close(c.grown)
		c.grown = nil
	}
}

// record takes output that has been redacted.
func (c *Capture) record(stream int, data []byte) {
	c.mu.Lock()
	c.excerpts[stream].write(data, nil)
	c.mu.Unlock()
	c.addToTail(data)
	if c.echo != nil {
		c.echo.addToTail(data)
	}
}

func (c *Capture) addToTail(data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.combined.write(data[max(0, len(data)-tailBytes):], nil)
}

// readableLocked is how far a stream can be read before its command has ended.
func (c *Capture) readableLocked(stream int) int64 {
	if c.live != nil {
		return c.streams[stream].total()
	}
	return c.streams[stream].head.written
}

// Grown is ready once either stream can be read beyond these offsets.
func (c *Capture) Grown(offsets [StreamCount]int64) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.readableLocked(Stdout) > offsets[Stdout] || c.readableLocked(Stderr) > offsets[Stderr] {
		ready := make(chan struct{})
		close(ready)
		return ready
	}
	if c.grown == nil {
		c.grown = make(chan struct{})
	}
	return c.grown
}

// AppendFrom appends up to limit adjoining bytes of a stream, the first kept at or after offset, and
// returns the offset at which they begin.
func (c *Capture) AppendFrom(into []byte, stream int, offset, limit int64, withTail bool) ([]byte, int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	longer, start := c.streams[stream].appendFrom(into, offset, limit, withTail || c.live != nil)
	if c.live != nil {
		c.live.taken[stream] = max(c.live.taken[stream], start+int64(len(longer)-len(into)))
		c.progressed.Broadcast()
	}
	return longer, start
}

// Tail is the last 4 KiB of both streams together.
func (c *Capture) Tail() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.combined.joined()
}

// Totals counts what was written, kept or not.
func (c *Capture) Totals() (out, err int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.streams[Stdout].total(), c.streams[Stderr].total()
}

func (c *Capture) size() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.streams[Stdout].size() + c.streams[Stderr].size()
}

// Excerpt is the start and the end of a stream, and where they meet if something is missing there.
func (c *Capture) Excerpt(stream int) (text []byte, gap int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	kept := &c.excerpts[stream]
	if kept.total() > kept.size() {
		gap = kept.head.size()
	}
	return kept.joined(), gap
}

func (c *Capture) DropExcerpts() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.excerpts = [StreamCount]headTail{}
}

const (
	maxHeldBytes     = 256 << 20
	maxRetainedBytes = 64 << 20
	// Covers the last output and the bookkeeping, which outweigh a few bytes of output.
	leastRetainedCost = 16 << 10
)

// Retention bounds the memory that output takes. Output is held while its command runs or a caller
// is reading it. After that it is retained, until newer output needs the room.
type Retention struct {
	OnChange func(totalBytes int64) // or nil
	held     atomic.Int64
	retained atomic.Int64

	mu                     sync.Mutex
	delivered, undelivered list.List // of *capture, oldest first
}

// Slot refers to a capture until that is dropped.
type Slot struct {
	capture *Capture // guarded by Retention.mu
}

func (r *Retention) grow(count int64, regardless bool) bool {
	if r.held.Add(count) > maxHeldBytes && !regardless {
		r.held.Add(-count)
		return false
	}
	r.changed()
	return true
}

func (r *Retention) changed() {
	if r.OnChange != nil {
		r.OnChange(r.held.Load() + r.retained.Load())
	}
}

// Peek is nil if the output was dropped.
func (r *Retention) Peek(s *Slot) *Capture {
	r.mu.Lock()
	defer r.mu.Unlock()
	return s.capture
}

// Hold keeps the output until Release. It is nil if the output was dropped.
func (r *Retention) Hold(s *Slot) *Capture {
	r.mu.Lock()
	defer r.mu.Unlock()
	kept := s.capture
	if kept == nil {
		return nil
	}
	if kept.holders++; kept.holders == 1 {
		r.dequeue(kept)
		r.held.Add(kept.size())
	}
	return kept
}

// Release ends one hold. Output that a caller has read whole is dropped first.
func (r *Retention) Release(kept *Capture, deliveredWhole bool) {
	if kept == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	kept.delivered = kept.delivered || deliveredWhole
	if kept.holders--; kept.holders > 0 {
		return
	}
	defer r.changed()
	size := kept.size()
	r.held.Add(-size)
	if size == 0 || size > maxRetainedBytes {
		kept.slot.capture = nil
		return
	}
	kept.element = r.queueOf(kept).PushBack(kept)
	r.retained.Add(retainedCost(kept))
	for r.retained.Load() > maxRetainedBytes {
		oldest := r.delivered.Front()
		if oldest == nil {
			oldest = r.undelivered.Front()
		}
		dropped := oldest.Value.(*Capture)
		r.dequeue(dropped)
		dropped.slot.capture = nil
	}
}

func (r *Retention) dequeue(kept *Capture) {
	r.queueOf(kept).Remove(kept.element)
	r.retained.Add(-retainedCost(kept))
}

func (r *Retention) queueOf(kept *Capture) *list.List {
	if kept.delivered {
		return &r.delivered
	}
	return &r.undelivered
}

func retainedCost(kept *Capture) int64 {
	return max(kept.size(), leastRetainedCost)
}
