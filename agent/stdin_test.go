package main

import (
	"io"
	"strings"
	"testing"
)

const stillOpen, nowClosed = "{\"closed\":false}\n", "{\"closed\":true}\n"

func (c caller) startReading(text string) *stdinFeed {
	spec := script(text)
	spec.StdinFollows = true
	c.start("a", spec)
	found, err := c.all.find("a")
	check(c, err)
	return c.all.runOf(found).stdin()
}

func TestStdinIsDeliveredOnce(t *testing.T) {
	c := newCaller(t)
	c.refused(404, "NotFound", "PUT", "/v1/commands/a/stdin?offset=0", "x")
	c.startReading("cat")
	response := c.attach("a", script("cat"))
	equal(t, c.ok("PUT", "/v1/commands/a/stdin?offset=0", "abc"), stillOpen)
	equal(t, c.ok("PUT", "/v1/commands/a/stdin?offset=0", "abc"), stillOpen)
	c.refused(400, "BadRequest", "PUT", "/v1/commands/a/stdin?offset=4", "x")
	c.refused(413, "TooLarge", "PUT", "/v1/commands/a/stdin?offset=3", strings.Repeat("x", maxStdinRequestBytes+1))
	c.ok("PUT", "/v1/commands/a/stdin?offset=1", "bcde")
	c.ok("PUT", "/v1/commands/a/stdin?offset=5&last=1", "")
	equal(t, c.collect(response.Body).stdout, "abcde")
	equal(t, c.ok("PUT", "/v1/commands/a/stdin?offset=5&last=1", ""), nowClosed)
}

func TestARetryPassesACopyThatIsBlockedOrStalled(t *testing.T) {
	c := newCaller(t)
	c.sh("mkfifo go; seq 300000 > sent")
	sent := contentOf("sent")
	feed := c.startReading("read x < go; cmp - sent")
	stalled, _ := c.upload("/v1/commands/a/stdin?offset=0")
	go io.WriteString(stalled, sent[:len(sent)/2])
	eventually(t, "the pipe fills", func() bool { return feed.delivered.Load() > 0 && len(feed.turn) > 0 })
	retry, status := c.upload("/v1/commands/a/stdin?offset=0&last=1")
	go func() {
		io.WriteString(retry, sent)
		retry.Close()
	}()
	c.sh("echo > go")
	equal(t, <-status, 200)
	if got := c.await("a"); !got.Ended || got.ExitCode != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestStdinThatIsNotWanted(t *testing.T) {
	for _, text := range []string{"exec sleep 600 <&-", "exec 3<&0; sleep 600 <&3 & head -c 1"} {
		c := newCaller(t)
		c.startReading(text)
		equal(t, c.ok("PUT", "/v1/commands/a/stdin?offset=0", strings.Repeat("x", maxStdinRequestBytes)), nowClosed)
	}
}
