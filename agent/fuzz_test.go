package main

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// parsingRoutes do all that the real routes do before they act, and never act.
func parsingRoutes(t *testing.T) map[string]map[string]route {
	command := func(_ http.ResponseWriter, r *http.Request) error {
		q := queryOf(r)
		if q.offset("stdout") < 0 || q.flag("last") && q.Get("last") == "" {
			t.Errorf("misread %q", r.URL.RawQuery)
		}
		spec, err := parseSpec(r)
		if err != nil {
			return err
		}
		if spec.timeLimit().length < 0 || spec.timeLimit().forStalls < 0 || spec.OutputLimit < 0 || spec.OutputLimit > maxOutputLimit || !spec.Driven && spec.Script == nil && len(spec.Argv) == 0 {
			t.Errorf("accepted %+v", spec)
		}
		line := journalLine{Argv: spec.Argv, Script: spec.Script}
		if line.cutTexts(8); len(strings.Join(line.Argv, " ")) > 8 {
			t.Errorf("kept %q", line.Argv)
		}
		return q.err
	}
	file := func(_ http.ResponseWriter, r *http.Request) error {
		_, _, err := parseUpload(r)
		return err
	}
	archive := func(_ http.ResponseWriter, r *http.Request) error {
		wanted, _, err := parseSelection(r)
		for _, g := range append(wanted.include, wanted.exclude...) {
			if folder, below := g.split(); folder == "" || len(below.segments) == 0 {
				t.Errorf("cannot walk %+v", g)
			}
			g.excludes(r.URL.Path)
		}
		return err
	}
	port := func(_ http.ResponseWriter, r *http.Request) error {
		port, err := tunnels{[]int{7707}}.parsePort(r)
		if err == nil && (port < 1 || port > 65535 || port == 7707) {
			t.Errorf("accepted port %d", port)
		}
		return err
	}
	return map[string]map[string]route{
		"/v1/commands/{id}": {"POST": command, "PUT": command},
		"/v1/files":         {"PUT": file},
		"/v1/archive":       {"GET": archive},
		"/v1/ports/{port}":  {"GET": port},
	}
}

func FuzzRequest(f *testing.F) {
	f.Add("POST", "/v1/commands/a?stdout=1&last=1", `{"argv":["a","é"],"stdin":"AA==","outputLimit":9,"timeoutSeconds":1e300}`)
	f.Add("PUT", "/v1/commands/a", `{"script":"x","env":{"A":"b"},"driven":true}`)
	f.Add("PUT", "/v1/files?path=a&mode=644&follow=1&user=1:2", "x")
	f.Add("GET", "/v1/archive?include=/a/**/[b-c]*&exclude=x/&limit=5", "")
	f.Add("GET", "/v1/ports/7707", "")
	hash := sha256.Sum256([]byte(testToken))
	f.Fuzz(func(t *testing.T, method, target, body string) {
		request, err := http.ReadRequest(bufio.NewReader(strings.NewReader(fmt.Sprintf(
			"%s %s HTTP/1.1\r\nHost: agent\r\n%s: %s\r\nContent-Length: %d\r\n\r\n%s", method, target, tokenHeader, testToken, len(body), body))))
		if err != nil || request.RequestURI == "*" || request.Method == "CONNECT" { // not for a route to answer
			return
		}
		response := httptest.NewRecorder()
		newRouter(hash[:], parsingRoutes(t)).ServeHTTP(response, request)
		equal(t, response.Header().Get(agentHeader), "1")
		var reason refusal
		if response.Code >= 400 && (json.Unmarshal(response.Body.Bytes(), &reason) != nil || reason.Code == "" || reason.Code == "Failed") {
			t.Errorf("got %d %s", response.Code, response.Body)
		}
	})
}

const fuzzDepth = 4

// staysInTestFolder picks archives that could not leave the test's folder even if every guard failed.
func staysInTestFolder(archive []byte) bool {
	climbs := 0
	for reader := tar.NewReader(bytes.NewReader(archive)); ; {
		header, err := reader.Next()
		if err != nil {
			return true
		}
		climbs += strings.Count(header.Name+"/"+header.Linkname, "..")
		if climbs >= fuzzDepth || filepath.IsAbs(header.Name) || filepath.IsAbs(header.Linkname) {
			return false
		}
	}
}

func describeAllBut(t *testing.T, top, skipped string) string {
	var all strings.Builder
	check(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if path == skipped {
			return filepath.SkipDir
		}
		if err == nil {
			fmt.Fprintln(&all, path, info.Mode(), contentOf(path))
		}
		if err == nil && path != filepath.Dir(skipped) {
			fmt.Fprintln(&all, info.ModTime())
		}
		return err
	}))
	return all.String()
}

func FuzzArchive(f *testing.F) {
	for _, members := range [][]member{
		{folder("a", 0o555), plain("a/b", "content"), link("c", "a/b")},
		{link("a", "../outside"), plain("a/file", "x")},
		{link("a", "."), link("b", "a/.."), folder("b/outside", 0)},
		{plain("../outside/file", "x")},
		{folder("up", 0o700)},
		{plain("absolute/file", "x")},
		{plain("up", "x"), plain(strings.Repeat("é", 60), "")},
	} {
		f.Add([]byte(tarOf(members...)), true)
		f.Add([]byte(tarOf(members...)), false)
	}
	f.Fuzz(func(t *testing.T, archive []byte, exists bool) {
		if !staysInTestFolder(archive) {
			return
		}
		top := t.TempDir()
		defer removeTree(top)
		parent := top + strings.Repeat("/in", fuzzDepth)
		target, outside := parent+"/target", parent+"/outside"
		check(t, os.MkdirAll(outside, 0o755))
		check(t, os.WriteFile(outside+"/file", []byte("kept"), 0o644))
		if exists {
			check(t, os.Mkdir(target, 0o755))
			check(t, os.Symlink("../outside", target+"/up"))
			check(t, os.Symlink(outside, target+"/absolute"))
		}
		before := describeAllBut(t, top, target)
		err := unpackInto(target, bytes.NewReader(archive), nil)
		equal(t, describeAllBut(t, top, target), before)
		_, missing := os.Lstat(target)
		equal(t, missing == nil, exists || err == nil)
	})
}

func FuzzWebSocket(f *testing.F) {
	f.Add(clientFrame(finalBit|opBinary, strings.Repeat("x", 200)))
	f.Add(bytes.Join([][]byte{clientFrame(opText, "e"), clientFrame(finalBit|opPing, "p"), clientFrame(finalBit, "of"), clientFrame(finalBit|opClose, "")}, nil))
	f.Add([]byte("\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xffmaskdata"))
	receive := func(t *testing.T, input []byte, replies io.Writer) (data []byte) {
		ws := &webSocket{from: bufio.NewReader(bytes.NewReader(input)), to: replies}
		ws.receive(func(piece []byte) { data = append(data, piece...) }, func(text string) error {
			equal(t, len(text) <= maxControlBytes, true)
			return nil
		})
		return data
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		var replies bytes.Buffer
		if data := receive(t, input, &replies); len(data)+replies.Len() > len(input) {
			t.Errorf("%d bytes became %d and %d", len(input), len(data), replies.Len())
		}
		equal(t, string(receive(t, clientFrame(finalBit|opBinary, string(input)), io.Discard)), string(input))
	})
}
