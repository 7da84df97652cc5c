package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	patience = 20 * time.Second
	// Needs no entry in /etc/passwd.
	otherUser = "54321"
)

// caller talks to an agent over a real connection.
type caller struct {
	*testing.T
	all    *commands // nil if the agent is a process of its own
	base   string
	parent string
}

type sharedLog struct {
	sync.Mutex
	bytes.Buffer
}

func (l *sharedLog) Write(data []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.Buffer.Write(data)
}

func (l *sharedLog) text() string {
	l.Lock()
	defer l.Unlock()
	return l.String()
}

func newCaller(t *testing.T) caller {
	return newCallerWithLog(t, io.Discard)
}

func newCallerWithLog(t *testing.T, log io.Writer) caller {
	enterOpenFolder(t)
	hash := sha256.Sum256([]byte(testToken))
	all := newCommands(testReaper, log)
	server := httptest.NewUnstartedServer(nil)
	server.Config.Handler = newAPI(hash[:], all, portOf(server.Listener))
	server.Start()
	t.Cleanup(func() {
		all.killer.killAll(0, all.killer.rootMarker, services{})
		server.CloseClientConnections()
		server.Close()
	})
	return caller{T: t, all: all, base: server.URL}
}

// enterOpenFolder moves to a new folder that other users can reach.
func enterOpenFolder(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Chmod(filepath.Dir(dir), 0o755))
	check(t, os.Chmod(dir, 0o755))
	t.Chdir(dir)
}

// hidePythons keeps a grader from planting its witness in this machine's own.
func hidePythons(t *testing.T) {
	home := t.TempDir()
	check(t, os.Symlink("/usr/bin", home+"/bin"))
	t.Setenv("PATH", home+"/bin")
	t.Setenv("HOME", home)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %.300s, want %.300s", fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func needRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as another user")
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

func contentOf(path string) string {
	content, _ := os.ReadFile(path)
	return string(content)
}

func namesIn(folder string) string {
	entries, _ := os.ReadDir(folder)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return strings.Join(names, " ")
}

func hasDraft(folder string) bool {
	return strings.Contains(namesIn(folder), draftPrefix)
}

// pidIn waits for a process to write its id to a file.
func pidIn(t *testing.T, path string) int {
	t.Helper()
	eventually(t, path+" is written", func() bool { return strings.HasSuffix(contentOf(path), "\n") })
	pid, err := strconv.Atoi(strings.TrimSpace(contentOf(path)))
	check(t, err)
	return pid
}

func isAlive(pid int) bool {
	p, exists := readProcess(pid)
	return exists && !p.zombie
}

func script(text string) commandSpec {
	return commandSpec{Script: &text, OutputLimit: 1 << 20}
}

