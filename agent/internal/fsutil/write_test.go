package fsutil_test

import (
	"io"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
)

func TestFilesRoundTrip(t *testing.T) {
	c := agenttest.New(t)
	path, content := filepath.Join("new dir", "a&b=ü"), "\x00\xff\n"
	target := "/v1/files?path=" + url.QueryEscape(path)
	c.OK("PUT", target+"&mode=750", content)
	if got := c.OK("GET", target, ""); got != content {
		t.Errorf("got %q", got)
	}
	if info, _ := os.Stat(path); info.Mode() != 0o750 {
		t.Errorf("got mode %v", info.Mode())
	}
}

func TestFilesThatAPolicyPlanted(t *testing.T) {
	c := agenttest.New(t)
	c.Finish("plant", agenttest.Script("mkfifo fifo; mkdir dir; ln -s /dev/null link; ln -s /proc/self/mem unreadable"))
	c.Refused(404, "NotFound", "GET", "/v1/files?path=missing", "")
	c.Refused(409, "IsADirectory", "GET", "/v1/files?path=dir", "")
	c.Refused(409, "IsADirectory", "PUT", "/v1/files?path=dir", "x")
	for _, name := range []string{"fifo", "link", "unreadable"} {
		c.Refused(422, "Failed", "GET", "/v1/files?path="+name, "")
		c.OK("PUT", "/v1/files?path="+name, "real")
		if got := c.OK("GET", "/v1/files?path="+name, ""); got != "real" {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestFollowWritesAsAProgramWould(t *testing.T) {
	c := agenttest.New(t)
	c.Sh("mkdir -p a/b; echo old > a/real; chmod 751 a/real; ln -s ../real a/b/link; ln -s a/b short; ln -s new dangling; ln -s loop loop; mkfifo fifo")
	c.OK("PUT", "/v1/files?path=short/link&follow=1", "new")
	assert.Equal(t, c.Sh("cat a/real; stat -c ' %a' a/real; readlink a/b/link"), "new 751\n../real\n")
	c.OK("PUT", "/v1/files?path=short/link&follow=1&mode=600", "")
	assert.Equal(t, c.Sh("stat -c %a a/real"), "600\n")
	c.OK("PUT", "/v1/files?path=dangling&follow=1", "made")
	assert.Equal(t, agenttest.ContentOf("new"), "made")
	c.Refused(409, "IsADirectory", "PUT", "/v1/files?path=short&follow=1", "x")
	c.Refused(422, "Failed", "PUT", "/v1/files?path=loop&follow=1", "x")
	c.Refused(422, "Failed", "PUT", "/v1/files?path=fifo&follow=1", "x")
	c.Refused(409, "NotADirectory", "PUT", "/v1/files?path=new/below", "x")
	c.Refused(409, "NotADirectory", "GET", "/v1/files?path=new/below", "")
}

func TestACutUploadLeavesTheOldContent(t *testing.T) {
	c := agenttest.New(t)
	c.OK("PUT", "/v1/files?path=file", "old")
	body, status := c.Upload("/v1/files?path=file&follow=1")
	io.WriteString(body, "half")
	assert.Eventually(t, "there is a temporary file", func() bool { return agenttest.HasTempFile(".") })
	body.CloseWithError(io.ErrClosedPipe)
	assert.Equal(t, <-status, 0)
	assert.Eventually(t, "the temporary file is gone", func() bool { return !agenttest.HasTempFile(".") })
	assert.Equal(t, agenttest.ContentOf("file"), "old")
}
