package main

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	tailBytes = 4 << 10
	// The kubelet counts a container's log against its disk limit.
	maxLoggedBytes = 10 << 20
	// The most that a pipe holds, unless the machine's pipe-max-size was raised.
	maxPipeBytes = 1 << 20
	logCutNotice = "\n[rollcage: no more of this command's output is logged]\n"
)

// output copies a command's stdout and stderr to the container's log and keeps their end.
type output struct {
	log     io.Writer
	pipe    *os.File
	flushed chan struct{}

	mu    sync.Mutex
	tail  []byte
	total int
}

func collectOutput(pipe *os.File, log io.Writer) *output {
	o := &output{log: log, pipe: pipe, flushed: make(chan struct{})}
	go o.copy()
	return o
}

func (o *output) copy() {
	defer o.pipe.Close()
	_, err := io.Copy(o, struct{ io.Reader }{o.pipe})
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		close(o.flushed)
		return
	}
	o.pipe.SetReadDeadline(time.Time{})
	o.drain()
	close(o.flushed)
	io.Copy(o, struct{ io.Reader }{o.pipe}) // background processes must not get SIGPIPE
}

func (o *output) drain() {
	raw, err := o.pipe.SyscallConn()
	if err != nil {
		return
	}
	raw.Read(func(fd uintptr) bool {
		buffer := make([]byte, 32<<10)
		for taken := 0; taken < maxPipeBytes; {
			n, _ := syscall.Read(int(fd), buffer)
			if n <= 0 {
				break
			}
			o.Write(buffer[:n])
			taken += n
		}
		return true
	})
}

// flush takes in what has been written so far. End-of-file may never come, since background
// processes keep the pipe open.
func (o *output) flush() {
	o.pipe.SetReadDeadline(time.Now())
	<-o.flushed
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	room := maxLoggedBytes - o.total
	o.total += len(data)
	o.tail = append(o.tail, data[max(0, len(data)-tailBytes):]...)
	o.tail = o.tail[max(0, len(o.tail)-tailBytes):]
	o.mu.Unlock()
	if room >= 0 {
		o.log.Write(data[:min(room, len(data))])
		if len(data) > room {
			io.WriteString(o.log, logCutNotice)
		}
	}
	return len(data), nil
}

func (o *output) end() []byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	return append([]byte{}, o.tail...)
}
