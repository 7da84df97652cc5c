package command_test

import (
	"strconv"
	"strings"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/command"
	"rollcage.dev/agent/internal/proc"
)

func TestAScriptHasItsShellFolderAndStdin(t *testing.T) {
	c := agenttest.New(t)
	c.Sh(`mkdir sub; printf '#!/bin/sh\necho "$@"' > sub/show; chmod +x sub/show`)
	spec := agenttest.Script(`basename "$PWD"; cat; echo oops >&2; exit 3`)
	spec.Cwd, spec.Stdin, spec.Separate = "sub", []byte("\x00\xff"), true
	got := c.Exec("a", spec)
	assert.Equal(t, got.Stdout+"|"+got.Stderr, "sub\n\x00\xff|oops\n")
	if got.ExitCode != 3 || got.StdoutBytes != 6 || got.StderrBytes != 5 || got.Seconds <= 0 || got.Output != nil {
		t.Errorf("got %+v", got)
	}
	spec = agenttest.Script("text")
	spec.Shell, spec.Cwd = "./show", "sub"
	assert.Equal(t, c.Exec("shell", spec).Stdout, "-c text\n")
	assert.Equal(t, c.Exec("relative", command.Spec{Argv: []string{"./show", "x"}, Cwd: "sub"}).Stdout, "x\n")
	spec = agenttest.Script("echo found")
	spec.Env = map[string]string{"PATH": "/nowhere"}
	assert.Equal(t, c.Exec("no-path", spec).Stdout, "found\n")
	assert.Equal(t, c.Sh(""), "")
}

func TestOutputIsInterleavedAndEnvironmentsMerge(t *testing.T) {
	t.Setenv("FROM_IMAGE", "kept")
	spec := agenttest.Script(`cat; echo $FROM_IMAGE; echo "$GIVEN" >&2; echo last`)
	spec.Env = map[string]string{"GIVEN": "$(x) y"}
	if got := agenttest.New(t).Finish("a", spec); string(got.Output) != "kept\n$(x) y\nlast\n" {
		t.Errorf("got %q", got.Output)
	}
}

func TestLongCommands(t *testing.T) {
	c := agenttest.New(t)
	for _, length := range []int{proc.MaxArgumentBytes, proc.MaxArgumentBytes + 1, (8 << 20) - 1000} {
		spec := agenttest.Script("#" + strings.Repeat("x", length-5) + "\ncat")
		spec.Stdin = []byte("free")
		assert.Equal(t, c.Exec(strconv.Itoa(length), spec).Stdout, "free")
	}
	argv := []string{"sh", "-c", "echo $#", "sh"}
	for range 16 {
		argv = append(argv, strings.Repeat("x", 64<<10))
	}
	assert.Equal(t, c.Exec("argv", command.Spec{Argv: argv}).Stdout, "16\n")
	c.Refused(413, "TooLarge", "POST", "/v1/commands/huge", agenttest.JSON(agenttest.Script(strings.Repeat("x", (8<<20)))))
}

func TestAMissingProgramIsNamed(t *testing.T) {
	got := agenttest.New(t).Finish("a", command.Spec{Argv: []string{"no-such-program"}, TimeoutSeconds: 1})
	if !got.Ended || !strings.Contains(got.StartError, "no-such-program") {
		t.Errorf("got %+v", got)
	}
}

func TestStartErrorsSayWhatIsWrong(t *testing.T) {
	c := agenttest.New(t)
	for problem, spec := range map[string]command.Spec{
		"cwd missing":    {Argv: []string{"true"}, Cwd: "missing"},
		"no-such-user":   {Argv: []string{"true"}, User: "no-such-user"},
		"no-such-group":  {Argv: []string{"true"}, User: "0:no-such-group"},
		"no-such-shell":  {Script: new(string), Shell: "no-such-shell"},
		"have a NUL":     {Argv: []string{"echo", "\x00"}},
		"has a NUL":      {Argv: []string{"true"}, Env: map[string]string{"A": "\x00"}},
		"one argument o": {Argv: []string{"echo", strings.Repeat("x", 4<<20)}},
	} {
		if got := c.Exec(problem, spec); !got.Ended || got.ExitCode != 127 || !strings.Contains(got.StartError, problem) {
			t.Errorf("%s: got %+v", problem, got)
		}
	}
}
