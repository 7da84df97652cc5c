package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
)

const testToken = "token"

var testReaper *reaper

type agent struct {
	*testing.T
	api http.Handler
}

func newAgent(t *testing.T) agent {
	t.Chdir(t.TempDir())
	hash := sha256.Sum256([]byte(testToken))
	return agent{t, newAPI(hash[:], newCommands(testReaper, io.Discard))}
}

func (a agent) callAs(token, method, target, body string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(method, target, strings.NewReader(body))
	request.Header.Set(tokenHeader, token)
	response := httptest.NewRecorder()
	a.api.ServeHTTP(response, request)
	return response
}

func (a agent) expect(status int, method, target, body string) string {
	a.Helper()
	response := a.callAs(testToken, method, target, body)
	if response.Code != status {
		a.Errorf("%s %s: got %d %s, want %d", method, target, response.Code, response.Body, status)
	}
	return response.Body.String()
}

func (a agent) run(id string, spec commandSpec) (report commandReport) {
	a.Helper()
	body, _ := json.Marshal(spec)
	a.expect(200, "PUT", "/v1/commands/"+id, string(body))
	json.Unmarshal([]byte(a.expect(200, "GET", "/v1/commands/"+id+"?wait=60", "")), &report)
	return report
}

func shell(script string) commandSpec {
	return commandSpec{Argv: []string{"sh", "-c", script}, TimeoutSeconds: 50}
}

func TestEveryRouteNeedsTheToken(t *testing.T) {
	a := newAgent(t)
	hash := sha256.Sum256([]byte(testToken))
	for _, token := range []string{"", "other", string(hash[:])} {
		for _, target := range []string{"/", "/v1/files?path=x", "/v1/commands/a", "/v1/checks"} {
			for _, method := range []string{"GET", "PUT", "POST"} {
				if got := a.callAs(token, method, target, "{}").Code; got != 401 {
					t.Errorf("%s %s with %q: got %d", method, target, token, got)
				}
			}
		}
	}
}

func TestAnIDRunsOnce(t *testing.T) {
	a := newAgent(t)
	var callers sync.WaitGroup
	for range 20 {
		callers.Add(1)
		go func() {
			defer callers.Done()
			if got := a.run("same", shell("echo ran >> count; exit 3")); got.ExitCode != 3 {
				t.Errorf("got %+v", got)
			}
		}()
	}
	callers.Wait()
	if got, _ := os.ReadFile("count"); string(got) != "ran\n" {
		t.Errorf("got %q", got)
	}
}

func TestOutputIsInterleavedAndEnvironmentsMerge(t *testing.T) {
	t.Setenv("FROM_IMAGE", "kept")
	spec := shell(`cat; echo $FROM_IMAGE; echo "$GIVEN" >&2; echo last`)
	spec.Env = map[string]string{"GIVEN": "$(x) y"}
	if got := newAgent(t).run("a", spec); string(got.Output) != "kept\n$(x) y\nlast\n" {
		t.Errorf("got %q", got.Output)
	}
}

func TestABackgroundProcessDoesNotHoldTheCommand(t *testing.T) {
	got := newAgent(t).run("a", shell("sleep 600 & echo $!"))
	pid, err := strconv.Atoi(strings.TrimSpace(string(got.Output)))
	if !got.Ended || err != nil {
		t.Fatalf("got %+v", got)
	}
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Errorf("the background process did not live on: %v", err)
	}
}

func TestATimeOutIsAFlag(t *testing.T) {
	a := newAgent(t)
	if got := a.run("a", commandSpec{Argv: []string{"sleep", "600"}, TimeoutSeconds: 0.01}); !got.TimedOut {
		t.Errorf("got %+v", got)
	}
	if got := a.run("b", shell("kill -9 $$")); got.TimedOut || got.Signal != 9 {
		t.Errorf("got %+v", got)
	}
}

