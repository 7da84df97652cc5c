package main

import (
	"os"
	"strings"
	"syscall"
	"time"
)

// A process that waits for its vfork, or for a disk, shows no stop.
const freezeWait = 500 * time.Millisecond

// whileFrozen stops the sandbox's processes for the time of work. Those that were stopped already
// stay so.
func (k *killer) whileFrozen(work func() error) error {
	k.freezing.Lock()
	defer k.freezing.Unlock()
	frozen := map[int]bool{}
	defer func() {
		for pid := range frozen {
			syscall.Kill(pid, syscall.SIGCONT)
		}
	}()
	isOurs := func(p processInfo) bool {
		return os.Getpid() == 1 || strings.HasPrefix(p.marker, k.rootMarker+".")
	}
	for giveUp := time.Now().Add(freezeWait); ; time.Sleep(killPause) {
		moving := false
		for pid, p := range withDescendants(k.table.scan(), isOurs) {
			if !p.zombie && !p.stopped {
				syscall.Kill(pid, syscall.SIGSTOP)
				frozen[pid], moving = true, true
			}
		}
		if !moving || time.Now().After(giveUp) {
			return work()
		}
	}
}
