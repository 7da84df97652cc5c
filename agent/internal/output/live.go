package output

// A live stream may be this far ahead of its reader. The rest of what is kept is room for the
// pipe's last contents, and for a reader that attaches again.
const (
	liveKeptBytes = 4 << 20
	liveLeadBytes = liveKeptBytes / 2
)

// live is the state of a capture that keeps only its latest output, all of which can be read as it
// comes. It is guarded by Capture.mu.
type live struct {
	taken    [StreamCount]int64 // by the furthest reader
	readers  int
	hadOne   bool
	draining bool
}

// MakeLive must come before any output.
func (c *Capture) MakeLive() {
	c.live = new(live)
	c.progressed.L = &c.mu
	for stream := range c.streams {
		c.streams[stream] = newHeadTail(0, liveKeptBytes)
	}
}

// AddReader holds a live command back whenever its readers fall behind, until leave is called.
func (c *Capture) AddReader(offsets [StreamCount]int64) (leave func()) {
	c.changeLive(func(l *live) {
		l.readers, l.hadOne = l.readers+1, true
		for stream, offset := range offsets {
			l.taken[stream] = max(l.taken[stream], offset)
		}
	})
	return func() { c.changeLive(func(l *live) { l.readers-- }) }
}

// StopWaiting lets the last output of a command that has ended in, whatever its readers do.
func (c *Capture) StopWaiting() {
	c.changeLive(func(l *live) { l.draining = true })
}

func (c *Capture) changeLive(change func(*live)) {
	if c != nil && c.live != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		change(c.live)
		c.progressed.Broadcast()
	}
}

// awaitReaderLocked also waits for the first reader, whose request started the command.
func (c *Capture) awaitReaderLocked(stream int) {
	for l := c.live; l != nil && !l.draining && (l.readers > 0 || !l.hadOne); c.progressed.Wait() {
		if c.streams[stream].total()-l.taken[stream] < liveLeadBytes {
			return
		}
	}
}
