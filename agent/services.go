package main

import (
	"os"
	"strings"
	"syscall"
	"time"
)

// services are the processes that setup left running. They outlive the policy, for the grader.
type services struct {
	pids map[int]uint64 // with their start, since an id can be used again
	// Of the commands that left them. A daemon may still be moving to a process of its own.
	markers map[string]bool
}

func (k *killer) findServices() services {
	found := services{map[int]uint64{}, map[string]bool{}}
	for _, p := range k.table.scan() {
		if isOurs := strings.HasPrefix(p.marker, k.rootMarker+"."); !p.zombie && (isOurs || os.Getpid() == 1 || p.parent == os.Getpid()) {
			found.pids[p.pid] = p.startTick
			found.markers[p.marker] = isOurs
		}
	}
	return found
}

func (all *commands) services() services {
	if b := all.baseline.Load(); b != nil {
		return b.services
	}
	return services{}
}

// among includes their descendants, such as a server's workers.
func (s services) among(all []processInfo) map[int]processInfo {
	return withDescendants(all, func(p processInfo) bool {
		start, known := s.pids[p.pid]
		return known && start == p.startTick || s.markers[p.marker]
	})
}

// killAllBut is for PID 1. All stand still meanwhile, so that nothing forks past the scan.
func (k *killer) killAllBut(spared services) {
	defer syscall.Kill(-1, syscall.SIGCONT)
	for giveUp, killed := time.Now().Add(killWait), true; killed && time.Now().Before(giveUp); time.Sleep(killPause) {
		syscall.Kill(-1, syscall.SIGSTOP)
		all := k.table.scan()
		kept := spared.among(all)
		killed = false
		for _, p := range all {
			// A zombie's other threads may live on, so it is signalled, though not waited for.
			if _, isKept := kept[p.pid]; !isKept && syscall.Kill(p.pid, syscall.SIGKILL) == nil && !p.zombie {
				killed = true
			}
		}
	}
}