func asJSON(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// drive starts a driven policy, and returns a caller whose requests belong to it.
func (c caller) drive(spec commandSpec) caller {
	c.Helper()
	spec.Driven = true
	if spec.TimeoutSeconds == 0 {
		spec.TimeoutSeconds = 600
	}
	c.start("policy", spec)
	c.parent = "policy"
	return c
}

func (c caller) request(method, target string, body io.Reader) *http.Request {
	request, err := http.NewRequestWithContext(c.Context(), method, c.base+target, body)
	check(c, err)
	request.Header.Set(tokenHeader, testToken)
	if c.parent != "" {
		request.Header.Set(duringHeader, c.parent)
	}
	return request
}

func (c caller) send(request *http.Request) *http.Response {
	c.Helper()
	response, err := http.DefaultClient.Do(request)
	check(c, err)
	c.Cleanup(func() { response.Body.Close() })
	equal(c, response.Header.Get(agentHeader), "1")
	return response
}

func (c caller) call(method, target, body string) (int, string) {
	c.Helper()
	response := c.send(c.request(method, target, strings.NewReader(body)))
	text, err := io.ReadAll(response.Body)
	check(c, err)
	return response.StatusCode, string(text)
}

func (c caller) ok(method, target, body string) string {
	c.Helper()
	status, text := c.call(method, target, body)
	if status != 200 {
		c.Fatalf("%s %s: got %d %s", method, target, status, text)
	}
	return text
}

func (c caller) refused(status int, code, method, target, body string) {
	c.Helper()
	gotStatus, text := c.call(method, target, body)
	var got refusal
	if json.Unmarshal([]byte(text), &got); gotStatus != status || got.Code != code || got.Message == "" {
		c.Errorf("%s %s: got %d %.200s, want %d %s", method, target, gotStatus, text, status, code)
	}
}

// upload begins a request whose body the test writes. The status is 0 if the connection broke.
func (c caller) upload(target string) (*io.PipeWriter, <-chan int) {
	reader, writer := io.Pipe()
	c.Cleanup(func() { writer.CloseWithError(io.ErrClosedPipe) })
	request, status := c.request("PUT", target, reader), make(chan int, 1)
	go func() {
		defer close(status)
		if response, err := http.DefaultClient.Do(request); err == nil {
			response.Body.Close()
			status <- response.StatusCode
		}
	}()
	return writer, status
}

func (c caller) report(method, target, body string) (report commandReport) {
	c.Helper()
	check(c, json.Unmarshal([]byte(c.ok(method, "/v1/commands/"+target, body)), &report))
	return report
}

func (c caller) start(id string, spec commandSpec) commandReport {
	c.Helper()
	return c.report("PUT", id, asJSON(spec))
}

func (c caller) await(id string) commandReport {
	c.Helper()
	return c.report("GET", id+"?wait=20", "")
}

func (c caller) cancel(id string) commandReport {
	c.Helper()
	return c.report("DELETE", id, "")
}

type frame struct {
	kind    byte
	offset  int64
	payload []byte
}

func readFrame(from io.Reader) (f frame, err error) {
	var header [frameHeaderBytes]byte
	if _, err := io.ReadFull(from, header[:]); err != nil {
		return f, err
	}
	f = frame{header[0], int64(binary.BigEndian.Uint64(header[1:])), make([]byte, binary.BigEndian.Uint32(header[9:]))}
	if len(f.payload) > maxFrameBytes {
		return f, errTooLarge
	}
	_, err = io.ReadFull(from, f.payload)
	return f, err
}

func (c caller) attach(target string, spec commandSpec) *http.Response {
	c.Helper()
	response := c.send(c.request("POST", "/v1/commands/"+target, strings.NewReader(asJSON(spec))))
	if response.StatusCode != 200 {
		c.Fatalf("POST %s: got %d", target, response.StatusCode)
	}
	return response
}

// outcome has "[N]" in a stream wherever the offsets jump to N.
type outcome struct {
	commandReport
	stdout, stderr string
}

func (c caller) exec(target string, spec commandSpec) outcome {
	c.Helper()
	return c.collect(c.attach(target, spec).Body)
}

func (c caller) collect(frames io.Reader) (got outcome) {
	c.Helper()
	var texts [streamCount]strings.Builder
	var next [streamCount]int64
	for {
		f, err := readFrame(frames)
		check(c, err)
		if f.kind == frameEnd {
			check(c, json.Unmarshal(f.payload, &got.commandReport))
			_, err = readFrame(frames)
			equal(c, err, io.EOF)
			got.stdout, got.stderr = texts[stdout].String(), texts[stderr].String()
			return got
		}
		if stream := slices.Index([]byte{frameStdout, frameStderr}, f.kind); stream >= 0 {
			if f.offset != next[stream] {
				fmt.Fprintf(&texts[stream], "[%d]", f.offset)
			}
			texts[stream].Write(f.payload)
			next[stream] = f.offset + int64(len(f.payload))
		}
	}
}

// sh runs a script that must succeed.
func (c caller) sh(text string) string {
	c.Helper()
	got := c.exec(fmt.Sprint(time.Now().UnixNano()), script(text))
	if got.ExitCode != 0 {
		c.Fatalf("%s: got %+v", text, got)
	}
	return got.stdout
}
