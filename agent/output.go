package main

import (
	"bytes"
	"io"
	"sync"
)

const (
	tailBytes = 4 << 10
	// The kubelet counts a container's log against its disk limit.
	maxLoggedBytes = 10 << 20
	// The runtime spends time and disk on each line, and a command waits for it.
	maxLoggedLines = 50_000
	logCutNotice   = "\n[rollcage: no more of this output is logged]\n"
)

// output copies a command's stdout and stderr to the container's log and keeps their end.
type output struct {
	log io.Writer

	mu     sync.Mutex
	tail   []byte
	logged int
	lines  int
}

func (o *output) Write(data []byte) (int, error) {
	o.keep(data)
	o.print(data)
	return len(data), nil
}

func (o *output) keep(data []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	data = data[max(0, len(data)-tailBytes):]
	if excess := len(o.tail) + len(data) - tailBytes; excess > 0 {
		o.tail = o.tail[:copy(o.tail, o.tail[excess:])]
	}
	o.tail = append(o.tail, data...)
}

func (o *output) print(data []byte) {
	o.mu.Lock()
	room := maxLoggedBytes - o.logged
	if room >= 0 && o.lines >= maxLoggedLines {
		room, o.logged = 0, maxLoggedBytes
	} else if room >= 0 {
		o.lines += bytes.Count(data, []byte("\n"))
	}
	o.logged += len(data)
	o.mu.Unlock()
	if room >= 0 {
		o.log.Write(data[:min(room, len(data))])
		if len(data) > room {
			io.WriteString(o.log, logCutNotice)
		}
	}
}

func (o *output) end() []byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	return append([]byte{}, o.tail...)
}
