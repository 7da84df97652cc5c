package main

import (
	"io"
	"net/http"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

const (
	bufferBytes = 32 << 10
	// With the binary's own pages, this stays under 64 MiB.
	heapBeyondOutput = 44 << 20
	shrinkDelay      = 10 * time.Second
)

type buffer = [bufferBytes]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func copyPooled(to io.Writer, from io.Reader) (int64, error) {
	space := buffers.Get().(*buffer)
	defer buffers.Put(space)
	// The wrappers hide ReadFrom and WriteTo, which would allocate buffers of their own.
	return io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, space[:])
}

// fitHeap stops the collector from letting garbage grow as large as the output that is held. The
// agent shares the sandbox's memory limit with the policy.
func fitHeap(outputBytes int64) {
	debug.SetMemoryLimit(outputBytes + heapBeyondOutput)
}

// shrinkAfter hands memory back some time after a request, which the runtime takes minutes to do.
func shrinkAfter(next http.Handler) http.Handler {
	var planned atomic.Bool
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r)
		if planned.CompareAndSwap(false, true) {
			time.AfterFunc(shrinkDelay, func() {
				planned.Store(false)
				debug.FreeOSMemory()
			})
		}
	})
}
