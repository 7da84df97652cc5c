package agenttest

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/command"
)

const (
	FrameHeartbeat = iota
	frameStdout
	frameStderr
	frameEnd
	FrameStarted
)

func Script(text string) command.Spec {
	return command.Spec{Script: &text, OutputLimit: 1 << 20}
}

// Drive starts a driven policy, and returns a caller whose requests belong to it.
func (c Client) Drive(spec command.Spec) Client {
	c.Helper()
	spec.Driven = true
	if spec.TimeoutSeconds == 0 {
		spec.TimeoutSeconds = 600
	}
	c.Start("policy", spec)
	c.Parent = "policy"
	return c
}

func (c Client) Report(method, target, body string) (report command.Report) {
	c.Helper()
	assert.NoError(c, json.Unmarshal([]byte(c.OK(method, "/v1/commands/"+target, body)), &report))
	return report
}

func (c Client) Start(id string, spec command.Spec) command.Report {
	c.Helper()
	return c.Report("PUT", id, JSON(spec))
}

func (c Client) Await(id string) command.Report {
	c.Helper()
	return c.Report("GET", id+"?wait=20", "")
}

func (c Client) Cancel(id string) command.Report {
	c.Helper()
	return c.Report("DELETE", id, "")
}

// Finish starts a command and polls for its report, where Exec streams its frames.
func (c Client) Finish(id string, spec command.Spec) command.Report {
	c.Helper()
	c.Start(id, spec)
	return c.Await(id)
}

type Frame struct {
	Kind    byte
	Offset  int64
	Payload []byte
}

func ReadFrame(from io.Reader) (f Frame, err error) {
	var header [13]byte
	if _, err := io.ReadFull(from, header[:]); err != nil {
		return f, err
	}
	f = Frame{header[0], int64(binary.BigEndian.Uint64(header[1:])), make([]byte, binary.BigEndian.Uint32(header[9:]))}
	if len(f.Payload) > 256<<10 {
		return f, errors.New("the frame is too large")
	}
	_, err = io.ReadFull(from, f.Payload)
	return f, err
}

func (c Client) Attach(target string, spec command.Spec) *http.Response {
	c.Helper()
	response := c.Send(c.Request("POST", "/v1/commands/"+target, strings.NewReader(JSON(spec))))
	if response.StatusCode != 200 {
		c.Fatalf("POST %s: got %d", target, response.StatusCode)
	}
	return response
}

// Outcome has "[N]" in a stream wherever the offsets jump to N.
type Outcome struct {
	command.Report
	Stdout, Stderr string
}

func (c Client) Exec(target string, spec command.Spec) Outcome {
	c.Helper()
	return c.Collect(c.Attach(target, spec).Body)
}

func (c Client) Collect(frames io.Reader) (got Outcome) {
	c.Helper()
	var texts [2]strings.Builder
	var next [2]int64
	for {
		f, err := ReadFrame(frames)
		assert.NoError(c, err)
		if f.Kind == frameEnd {
			assert.NoError(c, json.Unmarshal(f.Payload, &got.Report))
			_, err = ReadFrame(frames)
			assert.Equal(c, err, io.EOF)
			got.Stdout, got.Stderr = texts[0].String(), texts[1].String()
			return got
		}
		if stream := slices.Index([]byte{frameStdout, frameStderr}, f.Kind); stream >= 0 {
			if f.Offset != next[stream] {
				fmt.Fprintf(&texts[stream], "[%d]", f.Offset)
			}
			texts[stream].Write(f.Payload)
			next[stream] = f.Offset + int64(len(f.Payload))
		}
	}
}

// Sh runs a script that must succeed.
func (c Client) Sh(text string) string {
	c.Helper()
	got := c.Exec(fmt.Sprint(time.Now().UnixNano()), Script(text))
	if got.ExitCode != 0 {
		c.Fatalf("%s: got %+v", text, got)
	}
	return got.Stdout
}
