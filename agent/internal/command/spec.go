package command

import (
	"context"
	"time"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/grading"
	"rollcage.dev/agent/internal/linux"
	"rollcage.dev/agent/internal/service"
)

const (
	maxOutputLimit = 64 << 20
	// Decades, yet short of overflowing a Duration.
	longestTimeoutSeconds = 1e9
)

// Spec is a request to start a command.
type Spec struct {
	Argv []string `json:"argv"`
	// Run by Shell, instead of Argv.
	Script *string           `json:"script"`
	Shell  string            `json:"shell"`
	Env    map[string]string `json:"env"`
	Cwd    string            `json:"cwd"`
	User   string            `json:"user"`
	Stdin  []byte            `json:"stdin"`
	// More stdin comes in requests of its own.
	StdinFollows bool `json:"stdinFollows"`
	// Run it in a terminal of this size, instead of with pipes.
	Terminal *linux.WindowSize `json:"terminal"`
	// Run it in that container of the pod, which Link leads to.
	Service string        `json:"service"`
	Link    *service.Link `json:"-"`
	// Give stderr a pipe of its own.
	Separate bool `json:"separate"`
	// Bytes to keep of each stream: half from its start and half from its end.
	OutputLimit int64 `json:"outputLimit"`
	// Instead, stream all of its output, at its reader's pace. It is listed while it runs.
	Live bool `json:"live"`
	// What the journal shows instead of Argv or Script.
	Label          string  `json:"label"`
	TimeoutSeconds float64 `json:"timeoutSeconds"`
	// The most that the time-out is put off by, while the sandbox is starved of CPU.
	StallSeconds float64 `json:"stallSeconds"`
	// Kill every other process in the sandbox when this one ends.
	KillAllAfter bool `json:"killAllAfter"`
	// For a grader that writes a reward: the variable that tells it where.
	ResultVariable string        `json:"resultVariable"`
	Grading        *grading.Spec `json:"grading"`
	// Start no process: the command stands for a trainer that works from outside.
	Driven bool `json:"driven"`
}

// Report is how a command stands, or how it ended.
type Report struct {
	Ended       bool            `json:"ended"`
	TimedOut    bool            `json:"timedOut,omitempty"`
	Cancelled   bool            `json:"cancelled"`
	Interrupted bool            `json:"interrupted"`
	OutOfMemory bool            `json:"outOfMemory,omitempty"`
	StartError  string          `json:"startError,omitempty"`
	ExitCode    int             `json:"exitCode"`
	Pid         int             `json:"pid,omitempty"`
	Signal      int             `json:"signal,omitempty"`
	Seconds     float64         `json:"seconds"`
	StdoutBytes int64           `json:"stdoutBytes"`
	StderrBytes int64           `json:"stderrBytes"`
	Actions     int64           `json:"actions"`
	Output      []byte          `json:"output,omitempty"`
	Result      *string         `json:"result,omitempty"`
	ResultError string          `json:"resultError,omitempty"`
	Grading     *grading.Report `json:"grading,omitempty"`
}

func (spec *Spec) validate() error {
	hasProgram := len(spec.Argv) > 0 || spec.Script != nil
	switch {
	case spec.Driven && (hasProgram || spec.TimeoutSeconds <= 0):
		return apierror.BadRequest("a driven command needs a positive timeoutSeconds, and has no argv or script")
	case !spec.Driven && !hasProgram:
		return apierror.BadRequest("argv or script is required")
	case spec.Live && (len(spec.Argv) == 0 || spec.Service != ""):
		return apierror.BadRequest("a live command needs argv, and cannot run in a service")
	case spec.Terminal != nil && (spec.Separate || !spec.StdinFollows):
		return apierror.BadRequest("a terminal needs stdinFollows, and cannot be separate")
	case spec.TimeoutSeconds < 0 || spec.StallSeconds < 0:
		return apierror.BadRequest("timeoutSeconds and stallSeconds cannot be negative")
	case spec.OutputLimit < 0 || spec.OutputLimit > maxOutputLimit:
		return apierror.BadRequest("outputLimit must be from 0 to %d", maxOutputLimit)
	}
	return nil
}

func (spec *Spec) hasStdin() bool {
	return len(spec.Stdin) > 0 || spec.StdinFollows
}

// timeLimit has a length of 0 when there is none.
func (spec *Spec) timeLimit() timeLimit {
	return timeLimit{durationOf(spec.TimeoutSeconds), durationOf(spec.StallSeconds)}
}

func durationOf(seconds float64) time.Duration {
	if seconds == 0 {
		return 0
	}
	return max(1, time.Duration(min(seconds, longestTimeoutSeconds)*float64(time.Second)))
}

const (
	// Each wake-up costs a starved sandbox some of the little that it gets.
	stallProbeInterval = 500 * time.Millisecond
	// A sandbox that uses up its own CPU limit is held back for one period of 100 ms at most.
	shortestStall = 150 * time.Millisecond
	// A sandbox that gets a hundredth of a core still wakes on time more often than not.
	starvedAfterStall = 5 * time.Second
)

// timeLimit is how long a command may run. Up to forStalls is added for time in which the sandbox
// was starved, which the agent knows by waking late itself.
type timeLimit struct {
	length, stallAllowance time.Duration
}

// sleeper returns how long it really slept, and false if it was interrupted.
type sleeper func(time.Duration) (time.Duration, bool)

// wait returns when the limit has passed, or false as soon as a sleep is interrupted.
func (limit timeLimit) wait(sleep sleeper) bool {
	var starvedFor time.Duration
	for limit.length > 0 {
		asked := limit.length
		if limit.stallAllowance > 0 {
			asked = min(asked, stallProbeInterval)
		}
		slept, whole := sleep(asked)
		if !whole {
			return false
		}
		limit.length -= slept
		if late := slept - asked; late >= shortestStall {
			starvedFor = slept + starvedAfterStall
		}
		if starvedFor > 0 {
			starvedFor -= slept
			given := min(slept, limit.stallAllowance)
			limit.length, limit.stallAllowance = limit.length+given, limit.stallAllowance-given
		}
	}
	return true
}

// sleepUntilDone counts each sleep from the end of the last, and the first from since. So no time is
// lost if the agent stands still in between, as when a command stops it at once.
func sleepUntilDone(ctx context.Context, since time.Time) sleeper {
	return func(length time.Duration) (time.Duration, bool) {
		select {
		case <-time.After(length - time.Since(since)):
			slept := time.Since(since)
			since = since.Add(slept)
			return slept, true
		case <-ctx.Done():
			return 0, false
		}
	}
}
