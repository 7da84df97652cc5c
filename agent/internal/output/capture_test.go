package output_test

import (
	"strconv"
	"strings"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/command"
	"rollcage.dev/agent/internal/output"
)

func TestRetentionDropsWhatWasDeliveredFirst(t *testing.T) {
	c := agenttest.New(t)
	const size = 24 << 20
	spec := agenttest.Script("echo ran >> count; head -c " + strconv.Itoa(size) + " /dev/zero")
	spec.OutputLimit = 64 << 20
	c.Start("unread", spec)
	c.Await("unread")
	c.Exec("old", spec)
	c.Exec("new", spec)
	assert.Eventually(t, "nothing is held", func() bool { return c.API.Retention.Held().Load() == 0 })
	for id, want := range map[string]int{"unread": size, "old": 0, "new": size} {
		got := c.Exec(id, spec)
		assert.Equal(t, len(got.Stdout), want)
		assert.Equal(t, got.StdoutBytes, size)
	}
	assert.Equal(t, agenttest.ContentOf("count"), "ran\nran\nran\n")
	assert.Equal(t, len(c.Await("old").Output), output.TailBytes)
}

func TestPastTheBudgetAPolicyKeepsLessButItsGraderDoesNot(t *testing.T) {
	c := agenttest.New(t)
	c.API.Retention.Held().Store(output.MaxHeldBytes)
	spec := agenttest.Script("head -c 500000 /dev/zero; echo end")
	got := c.Drive(command.Spec{}).Exec("policy's", spec)
	if len(got.Stdout) > 100_000 || !strings.Contains(got.Stdout, "[") || !strings.HasSuffix(got.Stdout, "end\n") {
		t.Errorf("kept %d bytes", len(got.Stdout))
	}
	assert.Equal(t, len(c.Exec("grader", spec).Stdout), 500_004)
}
