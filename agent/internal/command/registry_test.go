package command_test

import (
	"os"
	"strconv"
	"sync"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/command"
)

func TestAnIDRunsOnce(t *testing.T) {
	c := agenttest.New(t)
	var callers sync.WaitGroup
	for range 20 {
		callers.Add(1)
		go func() {
			defer callers.Done()
			if got := c.Finish("same", agenttest.Script("echo ran >> count; exit 3")); got.ExitCode != 3 {
				t.Errorf("got %+v", got)
			}
		}()
	}
	callers.Wait()
	if got, _ := os.ReadFile("count"); string(got) != "ran\n" {
		t.Errorf("got %q", got)
	}
}

func TestATimeOutIsAFlag(t *testing.T) {
	c := agenttest.New(t)
	if got := c.Finish("a", command.Spec{Argv: []string{"sleep", "600"}, TimeoutSeconds: 0.01}); !got.TimedOut {
		t.Errorf("got %+v", got)
	}
	if got := c.Finish("b", agenttest.Script("kill -9 $$")); got.TimedOut || got.Signal != 9 {
		t.Errorf("got %+v", got)
	}
}

func TestCancellingBeforeTheStartAndAfterTheEnd(t *testing.T) {
	c := agenttest.New(t)
	assert.Equal(t, c.Cancel("early").Cancelled, true)
	assert.Equal(t, c.Exec("early", agenttest.Script("touch ran")).Cancelled, true)
	assert.Equal(t, agenttest.NamesIn("."), "")
	c.Exec("late", agenttest.Script("exit 4"))
	if got := c.Cancel("late"); got.Cancelled || got.ExitCode != 4 {
		t.Errorf("got %+v", got)
	}
}

func TestADrivenPolicyLendsItsEnvAndGathersOutput(t *testing.T) {
	c := agenttest.New(t)
	policy := c.Drive(command.Spec{Env: map[string]string{"A": "policy", "B": "policy"}})
	spec := agenttest.Script("echo $A $B")
	spec.Env = map[string]string{"B": "own"}
	assert.Equal(t, policy.Exec("a", spec).Stdout, "policy own\n")
	policy.Sh("echo more")
	assert.Equal(t, c.Sh("echo outside $A"), "outside\n")
	assert.Equal(t, c.Report("GET", "policy", "").Ended, false)
	if got := c.Cancel("policy"); !got.Ended || got.Cancelled || got.ExitCode != 0 || string(got.Output) != "policy own\nmore\n" {
		t.Errorf("got %+v", got)
	}
}

func TestADrivenPolicyTimesOut(t *testing.T) {
	c := agenttest.New(t)
	c.Drive(command.Spec{TimeoutSeconds: 0.01, KillAllAfter: true})
	assert.Equal(t, c.Await("policy").TimedOut, true)
}

func TestCountLimitsSpareTheGrader(t *testing.T) {
	c := agenttest.New(t)
	policy := c.Drive(command.Spec{})
	for i := range command.MaxRunning {
		policy.Start(strconv.Itoa(i), command.Spec{Argv: []string{"sleep", "600"}})
	}
	policy.Refused(429, "TooMany", "POST", "/v1/commands/more", agenttest.JSON(agenttest.Script("")))
	assert.Equal(t, c.Sh("echo graded"), "graded\n")
	policy.Cancel("0")
	assert.Equal(t, policy.Sh("echo room"), "room\n")
	for i := range command.MaxIDs {
		c.API.Commands.Cancel("unused"+strconv.Itoa(i), "policy")
	}
	assert.Equal(t, c.API.Commands.CountIDs(), command.MaxIDs)
	policy.Refused(429, "TooMany", "POST", "/v1/commands/more", agenttest.JSON(agenttest.Script("")))
	assert.Equal(t, c.Sh("echo graded"), "graded\n")
	c.Cancel("policy")
	assert.Equal(t, c.Report("GET", "255", "").Interrupted, true)
}
