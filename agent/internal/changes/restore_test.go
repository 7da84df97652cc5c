package changes_test

import (
	"encoding/binary"
	"strings"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
)

const describeTree = `find w | sort | while read -r f; do
	echo "$f $(stat -c '%F %a %u' "$f") $(readlink "$f") $([ -f "$f" ] && cat "$f")"; done`

func snapshot(c agenttest.Client, query string) (archive, verdict string) {
	c.Helper()
	body := c.OK("GET", "/v1/snapshot?"+query, "")
	end := len(body) - 4
	start := end - int(binary.BigEndian.Uint32([]byte(body[end:])))
	return body[:start], body[start:end]
}

func TestARestoreUndoesEveryKindOfChange(t *testing.T) {
	agenttest.NeedRoot(t)
	c := agenttest.New(t)
	c.Sh(`mkdir -p w/folder w/empty outside; echo a >w/file; echo b >w/folder/b; echo c >w/tool
		chmod 751 w/tool; chown 12:34 w/tool; ln -s file w/link; echo keep >outside/x; echo 1 >w/own.log`)
	archive, verdict := snapshot(c, "include=w&exclude=*.log")
	assert.Equal(t, verdict, "{}")
	c.Sh("echo 2 >w/own.log")
	want := c.Sh(describeTree)

	c.Sh(`cd w; rm -r file folder link; mkdir -p file/below link new/deep; ln -s ../outside folder
		echo changed >tool; chown 0 tool; echo d >empty/d`)
	for range 2 {
		c.OK("PUT", "/v1/snapshot?include=w&exclude=*.log", archive)
		assert.Equal(t, c.Sh(describeTree), want)
	}
	assert.Equal(t, agenttest.NamesIn("outside"), "x")
	c.Refused(400, "BadRequest", "PUT", "/v1/snapshot?include=w", archive[:len(archive)/2])
}

func TestASnapshotIsOfOneMoment(t *testing.T) {
	c := agenttest.New(t)
	// a is never behind z, nor more than one ahead. The large file between them takes time.
	c.Sh("mkdir w; head -c 3000000 /dev/urandom >w/m; touch w/a w/z")
	c.Start("writer", agenttest.Script("while :; do echo >>w/a; echo >>w/z; done"))
	assert.Eventually(t, "it writes", func() bool { return agenttest.ContentOf("w/z") != "" })
	archive, _ := snapshot(c, "include=w")
	then := len(agenttest.ContentOf("w/z"))
	assert.Eventually(t, "it goes on", func() bool { return len(agenttest.ContentOf("w/z")) > then })
	c.Cancel("writer")
	c.OK("PUT", "/v1/snapshot?include=w", archive)
	ahead := len(agenttest.ContentOf("w/a")) - len(agenttest.ContentOf("w/z"))
	assert.Equal(t, ahead == 0 || ahead == 1, true)

	first, _ := snapshot(c, "include=w")
	again, _ := snapshot(c, "include=w")
	assert.Equal(t, again == first, true)
	_, verdict := snapshot(c, "include=w&limit=1000")
	assert.Equal(t, strings.Contains(verdict, "TooLarge"), true)
}