func TestAMissingProgramIsNamed(t *testing.T) {
	got := newAgent(t).run("a", commandSpec{Argv: []string{"no-such-program"}, TimeoutSeconds: 1})
	if !got.Ended || !strings.Contains(got.StartError, "no-such-program") {
		t.Errorf("got %+v", got)
	}
}

func TestResultFiles(t *testing.T) {
	hidePythons(t)
	a := newAgent(t)
	for i, c := range []struct{ script, result, problem string }{
		{"true", "<none>", ""},
		{"printf 0.5 > $R", "0.5", ""},
		{": > $R", "", ""},
		{"mkfifo $R", "<none>", "not a regular file"},
		{"head -c 70000 /dev/zero > $R", "<none>", "larger than"},
	} {
		spec := shell(c.script)
		spec.ResultVariable = "R"
		got, result := a.run(strconv.Itoa(i), spec), "<none>"
		os.RemoveAll(filepath.Dir(got.Grading.Evidence))
		if got.Result != nil {
			result = *got.Result
		}
		if result != c.result || !strings.Contains(got.ResultError, c.problem) {
			t.Errorf("%s: got %q, %q", c.script, result, got.ResultError)
		}
	}
}

func TestOutputIsBounded(t *testing.T) {
	var log bytes.Buffer
	o := &output{log: &log}
	for range 400 {
		o.Write(bytes.Repeat([]byte("x"), 32<<10))
	}
	o.Write([]byte("end"))
	if tail := o.end(); len(tail) != tailBytes || !bytes.HasSuffix(tail, []byte("xend")) {
		t.Errorf("kept %d bytes", len(tail))
	}
	if log.Len() != maxLoggedBytes+len(logCutNotice) {
		t.Errorf("logged %d bytes", log.Len())
	}
}

func TestShortLinesAreNotLoggedWithoutEnd(t *testing.T) {
	var log bytes.Buffer
	o := &output{log: &log}
	for range 2 * maxLoggedLines {
		o.Write([]byte("y\n"))
	}
	if log.Len() != 2*maxLoggedLines+len(logCutNotice) {
		t.Errorf("logged %d bytes", log.Len())
	}
}

func TestFilesRoundTrip(t *testing.T) {
	a := newAgent(t)
	path, content := filepath.Join("new dir", "a&b=ü"), "\x00\xff\n"
	target := "/v1/files?path=" + url.QueryEscape(path)
	a.expect(200, "PUT", target+"&mode=750", content)
	if got := a.expect(200, "GET", target, ""); got != content {
		t.Errorf("got %q", got)
	}
	if info, _ := os.Stat(path); info.Mode() != 0o750 {
		t.Errorf("got mode %v", info.Mode())
	}
}

func TestFilesThatAPolicyPlanted(t *testing.T) {
	a := newAgent(t)
	a.run("plant", shell("mkfifo fifo; mkdir dir; ln -s /dev/null link; ln -s /proc/self/mem unreadable"))
	a.expect(404, "GET", "/v1/files?path=missing", "")
	a.expect(409, "GET", "/v1/files?path=dir", "")
	a.expect(409, "PUT", "/v1/files?path=dir", "x")
	for _, name := range []string{"fifo", "link", "unreadable"} {
		a.expect(422, "GET", "/v1/files?path="+name, "")
		a.expect(200, "PUT", "/v1/files?path="+name, "real")
		if got := a.expect(200, "GET", "/v1/files?path="+name, ""); got != "real" {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestChecksLeaveNoTrace(t *testing.T) {
	a := newAgent(t)
	a.expect(200, "POST", "/v1/checks", `{"programs": ["sh"], "writable": ["a/b/c"]}`)
	if _, err := os.Stat("a"); err == nil {
		t.Error("the check made a folder")
	}
	a.expect(404, "POST", "/v1/checks", `{"programs": ["sh"], "env": {"PATH": "/nowhere"}}`)
	a.expect(200, "PUT", "/v1/files?path=file", "")
	a.expect(422, "POST", "/v1/checks", `{"writable": ["file/below"]}`)
	a.expect(400, "POST", "/v1/checks", `{`)
}
