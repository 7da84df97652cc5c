package main

import (
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A process that waits for its vfork, or for a disk, shows no stop.
const freezeWait = 500 * time.Millisecond

// whileFrozen stops the sandbox's processes for the time of work. Those that were stopped already
// stay so. Parents stop first and go on last, or a shell would take its job for suspended.
func (k *killer) whileFrozen(work func() error) error {
	k.freezing.Lock()
	defer k.freezing.Unlock()
	var order []int
	signalled := map[int]bool{}
	defer func() {
		for _, pid := range slices.Backward(order) {
			syscall.Kill(pid, syscall.SIGCONT)
		}
	}()
	isOurs := func(p processInfo) bool {
		return os.Getpid() == 1 || strings.HasPrefix(p.marker, k.rootMarker+".")
	}
	for giveUp := time.Now().Add(freezeWait); ; time.Sleep(killPause) {
		moving, isLate := withDescendants(k.table.scan(), isOurs), time.Now().After(giveUp)
		maps.DeleteFunc(moving, func(_ int, p processInfo) bool { return p.zombie || p.stopped })
		for pid, p := range moving {
			if _, parentMoves := moving[p.parent]; !parentMoves || isLate {
				syscall.Kill(pid, syscall.SIGSTOP)
				if !signalled[pid] {
					order, signalled[pid] = append(order, pid), true
				}
			}
		}
		if len(moving) == 0 || isLate {
			return work()
		}
	}
}
