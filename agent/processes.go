package main

import (
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A process in uninterruptible sleep outlives SIGKILL, and must not hold up the verdict.
const killWait = 10 * time.Second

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

// spawn starts a process in a session of its own. The lock keeps its end from being missed.
func (r *reaper) spawn(path string, argv, env []string, stdio []uintptr) (int, <-chan syscall.WaitStatus, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(path, argv, &syscall.ProcAttr{
		Env: env, Files: stdio, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return 0, nil, &os.PathError{Op: "start", Path: path, Err: err}
	}
	r.waiting[pid] = make(chan syscall.WaitStatus, 1)
	return pid, r.waiting[pid], nil
}

// kill ends a command's process group, or all else in the sandbox, and waits until none is left.
func kill(group int, everything bool) {
	target := -group
	if everything && os.Getpid() == 1 { // anywhere else, -1 would reach processes that are not ours
		target = -1
	}
	for giveUp := time.Now().Add(killWait); time.Now().Before(giveUp); time.Sleep(2 * time.Millisecond) {
		if syscall.Kill(target, syscall.SIGKILL) != nil {
			return
		}
	}
}

// oomKills counts the kernel's kills in this container. On cgroup v1 the container survives them.
func oomKills() int {
	for _, path := range []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"} {
		text, _ := os.ReadFile(path)
		for line := range strings.Lines(string(text)) {
			if value, found := strings.CutPrefix(line, "oom_kill "); found {
				count, _ := strconv.Atoi(strings.TrimSpace(value))
				return count
			}
		}
	}
	return 0
}
