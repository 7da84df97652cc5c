package command

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"syscall"
	"time"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/grading"
	"rollcage.dev/agent/internal/journal"
	"rollcage.dev/agent/internal/output"
	"rollcage.dev/agent/internal/proc"
	"rollcage.dev/agent/internal/scope"
)

const (
	// A node that shuts down signals every process, in any order. By this long after a command
	// was killed, the agent is gone too, and has not reported that as the command's own end.
	killedQuietTime = 2 * proc.ShutdownWait
	// A member of a scope that kills processes gives up after KillWait.
	scopeWait          = proc.KillWait + 2*time.Second
	exitCannotStart    = 127
	maxStartErrorBytes = 400
)

var (
	errCancelled = errors.New("cancelled")
	errTimedOut  = errors.New("timed out")
)

// Run is a command from its admission to its end.
type Run struct {
	registry *Registry
	command  *Command
	parent   *scope.Scope // what it belongs to, or nil
	scope    *scope.Scope // what belongs to it
	capture  *output.Capture
	entry    *journal.Command
	listed   *Listed // nil unless it is live

	env          map[string]string
	marker       string
	killAllAfter bool
	driven       bool
	startedAt    time.Time

	stopped context.Context // its cause says why
	stop    context.CancelCauseFunc
	started chan struct{}
	process // set before started is closed
	done    chan struct{}
}

func (reg *Registry) newRun(id string, spec *Spec, parent *Run) *Run {
	r := &Run{
		registry: reg, scope: scope.New(), env: map[string]string{},
		killAllAfter: spec.KillAllAfter, driven: spec.Driven, startedAt: time.Now(),
		started: make(chan struct{}), done: make(chan struct{}),
	}
	r.command = &Command{run: r}
	log, parentMarker := reg.log, ""
	var echo *output.Capture
	if parent != nil {
		r.parent, log, parentMarker = parent.scope, reg.sharedLog, parent.marker
		if parent.driven {
			echo = parent.capture
		}
		maps.Copy(r.env, parent.env)
	}
	r.marker = reg.killer.NewMarker(parentMarker)
	r.capture = reg.retention.NewCapture(&r.command.output, spec.OutputLimit, parent != nil, log, echo)
	if spec.Live {
		r.capture.MakeLive()
		r.listed = &Listed{ID: id, Argv: spec.Argv, Env: spec.Env, Cwd: spec.Cwd, User: spec.User, Terminal: spec.Terminal != nil}
		reg.live[r] = true
	}
	maps.Copy(r.env, spec.Env)
	r.stopped, r.stop = context.WithCancelCause(r.parent.Context())
	if !spec.Driven {
		start := journal.Start{ID: id, Argv: spec.Argv, Script: spec.Script, Cwd: spec.Cwd, User: spec.User, Service: spec.Service, StartedAt: r.startedAt}
		if spec.Label != "" {
			start.Script = &spec.Label
		}
		r.entry = reg.journal.Begin(start, r.capture, parent != nil)
	}
	return r
}

func (r *Run) start(spec *Spec) {
	var err error
	if !r.driven {
		err = r.launch(spec)
	}
	close(r.started)
	if err == nil {
		go r.supervise(spec.timeLimit())
		return
	}
	r.scope.Close()
	r.scope.Wait(scopeWait)
	report := r.progress()
	if errors.Is(err, apierror.ErrEnded) {
		report.Interrupted, report.ExitCode = true, proc.ExitKilled
	} else {
		report.StartError, report.ExitCode = bounded.TruncateMiddle(r.registry.secrets.RedactText(err.Error()), maxStartErrorBytes), exitCannotStart
		if spec.Grading != nil {
			report.Grading = &grading.Report{Broken: r.registry.monitor.StillMissing()}
		}
	}
	r.finish(report)
}

// supervise ends a command in this order, so that nothing of its own acts after its end is known:
//  1. nothing more is admitted, and what belongs to it is told to stop;
//  2. its own processes are killed, unless it ended by itself;
//  3. its commands have ended, its tunnels have closed and its uploads have been abandoned;
//  4. all else but setup's services is killed, if it asked for that;
//  5. the end is reported.
func (r *Run) supervise(limit timeLimit) {
	status, cause := r.awaitExit(limit)
	seconds := time.Since(r.startedAt).Seconds()
	r.scope.Close()
	if r.remote != nil {
		<-r.remote.ended
	} else if cause != nil && !r.driven {
		r.registry.killer.KillCommand(r.pid, r.marker)
	}
	r.scope.Wait(scopeWait)
	if r.killAllAfter {
		r.registry.killer.KillAll(r.pid, r.marker, r.registry.monitor.Services())
	}
	r.capture.StopWaiting()
	r.disconnect()
	report := r.progress()
	report.Seconds = seconds
	r.describeExit(&report, status, cause)
	if r.remote != nil {
		r.addFindings(&report)
	}
	if r.grading != nil {
		report.Grading, report.Result, report.ResultError = r.grading.End()
	}
	if cause == nil && (report.ExitCode == proc.ExitKilled || report.ExitCode == proc.ExitTerminated) {
		time.Sleep(killedQuietTime)
	}
	r.finish(report)
}

// awaitExit returns how the foreground process ended, or else why it must be stopped.
func (r *Run) awaitExit(limit timeLimit) (syscall.WaitStatus, error) {
	if limit.length > 0 {
		go func() {
			if limit.wait(sleepUntilDone(r.stopped, cmp.Or(r.spawnedAt, time.Now()))) {
				r.stop(errTimedOut)
			}
		}()
	}
	select {
	case status := <-r.exited:
		return status, nil
	case <-r.stopped.Done():
	}
	if len(r.exited) > 0 {
		return <-r.exited, nil
	}
	return 0, context.Cause(r.stopped)
}

func (r *Run) describeExit(report *Report, status syscall.WaitStatus, cause error) {
	switch {
	case cause == errCancelled && r.driven: // the trainer has finished
	case cause != nil:
		report.ExitCode = proc.ExitKilled
		report.TimedOut = cause == errTimedOut
		report.Cancelled = cause == errCancelled
		report.Interrupted = cause == apierror.ErrEnded
	default:
		report.ExitCode = status.ExitStatus()
		if status.Signaled() {
			report.Signal, report.ExitCode = int(status.Signal()), 128+int(status.Signal())
		}
		report.OutOfMemory = report.ExitCode == proc.ExitKilled && proc.OOMKills() > r.oomKillsBefore
	}
}

// Done is closed once the end has been recorded.
func (r *Run) Done() <-chan struct{} {
	return r.done
}

func (r *Run) progress() (report Report) {
	report.Seconds = time.Since(r.startedAt).Seconds()
	report.StdoutBytes, report.StderrBytes = r.capture.Totals()
	report.Actions = r.scope.Entered()
	return report
}

func (r *Run) finish(report Report) {
	report.Ended, report.Pid = true, r.Pid()
	if r.parent == nil { // a policy cannot push its own or its grader's last output out of memory
		report.Output = r.capture.Tail()
	}
	r.stop(nil)
	r.entry.End(journal.Outcome{
		Seconds: report.Seconds, Ended: true, ExitCode: report.ExitCode, StartError: report.StartError,
		TimedOut: report.TimedOut, Cancelled: report.Cancelled, OutOfMemory: report.OutOfMemory,
	})
	r.capture.DropExcerpts()
	r.registry.recordEnd(r, report)
	r.registry.retention.Release(r.capture, false)
	close(r.done)
	r.parent.Leave()
}
