package proc_test

import (
	"os"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/proc"
)

func TestAProcessKeepsItsMarkerWhileItChangesProgram(t *testing.T) {
	c := agenttest.New(t)
	assert.NoError(t, os.WriteFile("again", []byte("exec sh again"), 0o644))
	c.Start("a", agenttest.Script("echo $ROLLCAGE_COMMAND > marker; echo $$ > pid; exec sh again"))
	pid := agenttest.PIDIn(t, "pid")
	for range 200 {
		assert.Equal(t, proc.MarkerOf(pid)+"\n", agenttest.ContentOf("marker"))
	}
}
