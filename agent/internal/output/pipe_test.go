package output_test

import (
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/command"
	"rollcage.dev/agent/internal/output"
)

func TestBackgroundOutputIsLoggedButNotRetained(t *testing.T) {
	var log agenttest.Log
	c := agenttest.NewWithLog(t, &log)
	spec := agenttest.Script(`mkfifo go; (read x < go; echo later; echo again) & echo now`)
	assert.Equal(t, c.Exec("a", spec).Stdout, "now\n")
	c.Sh("echo > go")
	assert.Eventually(t, "all is logged", func() bool { return log.Text() == "now\nlater\nagain\n" })
	got := c.Exec("a", spec)
	assert.Equal(t, got.Stdout, "now\n")
	assert.Equal(t, got.StdoutBytes, 4)
}

func TestAPolicysCommandsShareOneLogAllowance(t *testing.T) {
	var log agenttest.Log
	c := agenttest.NewWithLog(t, &log)
	policy := c.Drive(command.Spec{})
	for range 3 {
		policy.Sh("head -c 4000000 /dev/zero")
	}
	c.Sh("printf graded")
	assert.Equal(t, log.Text()[output.MaxLoggedBytes:], output.LogCutNotice+"graded")
}
