package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	maxResultBytes = 64 << 10
	// A node that shuts down signals every process, in any order. By this long after a command
	// was killed, the agent is gone too, and has not reported that as the command's own end.
	killedQuietTime = 2 * shutdownWait
)

type commandSpec struct {
	Argv           []string          `json:"argv"`
	Env            map[string]string `json:"env"`
	TimeoutSeconds float64           `json:"timeoutSeconds"`
	// Kill every other process in the sandbox when this one ends.
	KillAllAfter bool `json:"killAllAfter"`
	// A variable in which to give the command a new path. What it writes there is reported.
	ResultVariable string `json:"resultVariable"`
}

type commandReport struct {
	Ended       bool    `json:"ended"`
	StartError  string  `json:"startError,omitempty"`
	ExitCode    int     `json:"exitCode"`
	Signal      int     `json:"signal,omitempty"`
	TimedOut    bool    `json:"timedOut,omitempty"`
	OutOfMemory bool    `json:"outOfMemory,omitempty"`
	Output      []byte  `json:"output,omitempty"`
	Result      *string `json:"result,omitempty"`
	ResultError string  `json:"resultError,omitempty"`
}

type command struct {
	output *output
	done   chan struct{}
	ending commandReport // written once, before done is closed
}

// commands remembers every id, so asking again attaches to a command and never repeats it.
type commands struct {
	reaper *reaper
	log    io.Writer

	mu   sync.Mutex
	byID map[string]*command
}

func newCommands(r *reaper, log io.Writer) *commands {
	return &commands{reaper: r, log: log, byID: map[string]*command{}}
}

func (all *commands) find(id string) *command {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byID[id]
}

func (all *commands) startOnce(id string, spec commandSpec) *command {
	all.mu.Lock()
	defer all.mu.Unlock()
	if known := all.byID[id]; known != nil {
		return known
	}
	c := &command{done: make(chan struct{})}
	if err := all.start(c, spec); err != nil {
		c.ending = commandReport{Ended: true, ExitCode: 127, StartError: err.Error()}
		close(c.done)
	}
	all.byID[id] = c
	return c
}

func (all *commands) start(c *command, spec commandSpec) error {
	path, err := findProgram(spec.Argv[0], spec.Env)
	if err != nil {
		return err
	}
	env := inheritedEnv()
	maps.Copy(env, spec.Env)
	resultPath := ""
	if spec.ResultVariable != "" {
		if resultPath, err = newResultPath(); err != nil {
			return err
		}
		env[spec.ResultVariable] = resultPath
	}
	// A closed pipe, not /dev/null, which an earlier command may have replaced.
	stdin, stdinWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	stdinWriter.Close()
	defer stdin.Close()
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer writer.Close()
	oomKillsBefore := oomKills()
	pid, exited, err := all.reaper.spawn(path, spec.Argv, envList(env), []uintptr{stdin.Fd(), writer.Fd(), writer.Fd()})
	if err != nil {
		reader.Close()
		return err
	}
	c.output = collectOutput(reader, all.log)
	go func() {
		ending := await(pid, exited, spec)
		ending.OutOfMemory = !ending.TimedOut && ending.ExitCode == exitKilled && oomKills() > oomKillsBefore
		if resultPath != "" {
			ending.Result, ending.ResultError = readResult(resultPath)
		}
		c.output.flush()
		c.ending = ending
		close(c.done)
	}()
	return nil
}

func await(pid int, exited <-chan syscall.WaitStatus, spec commandSpec) commandReport {
	select {
	case status := <-exited:
		if spec.KillAllAfter {
			kill(pid, true)
		}
		ending := commandReport{Ended: true, ExitCode: status.ExitStatus()}
		if status.Signaled() {
			ending.Signal, ending.ExitCode = int(status.Signal()), 128+int(status.Signal())
		}
		if ending.ExitCode == exitKilled || ending.ExitCode == exitTerminated {
			time.Sleep(killedQuietTime)
		}
		return ending
	case <-time.After(time.Duration(spec.TimeoutSeconds * float64(time.Second))):
		kill(pid, spec.KillAllAfter)
		return commandReport{Ended: true, TimedOut: true, ExitCode: exitKilled}
	}
}

func (c *command) report() commandReport {
	var report commandReport
	select {
	case <-c.done:
		report = c.ending
	default:
	}
	if c.output != nil {
		report.Output = c.output.end()
	}
	return report
}

func inheritedEnv() map[string]string {
	env := map[string]string{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}

func envList(env map[string]string) (list []string) {
	for name, value := range env {
		list = append(list, name+"="+value)
	}
	return list
}

// newResultPath lies in a folder that did not exist until now, so nothing can be planted there.
func newResultPath() (string, error) {
	dir, err := os.MkdirTemp("/dev/shm", "rollcage-")
	if err != nil {
		dir, err = os.MkdirTemp("", "rollcage-")
	}
	return filepath.Join(dir, "result"), err
}

func readResult(path string) (*string, string) {
	defer os.RemoveAll(filepath.Dir(path))
	file, err := openRegular(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ""
	}
	if err != nil {
		return nil, err.Error()
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxResultBytes+1))
	if err != nil {
		return nil, err.Error()
	}
	if len(data) > maxResultBytes {
		return nil, fmt.Sprintf("larger than %d bytes", maxResultBytes)
	}
	text := string(data)
	return &text, ""
}
