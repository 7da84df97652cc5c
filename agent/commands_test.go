package main

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func TestAScriptHasItsShellFolderAndStdin(t *testing.T) {
	c := newCaller(t)
	c.sh(`mkdir sub; printf '#!/bin/sh\necho "$@"' > sub/show; chmod +x sub/show`)
	spec := script(`basename "$PWD"; cat; echo oops >&2; exit 3`)
	spec.Cwd, spec.Stdin, spec.Separate = "sub", []byte("\x00\xff"), true
	got := c.exec("a", spec)
	equal(t, got.stdout+"|"+got.stderr, "sub\n\x00\xff|oops\n")
	if got.ExitCode != 3 || got.StdoutBytes != 6 || got.StderrBytes != 5 || got.Seconds <= 0 || got.Output != nil {
		t.Errorf("got %+v", got)
	}
	spec = script("text")
	spec.Shell, spec.Cwd = "./show", "sub"
	equal(t, c.exec("shell", spec).stdout, "-c text\n")
	equal(t, c.exec("relative", commandSpec{Argv: []string{"./show", "x"}, Cwd: "sub"}).stdout, "x\n")
	spec = script("echo found")
	spec.Env = map[string]string{"PATH": "/nowhere"}
	equal(t, c.exec("no-path", spec).stdout, "found\n")
	equal(t, c.sh(""), "")
}

func TestLongCommands(t *testing.T) {
	c := newCaller(t)
	for _, length := range []int{maxArgumentBytes, maxArgumentBytes + 1, maxRequestBytes - 1000} {
		spec := script("#" + strings.Repeat("x", length-5) + "\ncat")
		spec.Stdin = []byte("free")
		equal(t, c.exec(strconv.Itoa(length), spec).stdout, "free")
	}
	argv := []string{"sh", "-c", "echo $#", "sh"}
	for range 16 {
		argv = append(argv, strings.Repeat("x", 64<<10))
	}
	equal(t, c.exec("argv", commandSpec{Argv: argv}).stdout, "16\n")
	c.refused(413, "TooLarge", "POST", "/v1/commands/huge", asJSON(script(strings.Repeat("x", maxRequestBytes))))
}

