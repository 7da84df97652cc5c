package proc

import (
	"cmp"
	"crypto/rand"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// A process in uninterruptible sleep outlives SIGKILL, and must not hold up the verdict.
	KillWait  = 10 * time.Second
	killPause = 2 * time.Millisecond
	// A fork bomb may never stand still.
	maxFreezeRounds = 8
	// Inherited by all that a command starts, and so still there after setsid and a double fork.
	MarkerVariable = "ROLLCAGE_COMMAND"
)

// Killer finds and ends the processes of commands.
type Killer struct {
	daemon     bool
	rootMarker string // tells this agent's markers from another's
	markers    atomic.Int64
	table      table
	freezing   sync.Mutex
}

// NewKiller is told whether the agent runs beside the image's own entrypoint.
func NewKiller(daemon bool) *Killer {
	return &Killer{daemon: daemon, rootMarker: rand.Text()[:12]}
}

// started says whether a process came from one of this agent's commands.
func (k *Killer) started(p process) bool {
	return strings.HasPrefix(p.marker, k.rootMarker+".")
}

// NewMarker extends the marker of the command that the new one belongs to, if there is one.
func (k *Killer) NewMarker(parent string) string {
	return cmp.Or(parent, k.rootMarker) + "." + strconv.FormatInt(k.markers.Add(1), 10)
}

// KillCommand ends the processes of one command, whose foreground process leads a session.
func (k *Killer) KillCommand(leader int, marker string) {
	k.killTrees(leader, func(p process) bool { return p.marker == marker })
}

// KillAll ends all else in the sandbox, or as much of that as is the agent's to end. The leader is
// 0 for a command that has no process.
func (k *Killer) KillAll(leader int, marker string, spared Services) {
	switch self := os.Getpid(); {
	case self == 1 && len(spared.pids) > 0:
		k.killAllBut(spared)
	case self == 1: // anywhere else, -1 would reach processes that are not ours
		for deadline := time.Now().Add(KillWait); time.Now().Before(deadline); time.Sleep(killPause) {
			if syscall.Kill(-1, syscall.SIGKILL) != nil {
				return
			}
		}
	case k.daemon:
		kept := spared.among(k.table.scan())
		k.killTrees(leader, func(p process) bool {
			_, isKept := kept[p.pid]
			return !isKept && !spared.markers[p.marker] && (p.parent == self || k.started(p))
		})
	default:
		k.killTrees(leader, func(p process) bool { return strings.HasPrefix(p.marker+".", marker+".") })
	}
}

// killTrees ends the leader's session, the chosen processes and all their descendants, and waits
// until none is left. It stops them first: a child whose parent dies can no longer be traced.
func (k *Killer) killTrees(leader int, chosen func(process) bool) {
	signalGroup := func(signal syscall.Signal) {
		if leader > 1 {
			syscall.Kill(-leader, signal) // atomic, and works without /proc
		}
	}
	signalGroup(syscall.SIGSTOP)
	var known map[int]process
	deadline := time.Now().Add(KillWait)
	for round := 0; ; round++ {
		found := withDescendants(k.table.scan(), func(p process) bool {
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
		if grew && round < maxFreezeRounds && time.Now().Before(deadline) {
			continue
		}
		signalGroup(syscall.SIGKILL)
		killed := false
		for pid := range found {
			killed = syscall.Kill(pid, syscall.SIGKILL) == nil || killed
		}
		if !alive || !killed || time.Now().After(deadline) {
			return
		}
		time.Sleep(killPause)
	}
}

// withDescendants counts the members of a session as descendants of its leader.
func withDescendants(all []process, chosen func(process) bool) map[int]process {
	below := map[int][]process{}
	var pending []process
	for _, p := range all {
		below[p.parent] = append(below[p.parent], p)
		below[p.session] = append(below[p.session], p)
		if chosen(p) {
			pending = append(pending, p)
		}
	}
	found := map[int]process{}
	for ; len(pending) > 0; pending = pending[1:] {
		p := pending[0]
		if _, seen := found[p.pid]; !seen {
			found[p.pid] = p
			pending = append(pending, below[p.pid]...)
		}
	}
	return found
}

// Services are the processes that setup left running. They outlive the policy, for the grader.
type Services struct {
	pids map[int]uint64 // with their start, since an id can be used again
	// Of the commands that left them. A daemon may still be moving to a process of its own.
	markers map[string]bool
}

// FindServices lists what is running now.
func (k *Killer) FindServices() Services {
	found := Services{map[int]uint64{}, map[string]bool{}}
	for _, p := range k.table.scan() {
		if isOurs := k.started(p); !p.zombie && (isOurs || os.Getpid() == 1 || p.parent == os.Getpid()) {
			found.pids[p.pid] = p.startTick
			found.markers[p.marker] = isOurs
		}
	}
	return found
}

func (s Services) IsEmpty() bool {
	return len(s.pids) == 0
}

// among includes their descendants, such as a server's workers.
func (s Services) among(all []process) map[int]process {
	return withDescendants(all, func(p process) bool {
		start, known := s.pids[p.pid]
		return known && start == p.startTick || s.markers[p.marker]
	})
}

// killAllBut is for PID 1. All stand still meanwhile, so that nothing forks past the scan.
func (k *Killer) killAllBut(spared Services) {
	defer syscall.Kill(-1, syscall.SIGCONT)
	for deadline, killed := time.Now().Add(KillWait), true; killed && time.Now().Before(deadline); time.Sleep(killPause) {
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

// A process that waits for its vfork, or for a disk, shows no stop.
const freezeWait = 500 * time.Millisecond

// WhileStopped stops the sandbox's processes for the time of work. Those that were stopped already
// stay so. Parents stop first and go on last, or a shell would take its job for suspended.
func (k *Killer) WhileStopped(work func() error) error {
	k.freezing.Lock()
	defer k.freezing.Unlock()
	var order []int
	signalled := map[int]bool{}
	defer func() {
		for _, pid := range slices.Backward(order) {
			syscall.Kill(pid, syscall.SIGCONT)
		}
	}()
	isOurs := func(p process) bool { return os.Getpid() == 1 || k.started(p) }
	for deadline := time.Now().Add(freezeWait); ; time.Sleep(killPause) {
		moving, isLate := withDescendants(k.table.scan(), isOurs), time.Now().After(deadline)
		maps.DeleteFunc(moving, func(_ int, p process) bool { return p.zombie || p.stopped })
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
