package command

import (
	"context"
	"io"
	"os"
	"sync/atomic"
	"syscall"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/linux"
)

const taken = -1

// stdio is the pipes of a new process, by its descriptor numbers. They are bare descriptors, since
// an os.File costs several system calls and most of these are closed at once.
type stdio []struct{ child, agent int }

// openStdio makes a pipe even for an empty stdin: an earlier command may have replaced /dev/null.
func openStdio(separate bool) (pipes stdio, err error) {
	count := 2
	if separate {
		count = 3
	}
	for number := range count {
		var ends [2]int
		if err := syscall.Pipe2(ends[:], syscall.O_CLOEXEC); err != nil {
			pipes.closeRest()
			return nil, os.NewSyscallError("pipe", err)
		}
		child, agent := ends[1], ends[0]
		if number == 0 {
			child, agent = agent, child
		}
		pipes = append(pipes, struct{ child, agent int }{child, agent})
	}
	return pipes, nil
}

func (pipes stdio) forChild() []uintptr {
	return []uintptr{uintptr(pipes[0].child), uintptr(pipes[1].child), uintptr(pipes[len(pipes)-1].child)}
}

// take hands over the agent's end of a pipe, in the mode that deadlines need.
func (pipes stdio) take(number int) *os.File {
	fd := uintptr(pipes[number].agent)
	pipes[number].agent = taken
	linux.RawCall(syscall.SYS_FCNTL, fd, syscall.F_SETFL, syscall.O_NONBLOCK)
	return os.NewFile(fd, "pipe")
}

func (pipes stdio) closeRest() {
	for _, pipe := range pipes {
		syscall.Close(pipe.child)
		if pipe.agent != taken {
			syscall.Close(pipe.agent)
		}
	}
}

// Stdin delivers each byte once. Requests take turns piece by piece and never hold the turn
// while they read the network, so a retry gets past an earlier copy whose connection has stalled.
type Stdin struct {
	pipe      *os.File
	turn      chan struct{}
	delivered atomic.Int64
	unwanted  atomic.Bool // the command has ended or closed its end, or expects no requests
}

func newStdin(pipe *os.File, first []byte, follows bool) *Stdin {
	f := &Stdin{pipe: pipe, turn: make(chan struct{}, 1)}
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
func (f *Stdin) abandon() {
	if f != nil {
		f.unwanted.Store(true)
		f.pipe.Close()
	}
}

func (f *Stdin) Closed() bool {
	return f == nil || f.unwanted.Load()
}

// Deliver writes what is new of body, which begins at offset. With last, stdin then closes.
func (f *Stdin) Deliver(ctx context.Context, body io.Reader, offset int64, last bool) error {
	if f.Closed() {
		return nil
	}
	if delivered := f.delivered.Load(); offset > delivered {
		return apierror.BadRequest("offset %d is beyond the %d bytes delivered", offset, delivered)
	}
	buf := bounded.GetBuffer()
	defer buf.Release()
	for !f.Closed() {
		n, err := body.Read(buf[:])
		if err != nil && err != io.EOF {
			return apierror.FromBody(err)
		}
		select {
		case f.turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		f.writeAt(buf[:n], offset)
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

func (f *Stdin) writeAt(piece []byte, offset int64) {
	known := f.delivered.Load() - offset
	if f.Closed() || known >= int64(len(piece)) {
		return
	}
	n, err := f.pipe.Write(piece[known:])
	f.delivered.Add(int64(n))
	if err != nil {
		f.abandon()
	}
}

// Stdin is nil if the command has ended or has none.
func (r *Run) Stdin() *Stdin {
	if r == nil {
		return nil
	}
	<-r.started
	return r.stdin
}
