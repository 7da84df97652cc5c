// Package command runs each command id once, from its start to the report of its end.
package command

import (
	"fmt"
	"io"
	"io/fs"
	"maps"
	"sync"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/grading"
	"rollcage.dev/agent/internal/journal"
	"rollcage.dev/agent/internal/output"
	"rollcage.dev/agent/internal/proc"
	"rollcage.dev/agent/internal/scope"
	"rollcage.dev/agent/internal/secrets"
	"rollcage.dev/agent/internal/shell"
)

// These bind only commands that belong to another, so that a policy cannot block its own grader.
const (
	maxRunning = 256
	maxIDs     = 100_000
)

// Command is what is remembered of an id for the sandbox's life.
type Command struct {
	run    *Run   // nil once it has ended; guarded by Registry.mu
	final  Report // written as run is cleared
	output output.Slot
}

// Registry remembers every id, so asking again attaches to a command and never repeats it.
type Registry struct {
	env       *shell.Env
	killer    *proc.Killer
	monitor   *grading.Monitor
	retention *output.Retention
	secrets   *secrets.Set
	log       io.Writer
	sharedLog io.Writer // one allowance for all commands that belong to another
	journal   *journal.Journal

	mu      sync.Mutex
	byID    map[bounded.Digest]*Command
	live    map[*Run]bool
	running int // of those that belong to another
}

func NewRegistry(env *shell.Env, killer *proc.Killer, monitor *grading.Monitor, retention *output.Retention, hidden *secrets.Set, record *journal.Journal, log io.Writer) *Registry {
	return &Registry{
		env: env, killer: killer, monitor: monitor, retention: retention, secrets: hidden, journal: record,
		log: log, sharedLog: output.LimitLog(log), byID: map[bounded.Digest]*Command{}, live: map[*Run]bool{},
	}
}

func (reg *Registry) Find(id string) (*Command, error) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	if known := reg.byID[bounded.DigestOf(id)]; known != nil {
		return known, nil
	}
	return nil, fmt.Errorf("command %q: %w", id, fs.ErrNotExist)
}

// RunOf is nil once the command has ended.
func (reg *Registry) RunOf(c *Command) *Run {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	return c.run
}

// ScopeOf is the scope of a running command. It is nil for an empty id.
func (reg *Registry) ScopeOf(parentID string) (*scope.Scope, error) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	parent, err := reg.parentLocked(parentID)
	if parent == nil {
		return nil, err
	}
	return parent.scope, nil
}

func (reg *Registry) parentLocked(id string) (*Run, error) {
	if id == "" {
		return nil, nil
	}
	switch parent := reg.byID[bounded.DigestOf(id)]; {
	case parent == nil:
		return nil, apierror.ErrNotStarted
	case parent.run == nil || parent.run.scope.Closed():
		return nil, apierror.ErrEnded
	default:
		return parent.run, nil
	}
}

// AddVariables gives them to the commands that start from now on, and belong to a driven one.
func (reg *Registry) AddVariables(id string, variables map[string]string) error {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	parent, err := reg.parentLocked(id)
	if err != nil {
		return err
	}
	if !parent.driven {
		return apierror.BadRequest("only a driven command takes more variables")
	}
	maps.Copy(parent.env, variables)
	return nil
}

// claim returns the command with this id, and has create make it if the id is new.
func (reg *Registry) claim(id, parentID string, create func(parent *Run) (*Command, error)) (*Command, error) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	parent, err := reg.parentLocked(parentID)
	key := bounded.DigestOf(id)
	if known := reg.byID[key]; known != nil && err != apierror.ErrNotStarted {
		return known, nil
	}
	if err != nil {
		return nil, err
	}
	if parent != nil && len(reg.byID) >= maxIDs {
		return nil, fmt.Errorf("%w: a sandbox runs at most %d commands in its life", apierror.ErrTooMany, maxIDs)
	}
	c, err := create(parent)
	if err == nil {
		reg.byID[key] = c
	}
	return c, err
}

// Start starts a command unless its id is known. It also holds the command's output for the
// caller, who must release it.
func (reg *Registry) Start(id, parentID string, spec *Spec) (*Command, *output.Capture, error) {
	if err := spec.validate(); err != nil {
		return nil, nil, err
	}
	var fresh *Run
	c, err := reg.claim(id, parentID, func(parent *Run) (*Command, error) {
		if parent != nil {
			if reg.running >= maxRunning {
				return nil, fmt.Errorf("%w: at most %d commands run at once", apierror.ErrTooMany, maxRunning)
			}
			if err := parent.scope.Enter(); err != nil {
				return nil, err
			}
			reg.running++
		}
		fresh = reg.newRun(id, spec, parent)
		return fresh.command, nil
	})
	if err != nil {
		return nil, nil, err
	}
	held := reg.retention.Hold(&c.output)
	if fresh != nil {
		fresh.start(spec) // outside the lock, since it reads what the policy controls
	}
	return c, held, nil
}

// Cancel remembers an unknown id as cancelled, in case the request to start it is on its way.
func (reg *Registry) Cancel(id, parentID string) (*Command, error) {
	c, err := reg.claim(id, parentID, func(*Run) (*Command, error) {
		return &Command{final: Report{Ended: true, Cancelled: true, ExitCode: proc.ExitKilled}}, nil
	})
	if err != nil {
		return nil, err
	}
	if running := reg.RunOf(c); running != nil {
		running.stop(errCancelled)
	}
	return c, nil
}

func (reg *Registry) Report(c *Command) Report {
	if running := reg.RunOf(c); running != nil {
		report := running.progress()
		report.Output = running.capture.Tail()
		return report
	}
	report := c.final
	if kept := reg.retention.Peek(&c.output); kept != nil {
		report.Output = kept.Tail()
	}
	return report
}

func (reg *Registry) recordEnd(r *Run, report Report) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	r.command.run, r.command.final = nil, report
	delete(reg.live, r)
	if r.parent != nil {
		reg.running--
	}
}
