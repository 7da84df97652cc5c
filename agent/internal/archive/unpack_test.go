package archive_test

import (
	"archive/tar"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
)

func TestUnpackingStaysInsideItsFolder(t *testing.T) {
	c := agenttest.New(t)
	c.Sh(`mkdir -p outside to/inner; echo kept > outside/file; ln -s ../outside to/up; ln -s "$PWD/outside" to/absolute
		ln -s ../outside/file to/replaced; ln -s inner/../inner to/within`)
	outside, _ := filepath.Abs("outside")
	for _, members := range [][]agenttest.Member{
		{agenttest.File("../outside/x", "")},
		{agenttest.File(outside+"/x", "")},
		{agenttest.File("up/x", "")},
		{agenttest.Folder("absolute", 0o700)},
		{agenttest.Link("made", outside), agenttest.File("made/x", "")},
		{{Header: tar.Header{Typeflag: tar.TypeLink, Name: "hard", Linkname: "../outside/file"}}},
		{{Header: tar.Header{Typeflag: tar.TypeFifo, Name: "fifo"}}},
	} {
		c.Refused(400, "BadRequest", "PUT", "/v1/archive?path=to", agenttest.Tar(members...))
	}
	c.OK("PUT", "/v1/archive?path=to", agenttest.Tar(agenttest.File("replaced", "new"), agenttest.File("within/x", "x")))
	assert.Equal(t, agenttest.ContentOf("to/replaced")+agenttest.ContentOf("to/inner/x"), "newx")
	assert.Equal(t, c.Sh("ls outside; cat outside/file; stat -c %a outside"), "file\nkept\n755\n")
	c.Refused(409, "IsADirectory", "PUT", "/v1/archive?path=to", agenttest.Tar(agenttest.File("inner", "")))
	c.Refused(409, "NotADirectory", "PUT", "/v1/archive?path=to", agenttest.Tar(agenttest.File("replaced/x", "")))
	assert.Equal(t, agenttest.HasTempFile("to"), false)
}

func TestUnpackingAnywhereFollowsOnlyTheImagesLinks(t *testing.T) {
	c := agenttest.New(t)
	c.Sh(`mkdir real private; ln -s "$PWD/real" image; ln -s made indirect`)
	here, _ := os.Getwd()
	c.OK("PUT", "/v1/archive", agenttest.Tar(agenttest.Folder("image", 0o755), agenttest.File("image/a", ""), agenttest.File(here+"/image/b", "")))
	assert.Equal(t, agenttest.NamesIn("real"), "a b")
	for _, members := range [][]agenttest.Member{
		{agenttest.File("real/../private/x", "")},
		{agenttest.Link("made", "private"), agenttest.File("made/x", "")},
		{agenttest.Link("made", "private"), agenttest.File("indirect/x", "")},
		{agenttest.File("image/x", ""), agenttest.Link("image", "private")},
	} {
		for range 2 {
			c.Refused(400, "BadRequest", "PUT", "/v1/archive", agenttest.Tar(members...))
		}
	}
	assert.Equal(t, agenttest.NamesIn("private"), "")
}

func TestATarThatIsCutShortLeavesNoFolder(t *testing.T) {
	c := agenttest.New(t)
	archive := agenttest.Tar(agenttest.File("a", "first"), agenttest.File("b", strings.Repeat("x", 512)))
	for length := 0; length < len(archive); length += 256 {
		c.Refused(400, "BadRequest", "PUT", "/v1/archive?path=to", archive[:length])
	}
	assert.Equal(t, agenttest.NamesIn("."), "")
}

func TestARetryMayOvertakeItsFirstCopy(t *testing.T) {
	c := agenttest.New(t)
	dated := agenttest.File("dir/a", "content")
	dated.ModTime = time.Unix(1500000000, 0)
	archive := agenttest.Tar(agenttest.Folder("dir", 0o750), dated, agenttest.Link("b", "dir/a"))
	first, status := c.Upload("/v1/archive?path=to")
	io.WriteString(first, archive[:1024])
	assert.Eventually(t, "there is a temporary file", func() bool { return agenttest.HasTempFile(".") })
	c.OK("PUT", "/v1/archive?path=to", archive)
	io.WriteString(first, archive[1024:])
	first.Close()
	assert.Equal(t, <-status, 200)
	assert.Equal(t, c.Sh("ls -A; cat to/b; stat -c ' %Y' to/dir/a"), "to\ncontent 1500000000\n")
}
