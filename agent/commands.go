package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
)

// These bind only commands that belong to another, so that a policy cannot block its own grader.
const (
	maxRunning = 256
	maxIDs     = 100_000
)

// digest stands for a name of any length in a map that must stay small.
type digest [16]byte

func digestOf(name string) digest {
	sum := sha256.Sum256([]byte(name))
	return digest(sum[:len(digest{})])
}

// command is what is remembered of an id for the sandbox's life.
type command struct {
	run     *run          // nil once it has ended; guarded by commands.mu
	ending  commandReport // written as run is cleared
	capture *capture      // nil once dropped; guarded by retention.mu
}

// commands remembers every id, so asking again attaches to a command and never repeats it.
type commands struct {
	reaper    *reaper
	killer    *killer
	log       io.Writer
	sharedLog io.Writer // one allowance for all commands that belong to another
	retention retention
	journal   journal
	notice    *notice

	exported  atomic.Pointer[map[string]string] // by the shell's start-up files
	baseline  atomic.Pointer[baseline]
	inherited inheritance
	carried   carried

	mu      sync.Mutex
	byID    map[digest]*command
	running int // of those that belong to another
}

func newCommands(r *reaper, log io.Writer) *commands {
	all := &commands{
		reaper: r, killer: newKiller(), log: log, sharedLog: &output{log: log},
		byID: map[digest]*command{},
	}
	all.notice = newNotice(all)
	return all
}

func (all *commands) find(id string) (*command, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if known := all.byID[digestOf(id)]; known != nil {
		return known, nil
	}
	return nil, fmt.Errorf("command %q: %w", id, fs.ErrNotExist)
}

// runOf is nil once the command has ended.
func (all *commands) runOf(c *command) *run {
	all.mu.Lock()
	defer all.mu.Unlock()
	return c.run
}

func (all *commands) scopeOf(parentID string) (*scope, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	parent, err := all.parentLocked(parentID)
	if parent == nil {
		return nil, err
	}
	return parent.scope, nil
}

func (all *commands) parentLocked(id string) (*run, error) {
	if id == "" {
		return nil, nil
	}
	switch parent := all.byID[digestOf(id)]; {
	case parent == nil:
		return nil, errNotStarted
	case parent.run == nil || parent.run.scope.ending():
		return nil, errEnded
	default:
		return parent.run, nil
	}
}

// claim returns the command with this id, and has create make it if the id is new.
func (all *commands) claim(id, parentID string, create func(parent *run) (*command, error)) (*command, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	parent, err := all.parentLocked(parentID)
	key := digestOf(id)
	if known := all.byID[key]; known != nil && err != errNotStarted {
		return known, nil
	}
	if err != nil {
		return nil, err
	}
	if parent != nil && len(all.byID) >= maxIDs {
		return nil, fmt.Errorf("%w: a sandbox runs at most %d commands in its life", errTooMany, maxIDs)
	}
	c, err := create(parent)
	if err == nil {
		all.byID[key] = c
	}
	return c, err
}

// startOnce also holds the command's output for the caller, who must release it.
func (all *commands) startOnce(id, parentID string, spec *commandSpec) (*command, *capture, error) {
	var fresh *run
	c, err := all.claim(id, parentID, func(parent *run) (*command, error) {
		if parent != nil {
			if all.running >= maxRunning {
				return nil, fmt.Errorf("%w: at most %d commands run at once", errTooMany, maxRunning)
			}
			if err := parent.scope.enter(); err != nil {
				return nil, err
			}
			all.running++
		}
		fresh = all.newRun(id, spec, parent)
		return fresh.command, nil
	})
	if err != nil {
		return nil, nil, err
	}
	held := all.retention.hold(c)
	if fresh != nil {
		fresh.start(spec) // outside the lock, since it reads what the policy controls
	}
	return c, held, nil
}

// cancel remembers an unknown id as cancelled, in case the request to start it is on its way.
func (all *commands) cancel(id, parentID string) (*command, error) {
	c, err := all.claim(id, parentID, func(*run) (*command, error) {
		return &command{ending: commandReport{Ended: true, Cancelled: true, ExitCode: exitKilled}}, nil
	})
	if err != nil {
		return nil, err
	}
	if running := all.runOf(c); running != nil {
		running.stop(errCancelled)
	}
	return c, nil
}

func (all *commands) recordEnd(r *run, ending commandReport) {
	all.mu.Lock()
	defer all.mu.Unlock()
	r.command.run, r.command.ending = nil, ending
	if r.during != nil {
		all.running--
	}
}

func (all *commands) report(c *command) commandReport {
	if running := all.runOf(c); running != nil {
		report := running.progress()
		report.Output = running.capture.output.end()
		return report
	}
	report := c.ending
	if kept := all.retention.peek(c); kept != nil {
		report.Output = kept.output.end()
	}
	return report
}
