package command_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/command"
)

func live(script string) command.Spec {
	return command.Spec{Argv: []string{"sh", "-c", script}, Live: true, StdinFollows: true}
}

func listed(c agenttest.Client) (found []command.Listed) {
	assert.NoError(c, json.Unmarshal([]byte(c.OK("GET", "/v1/commands", "")), &found))
	return found
}

func TestALiveCommandLosesNoOutputHoweverMuchItWrites(t *testing.T) {
	got := agenttest.New(t).Exec("a", live("head -c 80000000 /dev/zero"))
	assert.Equal(t, len(got.Stdout), 80_000_000)
	assert.Equal(t, strings.Contains(got.Stdout, "["), false)
}

func TestALiveCommandIsFoundByItsProcessID(t *testing.T) {
	c := agenttest.New(t)
	frames := c.Attach("a", live("echo $$; cat")).Body
	first, err := agenttest.ReadFrame(frames)
	assert.NoError(t, err)
	assert.Equal(t, first.Kind, agenttest.FrameStarted)
	assert.Equal(t, int64(listed(c)[0].Pid), first.Offset)
	for _, piece := range []string{"x", "x", "y"} {
		c.OK("PUT", "/v1/commands/a/stdin?piece="+piece, piece)
	}
	c.OK("PUT", "/v1/commands/a/stdin?piece=z&last=1", "")
	assert.Equal(t, c.Collect(frames).Stdout, fmt.Sprintf("%d\nxy", first.Offset))
	assert.Equal(t, len(listed(c)), 0)
	again, _ := agenttest.ReadFrame(c.Attach("a", live(":")).Body)
	assert.Equal(t, again.Offset, first.Offset)
}

func TestAReaderThatStallsDelaysNoCancellation(t *testing.T) {
	c := agenttest.New(t)
	defer c.Attach("a", live("exec cat /dev/zero")).Body.Close()
	assert.Eventually(t, "the output to pile up", func() bool { return listed(c)[0].StdoutBytes >= 2<<20 })
	assert.Equal(t, c.Cancel("a").Cancelled, true)
}

func TestALiveCommandGoesOnOnceItsReaderHasLeft(t *testing.T) {
	c := agenttest.New(t)
	c.Attach("a", live("head -c 80000000 /dev/zero")).Body.Close()
	assert.Equal(t, c.Await("a").Ended, true)
}

func TestOnlyADrivenCommandTakesMoreVariables(t *testing.T) {
	c := agenttest.New(t)
	policy := c.Drive(command.Spec{})
	policy.OK("PUT", "/v1/commands/policy/env", `{"LATER": "yes"}`)
	assert.Equal(t, policy.Sh("echo $LATER"), "yes\n")
	policy.Start("a", agenttest.Script("sleep 600"))
	policy.Refused(400, "BadRequest", "PUT", "/v1/commands/a/env", "{}")
}
