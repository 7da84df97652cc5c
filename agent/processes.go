package main

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// reaper is the only caller of wait, since as PID 1 it inherits every orphan.
type reaper struct {
	mu      sync.Mutex
	waiting map[int]chan syscall.WaitStatus
}

func startReaper() *reaper {
	r := &reaper{waiting: map[int]chan syscall.WaitStatus{}}
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGCHLD)
	go func() {
		for range ended {
			for r.reapOne() {
			}
		}
	}()
	return r
}

func (r *reaper) reapOne() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	var status syscall.WaitStatus
	pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
	if waiter, ours := r.waiting[pid]; ours {
		waiter <- status
		delete(r.waiting, pid)
	}
	return pid > 0 || err == syscall.EINTR
}

// spawn starts a process. The lock keeps its end from being missed.
func (r *reaper) spawn(path string, argv []string, attributes *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(path, argv, attributes)
	if err != nil {
		return 0, nil, &os.PathError{Op: "start", Path: path, Err: err}
	}
	r.waiting[pid] = make(chan syscall.WaitStatus, 1)
	return pid, r.waiting[pid], nil
}
