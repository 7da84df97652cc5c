package main

import (
	"crypto/rand"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// A process in uninterruptible sleep outlives SIGKILL, and must not hold up the verdict.
	killWait  = 10 * time.Second
	killPause = 2 * time.Millisecond
	// A fork bomb may never stand still.
	maxFreezeRounds = 8
	// Inherited by all that a command starts, and so still there after setsid and a double fork.
	markerVariable = "ROLLCAGE_COMMAND"
)

// killer finds and ends the processes of commands.
type killer struct {
	daemon     bool   // the agent runs beside the image's own entrypoint
	rootMarker string // tells this agent's markers from another's
	markers    atomic.Int64
	table      processTable
	freezing   sync.Mutex
}

func newKiller() *killer {
	return &killer{rootMarker: rand.Text()[:12]}
}

// newMarker extends the marker of the command that the new one belongs to.
func (k *killer) newMarker(parent string) string {
	return parent + "." + strconv.FormatInt(k.markers.Add(1), 10)
}

// killCommand ends the processes of one command, whose foreground process leads a session.
func (k *killer) killCommand(leader int, marker string) {
	k.killTrees(leader, func(p processInfo) bool { return p.marker == marker })
}

// killAll ends all else in the sandbox, or as much of that as is the agent's to end. The leader is
// 0 for a command that has no process.
func (k *killer) killAll(leader int, marker string, spared services) {
	self := os.Getpid()
	switch {
	case self == 1 && len(spared.pids) > 0:
		k.killAllBut(spared)
	case self == 1: // anywhere else, -1 would reach processes that are not ours
		for giveUp := time.Now().Add(killWait); time.Now().Before(giveUp); time.Sleep(killPause) {
			if syscall.Kill(-1, syscall.SIGKILL) != nil {
				return
			}
		}
	case k.daemon:
		kept := spared.among(k.table.scan())
		k.killTrees(leader, func(p processInfo) bool {
			_, isKept := kept[p.pid]
			return !isKept && !spared.markers[p.marker] && (p.parent == self || strings.HasPrefix(p.marker, k.rootMarker+"."))
		})
	default:
		k.killTrees(leader, func(p processInfo) bool { return strings.HasPrefix(p.marker+".", marker+".") })
	}
}

// killTrees ends the leader's session, the chosen processes and all their descendants, and waits
// until none is left. It stops them first: a child whose parent dies can no longer be traced.
func (k *killer) killTrees(leader int, chosen func(processInfo) bool) {
	signalGroup := func(signal syscall.Signal) {
		if leader > 1 {
			syscall.Kill(-leader, signal) // atomic, and works without /proc
		}
	}
	signalGroup(syscall.SIGSTOP)
	var known map[int]processInfo
	giveUp := time.Now().Add(killWait)
	for round := 0; ; round++ {
		found := withDescendants(k.table.scan(), func(p processInfo) bool {
			_, seen := known[p.pid]
			return seen || leader > 1 && p.session == leader || chosen(p)
		})
		grew, alive := false, false
		for pid, p := range found {
			if _, seen := known[pid]; !seen {
				syscall.Kill(pid, syscall.SIGSTOP)
				grew = true
			}
			alive = alive || !p.zombie
		}
		known = found
		if grew && round < maxFreezeRounds && time.Now().Before(giveUp) {
			continue
		}
		signalGroup(syscall.SIGKILL)
		killed := false
		for pid := range found {
			killed = syscall.Kill(pid, syscall.SIGKILL) == nil || killed
		}
		if !alive || !killed || time.Now().After(giveUp) {
			return
		}
		time.Sleep(killPause)
	}
}

// withDescendants counts the members of a session as descendants of its leader.
func withDescendants(all []processInfo, chosen func(processInfo) bool) map[int]processInfo {
	below := map[int][]processInfo{}
	var pending []processInfo
	for _, p := range all {
		below[p.parent] = append(below[p.parent], p)
		below[p.session] = append(below[p.session], p)
		if chosen(p) {
			pending = append(pending, p)
		}
	}
	found := map[int]processInfo{}
	for ; len(pending) > 0; pending = pending[1:] {
		p := pending[0]
		if _, seen := found[p.pid]; !seen {
			found[p.pid] = p
			pending = append(pending, below[p.pid]...)
		}
	}
	return found
}
