package main

import (
	"encoding/binary"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

const describeTree = `find w | sort | while read -r f; do
	echo "$f $(stat -c '%F %a %u' "$f") $(readlink "$f") $([ -f "$f" ] && cat "$f")"; done`

func (c caller) snapshot(query string) (archive, verdict string) {
	c.Helper()
	body := c.ok("GET", "/v1/snapshot?"+query, "")
	end := len(body) - 4
	start := end - int(binary.BigEndian.Uint32([]byte(body[end:])))
	return body[:start], body[start:end]
}

func TestARestoreUndoesEveryKindOfChange(t *testing.T) {
	needRoot(t)
	c := newCaller(t)
	c.sh(`mkdir -p w/folder w/empty outside; echo a >w/file; echo b >w/folder/b; echo c >w/tool
		chmod 751 w/tool; chown 12:34 w/tool; ln -s file w/link; echo keep >outside/x; echo 1 >w/own.log`)
	archive, verdict := c.snapshot("include=w&exclude=*.log")
	equal(t, verdict, "{}")
	c.sh("echo 2 >w/own.log")
	want := c.sh(describeTree)

	c.sh(`cd w; rm -r file folder link; mkdir -p file/below link new/deep; ln -s ../outside folder
		echo changed >tool; chown 0 tool; echo d >empty/d`)
	for range 2 {
		c.ok("PUT", "/v1/snapshot?include=w&exclude=*.log", archive)
		equal(t, c.sh(describeTree), want)
	}
	equal(t, namesIn("outside"), "x")
	c.refused(400, "BadRequest", "PUT", "/v1/snapshot?include=w", archive[:len(archive)/2])
}

func TestASnapshotIsOfOneMoment(t *testing.T) {
	c := newCaller(t)
	// a is never behind z, nor more than one ahead. The large file between them takes time.
	c.sh("mkdir w; head -c 3000000 /dev/urandom >w/m; touch w/a w/z")
	c.start("writer", script("while :; do echo >>w/a; echo >>w/z; done"))
	eventually(t, "it writes", func() bool { return contentOf("w/z") != "" })
	archive, _ := c.snapshot("include=w")
	then := len(contentOf("w/z"))
	eventually(t, "it goes on", func() bool { return len(contentOf("w/z")) > then })
	c.cancel("writer")
	c.ok("PUT", "/v1/snapshot?include=w", archive)
	ahead := len(contentOf("w/a")) - len(contentOf("w/z"))
	equal(t, ahead == 0 || ahead == 1, true)

	first, _ := c.snapshot("include=w")
	again, _ := c.snapshot("include=w")
	equal(t, again == first, true)
	_, verdict := c.snapshot("include=w&limit=1000")
	equal(t, strings.Contains(verdict, "TooLarge"), true)
}

func TestTheHookWaitsForTheLastCheckpoint(t *testing.T) {
	c := newCaller(t)
	hook := func() {
		c.all.notice.serveHook(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/notice?wait=600", nil))
	}
	hook() // with no policy, there is nothing to save
	during := c.drive(commandSpec{})
	equal(t, during.ok("GET", "/v1/notice", ""), `{"notice":false}`+"\n")
	done := make(chan struct{})
	go func() { hook(); close(done) }()
	equal(t, during.ok("GET", "/v1/notice?wait=60", ""), `{"notice":true}`+"\n")
	select {
	case <-done:
		t.Fatal("the hook did not wait")
	default:
	}
	during.ok("DELETE", "/v1/notice", "")
	<-done
}
