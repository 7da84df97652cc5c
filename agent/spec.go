package main

import "time"

const (
	maxOutputLimit = 64 << 20
	// Decades, yet short of overflowing a Duration.
	longestTimeoutSeconds = 1e9
)

type commandSpec struct {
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
	// Give stderr a pipe of its own.
	Separate bool `json:"separate"`
	// Bytes to keep of each stream: half from its start and half from its end.
	OutputLimit int64 `json:"outputLimit"`
	// What the journal shows instead of Argv or Script.
	Label          string  `json:"label"`
	TimeoutSeconds float64 `json:"timeoutSeconds"`
	// The most that the time-out is put off by, while the sandbox is starved of CPU.
	StallSeconds float64 `json:"stallSeconds"`
	// Kill every other process in the sandbox when this one ends.
	KillAllAfter bool `json:"killAllAfter"`
	// For a grader that writes a reward: the variable that tells it where.
	ResultVariable string       `json:"resultVariable"`
	Grading        *gradingSpec `json:"grading"`
	// Start no process: the command stands for a trainer that works from outside.
	Driven bool `json:"driven"`
}

type commandReport struct {
	Ended       bool           `json:"ended"`
	TimedOut    bool           `json:"timedOut,omitempty"`
	Cancelled   bool           `json:"cancelled"`
	Interrupted bool           `json:"interrupted"`
	OutOfMemory bool           `json:"outOfMemory,omitempty"`
	StartError  string         `json:"startError,omitempty"`
	ExitCode    int            `json:"exitCode"`
	Signal      int            `json:"signal,omitempty"`
	Seconds     float64        `json:"seconds"`
	StdoutBytes int64          `json:"stdoutBytes"`
	StderrBytes int64          `json:"stderrBytes"`
	Output      []byte         `json:"output,omitempty"`
	Result      *string        `json:"result,omitempty"`
	ResultError string         `json:"resultError,omitempty"`
	Grading     *gradingReport `json:"grading,omitempty"`
}

func (spec *commandSpec) validate() error {
	hasProgram := len(spec.Argv) > 0 || spec.Script != nil
	switch {
	case spec.Driven && (hasProgram || spec.TimeoutSeconds <= 0):
		return badRequest("a driven command needs a positive timeoutSeconds, and has no argv or script")
	case !spec.Driven && !hasProgram:
		return badRequest("argv or script is required")
	case spec.TimeoutSeconds < 0 || spec.StallSeconds < 0:
		return badRequest("timeoutSeconds and stallSeconds cannot be negative")
	case spec.OutputLimit < 0 || spec.OutputLimit > maxOutputLimit:
		return badRequest("outputLimit must be from 0 to %d", maxOutputLimit)
	}
	return nil
}

// timeLimit has a length of 0 when there is none.
func (spec *commandSpec) timeLimit() timeLimit {
	return timeLimit{durationOf(spec.TimeoutSeconds), durationOf(spec.StallSeconds)}
}

func durationOf(seconds float64) time.Duration {
	if seconds == 0 {
		return 0
	}
	return max(1, time.Duration(min(seconds, longestTimeoutSeconds)*float64(time.Second)))
}
