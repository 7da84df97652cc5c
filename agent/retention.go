package main

import (
	"container/list"
	"sync"
	"sync/atomic"
)

const (
	maxHeldBytes     = 256 << 20
	maxRetainedBytes = 64 << 20
	// Covers the last output and the bookkeeping, which outweigh a few bytes of output.
	leastRetainedCost = 16 << 10
)

// retention bounds the memory that output takes. Output is held while its command runs or a caller
// is reading it. After that it is retained, until newer output needs the room.
type retention struct {
	onChange func(totalBytes int64) // or nil
	held     atomic.Int64
	retained atomic.Int64

	mu                     sync.Mutex
	delivered, undelivered list.List // of *capture, oldest first
}

func (r *retention) grow(count int64, regardless bool) bool {
	if r.held.Add(count) > maxHeldBytes && !regardless {
		r.held.Add(-count)
		return false
	}
	r.changed()
	return true
}

func (r *retention) changed() {
	if r.onChange != nil {
		r.onChange(r.held.Load() + r.retained.Load())
	}
}

// peek is nil if the output was dropped.
func (r *retention) peek(c *command) *capture {
	r.mu.Lock()
	defer r.mu.Unlock()
	return c.capture
}

// hold keeps the output until release. It is nil if the output was dropped.
func (r *retention) hold(c *command) *capture {
	r.mu.Lock()
	defer r.mu.Unlock()
	kept := c.capture
	if kept == nil {
		return nil
	}
	if kept.holders++; kept.holders == 1 {
		r.unlist(kept)
		r.held.Add(kept.size())
	}
	return kept
}

func (r *retention) release(kept *capture, deliveredWhole bool) {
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
		kept.command.capture = nil
		return
	}
	kept.place = r.queueOf(kept).PushBack(kept)
	r.retained.Add(retainedCost(kept))
	for r.retained.Load() > maxRetainedBytes {
		oldest := r.delivered.Front()
		if oldest == nil {
			oldest = r.undelivered.Front()
		}
		dropped := oldest.Value.(*capture)
		r.unlist(dropped)
		dropped.command.capture = nil
	}
}

func (r *retention) unlist(kept *capture) {
	r.queueOf(kept).Remove(kept.place)
	r.retained.Add(-retainedCost(kept))
}

func (r *retention) queueOf(kept *capture) *list.List {
	if kept.delivered {
		return &r.delivered
	}
	return &r.undelivered
}

func retainedCost(kept *capture) int64 {
	return max(kept.size(), leastRetainedCost)
}
