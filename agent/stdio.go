package main

import (
	"os"
	"syscall"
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
	rawCall(syscall.SYS_FCNTL, fd, syscall.F_SETFL, syscall.O_NONBLOCK)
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
