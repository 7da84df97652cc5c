package command_test

import (
	"io"
	"strings"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/command"
)

const stillOpen, nowClosed = "{\"closed\":false}\n", "{\"closed\":true}\n"

func startReading(c agenttest.Client, text string) *command.Stdin {
	spec := agenttest.Script(text)
	spec.StdinFollows = true
	c.Start("a", spec)
	found, err := c.API.Commands.Find("a")
	assert.NoError(c, err)
	return c.API.Commands.RunOf(found).Stdin()
}

func TestStdinIsDeliveredOnce(t *testing.T) {
	c := agenttest.New(t)
	c.Refused(404, "NotFound", "PUT", "/v1/commands/a/stdin?offset=0", "x")
	startReading(c, "cat")
	response := c.Attach("a", agenttest.Script("cat"))
	assert.Equal(t, c.OK("PUT", "/v1/commands/a/stdin?offset=0", "abc"), stillOpen)
	assert.Equal(t, c.OK("PUT", "/v1/commands/a/stdin?offset=0", "abc"), stillOpen)
	c.Refused(400, "BadRequest", "PUT", "/v1/commands/a/stdin?offset=4", "x")
	c.Refused(413, "TooLarge", "PUT", "/v1/commands/a/stdin?offset=3", strings.Repeat("x", (4<<20)+1))
	c.OK("PUT", "/v1/commands/a/stdin?offset=1", "bcde")
	c.OK("PUT", "/v1/commands/a/stdin?offset=5&last=1", "")
	assert.Equal(t, c.Collect(response.Body).Stdout, "abcde")
	assert.Equal(t, c.OK("PUT", "/v1/commands/a/stdin?offset=5&last=1", ""), nowClosed)
}

func TestARetryPassesACopyThatIsBlockedOrStalled(t *testing.T) {
	c := agenttest.New(t)
	c.Sh("mkfifo go; seq 300000 > sent")
	sent := agenttest.ContentOf("sent")
	feed := startReading(c, "read x < go; cmp - sent")
	stalled, _ := c.Upload("/v1/commands/a/stdin?offset=0")
	go io.WriteString(stalled, sent[:len(sent)/2])
	assert.Eventually(t, "the pipe fills", feed.IsBlocked)
	retry, status := c.Upload("/v1/commands/a/stdin?offset=0&last=1")
	go func() {
		io.WriteString(retry, sent)
		retry.Close()
	}()
	c.Sh("echo > go")
	assert.Equal(t, <-status, 200)
	if got := c.Await("a"); !got.Ended || got.ExitCode != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestStdinThatIsNotWanted(t *testing.T) {
	for _, text := range []string{"exec sleep 600 <&-", "exec 3<&0; sleep 600 <&3 & head -c 1"} {
		c := agenttest.New(t)
		startReading(c, text)
		assert.Equal(t, c.OK("PUT", "/v1/commands/a/stdin?offset=0", strings.Repeat("x", (4<<20))), nowClosed)
	}
}
