package main

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"
)

// The most that a pipe holds, unless the machine's pipe-max-size was raised.
const maxPipeBytes = 1 << 20

// outputPipe reads one of a command's streams for as long as any process can write to it.
type outputPipe struct {
	file    *os.File
	flushed chan struct{}
}

func collectOutput(file *os.File, into *capture, stream int) *outputPipe {
	p := &outputPipe{file: file, flushed: make(chan struct{})}
	go func() {
		defer file.Close()
		log := into.output
		open := p.collect(func(data []byte) { into.add(stream, data) })
		close(p.flushed)
		for open { // background processes must not get SIGPIPE
			_, err := p.readOnce(log.print, true)
			open = err == nil
		}
	}()
	return p
}

// collect reads until end-of-file or flush, and says whether the pipe is still open.
func (p *outputPipe) collect(take func([]byte)) (open bool) {
	var err error
	for err == nil {
		_, err = p.readOnce(take, true)
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return false
	}
	p.file.SetReadDeadline(time.Time{})
	for drained := 0; drained < maxPipeBytes; {
		n, err := p.readOnce(take, false)
		if err != nil {
			return err == syscall.EAGAIN
		}
		drained += n
	}
	return true
}

// readOnce holds no buffer while it waits, so that silent processes cost next to nothing.
func (p *outputPipe) readOnce(take func([]byte), wait bool) (n int, err error) {
	raw, err := p.file.SyscallConn()
	if err != nil {
		return 0, err
	}
	waitErr := raw.Read(func(fd uintptr) bool {
		space := buffers.Get().(*buffer)
		defer buffers.Put(space)
		if n, err = syscall.Read(int(fd), space[:]); n > 0 {
			take(space[:n])
		}
		return !wait || err != syscall.EAGAIN
	})
	switch {
	case waitErr != nil:
		return 0, waitErr
	case err == syscall.EINTR:
		return 0, nil
	case n == 0:
		return 0, io.EOF
	}
	return n, err
}

// flush takes in what has been written so far. End-of-file may never come, since background
// processes keep the pipe open.
func (p *outputPipe) flush() {
	p.file.SetReadDeadline(time.Now())
	<-p.flushed
}
