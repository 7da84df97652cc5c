package proc_test

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/command"
)

// escapees leaves processes that only their ancestry, their marker or their session gives away.
const escapees = `
	setsid env -i sh -c 'echo $$ > descendant; exec sleep 600' &
	(setsid sh -c 'echo $$ > marked; exec sleep 600' &)
	(env -i sh -c 'echo $$ > orphan; exec sleep 600' &)
	echo so far; echo $$ > leader; sleep 600`

func TestCancellingKillsTheWholeTreeAndNoOther(t *testing.T) {
	c := agenttest.New(t)
	c.Sh(`setsid sh -c 'echo $$ > bystander; exec sleep 600' &`)
	c.Start("a", agenttest.Script(escapees))
	pids := []int{agenttest.PIDIn(t, "descendant"), agenttest.PIDIn(t, "marked"), agenttest.PIDIn(t, "orphan"), agenttest.PIDIn(t, "leader")}
	if got := c.Cancel("a"); !got.Ended || !got.Cancelled || got.TimedOut || string(got.Output) != "so far\n" {
		t.Errorf("got %+v", got)
	}
	for i, pid := range pids {
		if agenttest.IsAlive(pid) {
			t.Errorf("process %d survived", i)
		}
	}
	assert.Equal(t, agenttest.IsAlive(agenttest.PIDIn(t, "bystander")), true)
}

func TestATimeOutKeepsTheOutput(t *testing.T) {
	spec := agenttest.Script(`echo so far; (setsid sleep 600 & echo $! > marked); sleep 600`)
	spec.TimeoutSeconds = 0.5
	if got := agenttest.New(t).Exec("a", spec); !got.TimedOut || got.Cancelled || got.Stdout != "so far\n" {
		t.Errorf("got %+v", got)
	}
	assert.Equal(t, agenttest.IsAlive(agenttest.PIDIn(t, "marked")), false)
}

func TestOutsidePID1OnlyThePolicysOwnAreKilled(t *testing.T) {
	c := agenttest.New(t)
	c.Sh("sleep 600 & echo $! > bystander")
	c.Drive(command.Spec{KillAllAfter: true}).Sh("setsid sleep 600 & echo $! > left")
	c.Cancel("policy")
	assert.Equal(t, [...]bool{agenttest.IsAlive(agenttest.PIDIn(t, "left")), agenttest.IsAlive(agenttest.PIDIn(t, "bystander"))}, [...]bool{false, true})
}

func TestABackgroundProcessDoesNotHoldTheCommand(t *testing.T) {
	got := agenttest.New(t).Finish("a", agenttest.Script("sleep 600 & echo $!"))
	pid, err := strconv.Atoi(strings.TrimSpace(string(got.Output)))
	if !got.Ended || err != nil {
		t.Fatalf("got %+v", got)
	}
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Errorf("the background process did not live on: %v", err)
	}
}