func TestStartErrorsSayWhatIsWrong(t *testing.T) {
	c := newCaller(t)
	for problem, spec := range map[string]commandSpec{
		"cwd missing":    {Argv: []string{"true"}, Cwd: "missing"},
		"no-such-user":   {Argv: []string{"true"}, User: "no-such-user"},
		"no-such-group":  {Argv: []string{"true"}, User: "0:no-such-group"},
		"no-such-shell":  {Script: new(string), Shell: "no-such-shell"},
		"have a NUL":     {Argv: []string{"echo", "\x00"}},
		"has a NUL":      {Argv: []string{"true"}, Env: map[string]string{"A": "\x00"}},
		"one argument o": {Argv: []string{"echo", strings.Repeat("x", 4<<20)}},
	} {
		if got := c.exec(problem, spec); !got.Ended || got.ExitCode != 127 || !strings.Contains(got.StartError, problem) {
			t.Errorf("%s: got %+v", problem, got)
		}
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	c := newCaller(t)
	for _, body := range []string{
		`{}`, `[`, `{"argv":["true"],"outputLimit":67108865}`, `{"argv":["true"],"outputLimit":-1}`,
		`{"argv":["true"],"timeoutSeconds":-1}`, `{"driven":true}`, `{"driven":true,"timeoutSeconds":1,"script":""}`,
	} {
		c.refused(400, "BadRequest", "POST", "/v1/commands/a", body)
	}
	c.refused(400, "BadRequest", "POST", "/v1/commands/a?stdout=-1", `{"argv":["true"]}`)
	c.refused(404, "NotFound", "GET", "/v1/commands/a", "")
	c.refused(404, "NotFound", "GET", "/v2", "")
	c.refused(405, "BadRequest", "DELETE", "/v1/files", "")
	stranger := c.request("GET", "/v1/journal", nil)
	stranger.Header.Del(tokenHeader)
	equal(t, c.send(stranger).StatusCode, 401)
}

func TestACommandRunsAsAUser(t *testing.T) {
	needRoot(t)
	c := newCaller(t)
	spec := script(`echo $(id -u) $(id -G) $HOME $USER $LOGNAME > /dev/stdout #` + strings.Repeat("x", maxArgumentBytes))
	spec.User, spec.Env = otherUser+":7", map[string]string{"LOGNAME": "given"}
	got := c.exec("a", spec)
	equal(t, got.stdout, "54321 7 / 54321 given\n")
}

func TestAccounts(t *testing.T) {
	t.Chdir(t.TempDir())
	noise := strings.Repeat("x", 3*maxAccountLineBytes) + "\nbroken\n"
	check(t, os.WriteFile("passwd", []byte(noise+"ann:x:4001:4002::/home/ann:/bin/sh"), 0o644))
	check(t, os.WriteFile("group", []byte(noise+"dev:x:50:bo,ann\nops:x:60:anna\n"), 0o644))
	check(t, syscall.Mkfifo("fifo", 0o644))
	check(t, os.WriteFile("huge", nil, 0o644))
	check(t, os.Truncate("huge", 1<<40))
	for text, want := range map[string]string{"ann": "[4002,50]", "4001": "[4002,50]", "ann:ops": "[60,50]", "4001:9": "[9,50]"} {
		who, err := accountFiles{"passwd", "group"}.find(text)
		check(t, err)
		equal(t, who.name+who.home+asJSON(who.groups), "ann/home/ann"+want)
	}
	for _, name := range []string{"fifo", "huge", "missing"} {
		files := accountFiles{name, name}
		for text, known := range map[string]bool{ownAccount().name: true, strconv.Itoa(os.Geteuid()): true, "ann": false, "4294967295": false, ":1": false} {
			who, err := files.find(text)
			if (err == nil) != known || who.credential() != nil {
				t.Errorf("%s in %s: got %+v, %v", text, name, who, err)
			}
		}
	}
}

// escapees leaves processes that only their ancestry, their marker or their session gives away.
const escapees = `
	setsid env -i sh -c 'echo $$ > descendant; exec sleep 600' &
	(setsid sh -c 'echo $$ > marked; exec sleep 600' &)
	(env -i sh -c 'echo $$ > orphan; exec sleep 600' &)
	echo so far; echo $$ > leader; sleep 600`

func TestCancellingKillsTheWholeTreeAndNoOther(t *testing.T) {
	c := newCaller(t)
	c.sh(`setsid sh -c 'echo $$ > bystander; exec sleep 600' &`)
	c.start("a", script(escapees))
	pids := []int{pidIn(t, "descendant"), pidIn(t, "marked"), pidIn(t, "orphan"), pidIn(t, "leader")}
	if got := c.cancel("a"); !got.Ended || !got.Cancelled || got.TimedOut || string(got.Output) != "so far\n" {
		t.Errorf("got %+v", got)
	}
	for i, pid := range pids {
		if isAlive(pid) {
			t.Errorf("process %d survived", i)
		}
	}
	equal(t, isAlive(pidIn(t, "bystander")), true)
}

func TestATimeOutKeepsTheOutput(t *testing.T) {
	spec := script(`echo so far; (setsid sleep 600 & echo $! > marked); sleep 600`)
	spec.TimeoutSeconds = 0.5
	if got := newCaller(t).exec("a", spec); !got.TimedOut || got.Cancelled || got.stdout != "so far\n" {
		t.Errorf("got %+v", got)
	}
	equal(t, isAlive(pidIn(t, "marked")), false)
}

func TestCancellingBeforeTheStartAndAfterTheEnd(t *testing.T) {
	c := newCaller(t)
	equal(t, c.cancel("early").Cancelled, true)
	equal(t, c.exec("early", script("touch ran")).Cancelled, true)
	equal(t, namesIn("."), "")
	c.exec("late", script("exit 4"))
	if got := c.cancel("late"); got.Cancelled || got.ExitCode != 4 {
		t.Errorf("got %+v", got)
	}
}

func TestBackgroundOutputIsLoggedButNotRetained(t *testing.T) {
	var log sharedLog
	c := newCallerWithLog(t, &log)
	spec := script(`mkfifo go; (read x < go; echo later; echo again) & echo now`)
	equal(t, c.exec("a", spec).stdout, "now\n")
	c.sh("echo > go")
	eventually(t, "all is logged", func() bool { return log.text() == "now\nlater\nagain\n" })
	got := c.exec("a", spec)
	equal(t, got.stdout, "now\n")
	equal(t, got.StdoutBytes, 4)
}
