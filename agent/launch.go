package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
)

// process is a command's foreground process and the agent's ends of its pipes.
type process struct {
	pid            int
	exited         <-chan syscall.WaitStatus
	stdin          *stdinFeed // nil if it has none
	outputs        []*outputPipe
	grading        *grading // nil unless it is the grader
	oomKillsBefore int
}

// id is 0 when there is no process.
func (p *process) id() int {
	if p == nil {
		return 0
	}
	return p.pid
}

// disconnect ends stdin and takes in the output so far.
func (p *process) disconnect() {
	p.stdin.abandon()
	for _, pipe := range p.outputs {
		pipe.flush()
	}
}

func (r *run) launch(spec *commandSpec) (*process, error) {
	if err := refuseNUL(spec, r.env); err != nil {
		return nil, err
	}
	who, err := findAccount(spec.User)
	if err != nil {
		return nil, err
	}
	env := r.environment(who)
	program, err := programOf(spec, env)
	if err != nil {
		return nil, explainStartError(err, spec.Cwd, who)
	}
	defer program.close()
	p := &process{oomKillsBefore: oomKills()}
	if spec.Grading != nil || spec.ResultVariable != "" {
		if p.grading, err = r.all.beginGrading(spec, env); err != nil {
			return nil, err
		}
	}
	if err := r.spawn(p, program, spec, env, who); err != nil {
		if p.grading != nil {
			p.grading.removeHooks()
		}
		return nil, explainStartError(err, spec.Cwd, who)
	}
	if p.grading != nil {
		p.grading.markSession(p.pid)
	}
	return p, nil
}

func (r *run) spawn(p *process, program program, spec *commandSpec, env map[string]string, who *account) error {
	var pipes stdio
	// Only a pipe's owner can open /dev/stdout, and under gVisor the owner cannot be changed.
	err := who.do(func() (err error) {
		pipes, err = openStdio(spec.Separate)
		return err
	})
	if err != nil {
		return err
	}
	defer pipes.closeRest()
	attributes := &syscall.ProcAttr{
		Dir: spec.Cwd, Env: envList(env), Files: pipes.forChild(),
		Sys: &syscall.SysProcAttr{Setsid: true, Credential: who.credential()},
	}
	if program.script != nil {
		attributes.Files = append(attributes.Files, program.script.Fd())
	}
	err = r.during.admit(func() (err error) {
		p.pid, p.exited, err = r.all.reaper.spawn(program.path, program.argv, attributes)
		return err
	})
	if who.credential() != nil {
		forbidTracing() // the child changed its user while it still shared the agent's memory
	}
	if err != nil {
		return err
	}
	if len(spec.Stdin) > 0 || spec.StdinFollows {
		p.stdin = feedStdin(pipes.take(0), spec.Stdin, spec.StdinFollows)
	}
	p.outputs = append(p.outputs, collectOutput(pipes.take(1), r.capture, stdout))
	if spec.Separate {
		p.outputs = append(p.outputs, collectOutput(pipes.take(2), r.capture, stderr))
	}
	return nil
}

func (r *run) environment(who *account) map[string]string {
	env := r.all.environment(nil)
	if who != nil {
		env["HOME"], env["USER"], env["LOGNAME"] = who.home, who.name, who.name
	}
	maps.Copy(env, r.env)
	env[markerVariable] = r.marker
	return env
}

func envList(env map[string]string) (list []string) {
	for name, value := range env {
		list = append(list, name+"="+value)
	}
	return list
}

func refuseNUL(spec *commandSpec, env map[string]string) error {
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
func explainStartError(err error, cwd string, who *account) error {
	if errors.Is(err, errEnded) {
		return err
	}
	var start *os.PathError
	// gVisor says ENAMETOOLONG of an argument.
	if errors.As(err, &start) && start.Op == "start" && (start.Err == syscall.E2BIG || start.Err == syscall.ENAMETOOLONG) {
		return fmt.Errorf("%w (one argument or variable may have %d bytes, and the kernel limits their sum)", err, maxArgumentBytes)
	}
	if cwd == "" {
		return err
	}
	if problem := who.do(func() error { return syscall.Stat(cwd+"/.", new(syscall.Stat_t)) }); problem != nil {
		return fmt.Errorf("cwd %s: %w", cwd, problem)
	}
	return err
}
