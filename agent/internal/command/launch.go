package command

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"rollcage.dev/agent/internal/account"
	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/fsutil"
	"rollcage.dev/agent/internal/grading"
	"rollcage.dev/agent/internal/linux"
	"rollcage.dev/agent/internal/output"
	"rollcage.dev/agent/internal/proc"
	"rollcage.dev/agent/internal/shell"
)

// process is a command's foreground process and the agent's ends of its pipes. A driven command
// has the zero value.
type process struct {
	pid            int
	spawnedAt      time.Time
	exited         <-chan syscall.WaitStatus
	stdin          *Stdin // nil if it has none
	outputs        []*output.Pipe
	grading        *grading.Run // nil unless it is the grader
	remote         *remote      // nil unless it runs in a service
	oomKillsBefore int
}

// disconnect ends stdin and takes in the output so far.
func (p *process) disconnect() {
	p.stdin.abandon()
	for _, pipe := range p.outputs {
		pipe.Flush()
	}
}

func (r *Run) launch(spec *Spec) error {
	if err := refuseNUL(spec, r.env); err != nil {
		return err
	}
	if spec.Link != nil {
		return r.launchInService(spec)
	}
	acct, err := account.Lookup(spec.User)
	if err != nil {
		return err
	}
	env := r.environment(acct)
	if spec.Terminal != nil {
		env["TERM"] = cmp.Or(env["TERM"], "xterm")
	}
	program, err := findExecutable(spec, env)
	if err != nil {
		return explainStartError(err, spec.Cwd, acct)
	}
	defer program.script.Close()
	r.oomKillsBefore = proc.OOMKills()
	if spec.Grading != nil || spec.ResultVariable != "" {
		if r.grading, err = r.registry.monitor.Begin(*cmp.Or(spec.Grading, &grading.Spec{}), spec.ResultVariable, env); err != nil {
			return err
		}
	}
	if err := r.spawn(program, spec, env, acct); err != nil {
		if r.grading != nil {
			r.grading.RemoveHooks()
		}
		return explainStartError(err, spec.Cwd, acct)
	}
	if r.grading != nil {
		r.grading.MarkSession(r.pid)
	}
	return nil
}

func (r *Run) spawn(program executable, spec *Spec, env map[string]string, acct *account.User) error {
	var pipes stdio
	// Only a pipe's owner can open /dev/stdout, and under gVisor the owner cannot be changed.
	err := acct.Do(func() (err error) {
		if spec.Terminal != nil {
			pipes, err = openTerminal(*spec.Terminal)
		} else {
			pipes, err = openStdio(spec.Separate)
		}
		return err
	})
	if err != nil {
		return err
	}
	defer pipes.closeRest()
	attributes := &syscall.ProcAttr{
		Dir: spec.Cwd, Env: shell.EnvList(env), Files: pipes.forChild(),
		Sys: &syscall.SysProcAttr{Setsid: true, Setctty: spec.Terminal != nil, Credential: acct.Credential()},
	}
	if program.script != nil {
		attributes.Files = append(attributes.Files, program.script.Fd())
	}
	err = r.parent.Admit(func() (err error) {
		r.spawnedAt = time.Now()
		r.pid, r.exited, err = proc.Spawn(program.path, program.argv, attributes)
		return err
	})
	if acct.Credential() != nil {
		linux.ForbidTracing() // the child changed its user while it still shared the agent's memory
	}
	if err != nil {
		return err
	}
	r.connect(pipes, spec)
	return nil
}

func (r *Run) connect(pipes stdio, spec *Spec) {
	if spec.hasStdin() {
		r.stdin = newStdin(pipes.take(0), spec.Stdin, spec.StdinFollows)
	}
	r.outputs = append(r.outputs, output.Collect(pipes.take(1), r.capture, output.Stdout, r.registry.secrets))
	if spec.Separate {
		r.outputs = append(r.outputs, output.Collect(pipes.take(2), r.capture, output.Stderr, r.registry.secrets))
	}
}

func (r *Run) environment(acct *account.User) map[string]string {
	env := r.registry.env.With(nil)
	if acct != nil {
		env["HOME"], env["USER"], env["LOGNAME"] = acct.Home, acct.Name, acct.Name
	}
	maps.Copy(env, r.env)
	env[proc.MarkerVariable] = r.marker
	return env
}

func refuseNUL(spec *Spec, env map[string]string) error {
	hasNUL := func(text string) bool { return strings.ContainsRune(text, 0) }
	for name, value := range env {
		if hasNUL(name) || hasNUL(value) {
			return fmt.Errorf("the variable %q has a NUL byte", name)
		}
	}
	if slices.ContainsFunc(spec.Argv, hasNUL) || hasNUL(spec.Shell) || hasNUL(spec.Cwd) || spec.Script != nil && hasNUL(*spec.Script) {
		return errors.New("argv, script, shell and cwd cannot have a NUL byte")
	}
	return nil
}

// explainStartError looks at cwd only now, to spare the commands that start. The kernel's error
// does not say whether it is about cwd or the program.
func explainStartError(err error, cwd string, acct *account.User) error {
	if cwd == "" || errors.Is(err, apierror.ErrEnded) || errors.Is(err, proc.ErrArgumentsTooLong) {
		return err
	}
	if problem := acct.Do(func() error { return fsutil.CheckSearchable(cwd) }); problem != nil {
		return fmt.Errorf("cwd %s: %w", cwd, problem)
	}
	return err
}

type executable struct {
	path   string
	argv   []string
	script *os.File // nil unless it is too long for an argument
}

func findExecutable(spec *Spec, env map[string]string) (p executable, err error) {
	if spec.Script == nil {
		p.argv = spec.Argv
		p.path, err = shell.LookPath(spec.Argv[0], env, spec.Cwd)
		return p, err
	}
	name, path, err := shell.Find(spec.Shell, env, spec.Cwd)
	if p.path = path; err != nil {
		return p, err
	}
	if len(*spec.Script) <= proc.MaxArgumentBytes {
		p.argv = []string{name, "-c", *spec.Script}
		return p, nil
	}
	// A file in memory needs no writable path, and leaves stdin to the command.
	p.argv = []string{name, "/proc/self/fd/3"} // the first descriptor after stdio
	if p.script, err = linux.MemfdCreate("script"); err != nil {
		return p, err
	}
	if _, err = p.script.WriteString(*spec.Script); err != nil {
		p.script.Close()
	}
	return p, err
}
