package main

import (
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"
)

func TestADrivenPolicyLendsItsEnvAndGathersOutput(t *testing.T) {
	c := newCaller(t)
	policy := c.drive(commandSpec{Env: map[string]string{"A": "policy", "B": "policy"}})
	spec := script("echo $A $B")
	spec.Env = map[string]string{"B": "own"}
	equal(t, policy.exec("a", spec).stdout, "policy own\n")
	policy.sh("echo more")
	equal(t, c.sh("echo outside $A"), "outside\n")
	equal(t, c.report("GET", "policy", "").Ended, false)
	if got := c.cancel("policy"); !got.Ended || got.Cancelled || got.ExitCode != 0 || string(got.Output) != "policy own\nmore\n" {
		t.Errorf("got %+v", got)
	}
}

func TestADrivenPolicyTimesOut(t *testing.T) {
	c := newCaller(t)
	c.drive(commandSpec{TimeoutSeconds: 0.01, KillAllAfter: true})
	equal(t, c.await("policy").TimedOut, true)
}

func TestNothingIsAdmittedBeforeOrAfter(t *testing.T) {
	c := newCaller(t)
	policy := c
	policy.parent = "policy"
	refusesAll := func(status int, code string) {
		for _, request := range []string{
			"POST /v1/commands/new", "PUT /v1/commands/new", "DELETE /v1/commands/new", "GET /v1/commands/a",
			"PUT /v1/commands/a/stdin", "PUT /v1/files?path=x", "GET /v1/files?path=x", "PUT /v1/archive?path=x",
			"GET /v1/archive?path=.", "GET /v1/ports/0", "GET /v1/journal", "POST /v1/checks",
		} {
			method, target, _ := strings.Cut(request, " ")
			policy.refused(status, code, method, target, asJSON(script("touch ran")))
		}
	}
	refusesAll(409, "NotStarted")
	c.drive(commandSpec{})
	policy.exec("a", script("echo kept"))
	c.cancel("policy")
	refusesAll(410, "Ended")
	equal(t, policy.exec("a", script("")).stdout, "kept\n")
	equal(t, policy.cancel("a").Cancelled, false)
	equal(t, namesIn("."), "")
}

func TestTheEndInterruptsCommandsAndUploads(t *testing.T) {
	c := newCaller(t)
	policy := c.drive(commandSpec{})
	policy.sh("mkdir file archive; sleep 600 & echo $! > background")
	policy.start("a", script("echo $$ > running; sleep 600"))
	running := pidIn(t, "running")
	file, fileStatus := policy.upload("/v1/files?path=file/x")
	io.WriteString(file, "half")
	archive, archiveStatus := policy.upload("/v1/archive?path=archive/x")
	io.WriteString(archive, tarOf(plain("x", "content"))[:600])
	eventually(t, "both have drafts", func() bool { return hasDraft("file") && hasDraft("archive") })

	c.cancel("policy")
	equal(t, namesIn("file")+namesIn("archive"), "")
	equal(t, isAlive(running), false)
	equal(t, isAlive(pidIn(t, "background")), true)
	if got := c.report("GET", "a", ""); !got.Ended || !got.Interrupted || got.Cancelled {
		t.Errorf("got %+v", got)
	}
	file.Close()
	archive.Close()
	equal(t, [2]int{<-fileStatus, <-archiveStatus}, [2]int{410, 410})
	equal(t, namesIn("file")+namesIn("archive"), "")
}

func TestAnOrdinaryCommandEndsWhatBelongsToIt(t *testing.T) {
	c := newCaller(t)
	c.sh("mkfifo go")
	c.start("policy", script("read x < go"))
	policy := c
	policy.parent = "policy"
	policy.start("a", script("sleep 600"))
	c.sh("echo > go")
	equal(t, c.await("policy").Ended, true)
	equal(t, c.report("GET", "a", "").Interrupted, true)
}

func TestNothingSlipsInAfterTheEnd(t *testing.T) {
	for range 10 {
		c := newCaller(t)
		policy := c.drive(commandSpec{})
		var callers sync.WaitGroup
		for caller := range 4 {
			callers.Go(func() {
				for turn, status := 0, 200; status == 200; turn++ {
					name := strconv.Itoa(4*turn + caller)
					if caller%2 == 0 {
						status, _ = policy.call("PUT", "/v1/files?path="+name, "x")
					} else {
						status, _ = policy.call("POST", "/v1/commands/"+name, asJSON(script(": > "+name)))
					}
				}
			})
		}
		eventually(t, "work is under way", func() bool { return len(namesIn(".")) > 60 })
		c.cancel("policy")
		atTheEnd := namesIn(".")
		callers.Wait()
		equal(t, namesIn("."), atTheEnd)
		equal(t, hasDraft("."), false)
	}
}

func TestCountLimitsSpareTheGrader(t *testing.T) {
	c := newCaller(t)
	policy := c.drive(commandSpec{})
	for i := range maxRunning {
		policy.start(strconv.Itoa(i), commandSpec{Argv: []string{"sleep", "600"}})
	}
	policy.refused(429, "TooMany", "POST", "/v1/commands/more", asJSON(script("")))
	equal(t, c.sh("echo graded"), "graded\n")
	policy.cancel("0")
	equal(t, policy.sh("echo room"), "room\n")
	for i := range maxIDs {
		c.all.cancel("unused"+strconv.Itoa(i), "policy")
	}
	equal(t, len(c.all.byID), maxIDs)
	policy.refused(429, "TooMany", "POST", "/v1/commands/more", asJSON(script("")))
	equal(t, c.sh("echo graded"), "graded\n")
	c.cancel("policy")
	equal(t, c.report("GET", "255", "").Interrupted, true)
}

func TestAPolicysCommandsShareOneLogAllowance(t *testing.T) {
	var log sharedLog
	c := newCallerWithLog(t, &log)
	policy := c.drive(commandSpec{})
	for range 3 {
		policy.sh("head -c 4000000 /dev/zero")
	}
	c.sh("printf graded")
	equal(t, log.text()[maxLoggedBytes:], logCutNotice+"graded")
}
