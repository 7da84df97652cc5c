package main

import (
	"context"
	"errors"
	"maps"
	"syscall"
	"time"
)

const (
	// A node that shuts down signals every process, in any order. By this long after a command
	// was killed, the agent is gone too, and has not reported that as the command's own end.
	killedQuietTime    = 2 * shutdownWait
	exitCannotStart    = 127
	maxStartErrorBytes = 400
)

var (
	errCancelled = errors.New("cancelled")
	errTimedOut  = errors.New("timed out")
)

// run is a command from its admission to its end.
type run struct {
	all     *commands
	command *command
	during  *scope // what it belongs to, or nil
	scope   *scope // what belongs to it
	capture *capture
	entry   *journalEntry

	env          map[string]string
	marker       string
	killAllAfter bool
	driven       bool
	startedAt    time.Time

	stopped context.Context // its cause says why
	stop    context.CancelCauseFunc
	started chan struct{}
	process *process // set before started is closed, unless there is none
	done    chan struct{}
}

func (all *commands) newRun(id string, spec *commandSpec, parent *run) *run {
	r := &run{
		all: all, scope: newScope(), env: map[string]string{},
		killAllAfter: spec.KillAllAfter, driven: spec.Driven, startedAt: time.Now(),
		started: make(chan struct{}), done: make(chan struct{}),
	}
	r.command = &command{run: r}
	r.capture = newCapture(r.command, spec.OutputLimit, &all.retention, parent != nil)
	r.command.capture = r.capture
	if parent == nil {
		r.marker = all.killer.newMarker(all.killer.rootMarker)
		r.capture.output = &output{log: all.log}
	} else {
		r.during, r.marker = parent.scope, all.killer.newMarker(parent.marker)
		r.capture.output = &output{log: all.sharedLog}
		if parent.driven {
			r.capture.echo = parent.capture.output
		}
		maps.Copy(r.env, parent.env)
	}
	maps.Copy(r.env, spec.Env)
	r.stopped, r.stop = context.WithCancelCause(r.during.context())
	if !spec.Driven {
		r.entry = all.journal.begin(id, spec, r)
	}
	return r
}

func (r *run) start(spec *commandSpec) {
	var err error
	if !r.driven {
		r.process, err = r.launch(spec)
	}
	close(r.started)
	if err == nil {
		go r.supervise(spec.timeLimit())
		return
	}
	r.scope.close()
	r.scope.awaitMembers()
	ending := r.progress()
	if errors.Is(err, errEnded) {
		ending.Interrupted, ending.ExitCode = true, exitKilled
	} else {
		ending.StartError, ending.ExitCode = shorten(err.Error(), maxStartErrorBytes), exitCannotStart
		if spec.Grading != nil {
			ending.Grading = &gradingReport{Broken: r.all.stillMissing()}
		}
	}
	r.finish(ending)
}

// supervise ends a command in this order, so that nothing of its own acts after its end is known:
//  1. nothing more is admitted, and what belongs to it is told to stop;
//  2. its own processes are killed, unless it ended by itself;
//  3. its commands have ended, its tunnels have closed and its uploads have been abandoned;
//  4. all else but setup's services is killed, if it asked for that;
//  5. the end is reported.
func (r *run) supervise(limit timeLimit) {
	status, cause := r.awaitExit(limit)
	seconds := time.Since(r.startedAt).Seconds()
	r.scope.close()
	if cause != nil && r.process != nil {
		r.all.killer.killCommand(r.process.pid, r.marker)
	}
	r.scope.awaitMembers()
	if r.killAllAfter {
		r.all.killer.killAll(r.process.id(), r.marker, r.all.services())
	}
	if r.process != nil {
		r.process.disconnect()
	}
	ending := r.progress()
	ending.Seconds = seconds
	r.describeExit(&ending, status, cause)
	if r.process != nil && r.process.grading != nil {
		r.process.grading.end(&ending)
	}
	if cause == nil && (ending.ExitCode == exitKilled || ending.ExitCode == exitTerminated) {
		time.Sleep(killedQuietTime)
	}
	r.finish(ending)
}

// awaitExit returns how the foreground process ended, or else why it must be stopped.
func (r *run) awaitExit(limit timeLimit) (syscall.WaitStatus, error) {
	if limit.length > 0 {
		go func() {
			if limit.passes(sleepUntilDone(r.stopped)) {
				r.stop(errTimedOut)
			}
		}()
	}
	var exited <-chan syscall.WaitStatus
	if r.process != nil {
		exited = r.process.exited
	}
	select {
	case status := <-exited:
		return status, nil
	case <-r.stopped.Done():
	}
	if len(exited) > 0 {
		return <-exited, nil
	}
	return 0, context.Cause(r.stopped)
}

func (r *run) describeExit(ending *commandReport, status syscall.WaitStatus, cause error) {
	switch {
	case cause == errCancelled && r.driven: // the trainer has finished
	case cause != nil:
		ending.ExitCode = exitKilled
		ending.TimedOut = cause == errTimedOut
		ending.Cancelled = cause == errCancelled
		ending.Interrupted = cause == errEnded
	default:
		ending.ExitCode = status.ExitStatus()
		if status.Signaled() {
			ending.Signal, ending.ExitCode = int(status.Signal()), 128+int(status.Signal())
		}
		ending.OutOfMemory = ending.ExitCode == exitKilled && oomKills() > r.process.oomKillsBefore
	}
}

func (r *run) progress() (report commandReport) {
	report.Seconds = time.Since(r.startedAt).Seconds()
	report.StdoutBytes, report.StderrBytes = r.capture.totals()
	return report
}

func (r *run) finish(ending commandReport) {
	ending.Ended = true
	if r.during == nil { // a policy cannot push its own or its grader's last output out of memory
		ending.Output = r.capture.output.end()
	}
	r.stop(nil)
	r.all.journal.end(r.entry, ending)
	r.capture.dropExcerpts()
	r.all.recordEnd(r, ending)
	r.all.retention.release(r.capture, false)
	close(r.done)
	r.during.leave()
}
