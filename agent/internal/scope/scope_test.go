package scope_test

import (
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/command"
)

func TestNothingIsAdmittedBeforeOrAfter(t *testing.T) {
	c := agenttest.New(t)
	policy := c
	policy.Parent = "policy"
	refusesAll := func(status int, code string) {
		for _, request := range []string{
			"POST /v1/commands/new", "PUT /v1/commands/new", "DELETE /v1/commands/new", "GET /v1/commands/a",
			"PUT /v1/commands/a/stdin", "PUT /v1/files?path=x", "GET /v1/files?path=x", "PUT /v1/archive?path=x",
			"GET /v1/archive?path=.", "GET /v1/ports/0", "GET /v1/journal", "POST /v1/checks",
		} {
			method, target, _ := strings.Cut(request, " ")
			policy.Refused(status, code, method, target, agenttest.JSON(agenttest.Script("touch ran")))
		}
	}
	refusesAll(409, "NotStarted")
	c.Drive(command.Spec{})
	policy.Exec("a", agenttest.Script("echo kept"))
	c.Cancel("policy")
	refusesAll(410, "Ended")
	assert.Equal(t, policy.Exec("a", agenttest.Script("")).Stdout, "kept\n")
	assert.Equal(t, policy.Cancel("a").Cancelled, false)
	assert.Equal(t, agenttest.NamesIn("."), "")
}

func TestTheEndInterruptsCommandsAndUploads(t *testing.T) {
	c := agenttest.New(t)
	policy := c.Drive(command.Spec{})
	policy.Sh("mkdir file archive; sleep 600 & echo $! > background")
	policy.Start("a", agenttest.Script("echo $$ > running; sleep 600"))
	running := agenttest.PIDIn(t, "running")
	file, fileStatus := policy.Upload("/v1/files?path=file/x")
	io.WriteString(file, "half")
	archive, archiveStatus := policy.Upload("/v1/archive?path=archive/x")
	io.WriteString(archive, agenttest.Tar(agenttest.File("x", "content"))[:600])
	assert.Eventually(t, "both have temporary files", func() bool { return agenttest.HasTempFile("file") && agenttest.HasTempFile("archive") })

	c.Cancel("policy")
	assert.Equal(t, agenttest.NamesIn("file")+agenttest.NamesIn("archive"), "")
	assert.Equal(t, agenttest.IsAlive(running), false)
	assert.Equal(t, agenttest.IsAlive(agenttest.PIDIn(t, "background")), true)
	if got := c.Report("GET", "a", ""); !got.Ended || !got.Interrupted || got.Cancelled {
		t.Errorf("got %+v", got)
	}
	file.Close()
	archive.Close()
	assert.Equal(t, [2]int{<-fileStatus, <-archiveStatus}, [2]int{410, 410})
	assert.Equal(t, agenttest.NamesIn("file")+agenttest.NamesIn("archive"), "")
}

func TestAnOrdinaryCommandEndsWhatBelongsToIt(t *testing.T) {
	c := agenttest.New(t)
	c.Sh("mkfifo go")
	c.Start("policy", agenttest.Script("read x < go"))
	policy := c
	policy.Parent = "policy"
	policy.Start("a", agenttest.Script("sleep 600"))
	c.Sh("echo > go")
	assert.Equal(t, c.Await("policy").Ended, true)
	assert.Equal(t, c.Report("GET", "a", "").Interrupted, true)
}

func TestNothingSlipsInAfterTheEnd(t *testing.T) {
	for range 10 {
		c := agenttest.New(t)
		policy := c.Drive(command.Spec{})
		var callers sync.WaitGroup
		for worker := range 4 {
			callers.Go(func() {
				for turn, status := 0, 200; status == 200; turn++ {
					name := strconv.Itoa(4*turn + worker)
					if worker%2 == 0 {
						status, _ = policy.Call("PUT", "/v1/files?path="+name, "x")
					} else {
						status, _ = policy.Call("POST", "/v1/commands/"+name, agenttest.JSON(agenttest.Script(": > "+name)))
					}
				}
			})
		}
		assert.Eventually(t, "work is under way", func() bool { return len(agenttest.NamesIn(".")) > 60 })
		c.Cancel("policy")
		atTheEnd := agenttest.NamesIn(".")
		callers.Wait()
		assert.Equal(t, agenttest.NamesIn("."), atTheEnd)
		assert.Equal(t, agenttest.HasTempFile("."), false)
	}
}
