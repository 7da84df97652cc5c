package command

import (
	"cmp"
	"context"
	"io"
	"os"
	"slices"
	"sync/atomic"
	"syscall"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/linux"
)

const (
	taken            = -1
	rememberedPieces = 256
)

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

// openTerminal gives the same shape as two pipes: one for input, and one for all output.
func openTerminal(size linux.WindowSize) (stdio, error) {
	outer, inner, err := linux.OpenTerminal(size)
	if err != nil {
		return nil, err
	}
	secondInner, innerErr := linux.Duplicate(inner)
	secondOuter, outerErr := linux.Duplicate(outer)
	pipes := stdio{{inner, outer}, {secondInner, secondOuter}}
	if err := cmp.Or(innerErr, outerErr); err != nil {
		pipes.closeRest()
		return nil, os.NewSyscallError("dup", err)
	}
	return pipes, nil
}

func (pipes stdio) forChild() []uintptr {
	return []uintptr{uintptr(pipes[0].child), uintptr(pipes[1].child), uintptr(pipes[len(pipes)-1].child)}
}

// take hands over the agent's end of a pipe.
func (pipes stdio) take(number int) *os.File {
	return asPollable(&pipes[number].agent)
}

// asPollable takes over a descriptor, in the mode that deadlines need.
func asPollable(end *int) *os.File {
	fd := uintptr(*end)
	*end = taken
	linux.RawCall(syscall.SYS_FCNTL, fd, syscall.F_SETFL, syscall.O_NONBLOCK)
	return os.NewFile(fd, "pipe")
}

func (pipes stdio) closeRest() {
	for _, pipe := range pipes {
		for _, end := range [...]int{pipe.child, pipe.agent} {
			if end != taken {
				syscall.Close(end)
			}
		}
	}
}

// Stdin delivers each byte once. Requests take turns piece by piece and never hold the turn
// while they read the network, so a retry gets past an earlier copy whose connection has stalled.
type Stdin struct {
	pipe      *os.File
	turn      chan struct{}
	delivered atomic.Int64
	pieces    []bounded.Digest // the latest that were appended; guarded by turn
	unwanted  atomic.Bool      // the command has ended or closed its end, or expects no requests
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

// Append is for a caller that does not know the offset. It names the piece, which is written once.
func (f *Stdin) Append(ctx context.Context, name string, piece []byte, last bool) error {
	if f.Closed() {
		return nil
	}
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if key := bounded.DigestOf(name); !slices.Contains(f.pieces, key) {
		f.pieces = append(f.pieces[max(0, len(f.pieces)-rememberedPieces):], key)
		f.writeAt(piece, f.delivered.Load())
	}
	if last {
		f.abandon()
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
