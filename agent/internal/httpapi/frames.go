package httpapi

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/command"
	"rollcage.dev/agent/internal/output"
)

const (
	frameHeartbeat = iota
	frameStdout
	frameStderr
	frameEnd
	frameStarted
)

const (
	frameHeaderBytes = 1 + 8 + 4
	maxFrameBytes    = 256 << 10
	heartbeatPeriod  = 5 * time.Second
	// The first output waits this long for the command's end, so that one write carries both.
	firstOutputDelay = 10 * time.Millisecond
	// A caller that has stopped reading must not hold output for ever. It can attach again.
	stalledWriteWait = time.Minute
)

var heartbeat = appendFrameHeader(nil, frameHeartbeat, 0, 0)

// frameSender sends a command's output to one caller.
type frameSender struct {
	w       http.ResponseWriter
	capture *output.Capture // nil if the output was dropped
	offsets [output.StreamCount]int64
	begun   bool
	err     error
}

func (a *API) serveStream(w http.ResponseWriter, r *request) error {
	offsets := [...]int64{r.offset("stdout"), r.offset("stderr")}
	if r.err != nil {
		return r.err
	}
	c, held, err := a.startRequested(r)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	s := &frameSender{w: w, capture: held, offsets: offsets}
	if running := a.Commands.RunOf(c); running != nil {
		s.follow(r.Context(), running)
	}
	report := a.Commands.Report(c)
	whole := s.err == nil && isOwnEnd(r.Context(), report)
	if whole {
		s.sendRest(report)
	}
	a.Retention.Release(held, whole && s.err == nil)
	return nil
}

// follow sends the heads as they grow, until the command, the caller or the agent ends.
func (s *frameSender) follow(ctx context.Context, running *command.Run) {
	defer s.capture.AddReader(s.offsets)()
	if pid := running.Pid(); pid != 0 {
		s.writeAndFlush(appendFrameHeader(nil, frameStarted, int64(pid), 0))
	} else if !running.Stdin().Closed() { // the caller may be waiting to learn that it can send stdin
		s.writeAndFlush(heartbeat)
	}
	for s.err == nil {
		select {
		case <-ctx.Done():
			return
		case <-running.Done():
			return
		case <-time.After(heartbeatPeriod):
			s.writeAndFlush(heartbeat)
		case <-s.capture.Grown(s.offsets):
			if !s.begun {
				select {
				case <-running.Done():
					return
				case <-time.After(firstOutputDelay):
				}
			}
			s.sendHeads()
		}
	}
}

func (s *frameSender) sendHeads() {
	buf := bounded.GetBuffer()
	defer buf.Release()
	s.writeAndFlush(s.sendOutput(buf[:0], false))
}

// sendRest leaves the last flush to the server, which joins it with the end of the response.
func (s *frameSender) sendRest(report command.Report) {
	buf := bounded.GetBuffer()
	defer buf.Release()
	batch := buf[:0]
	if report.Pid != 0 && !s.begun {
		batch = appendFrameHeader(batch, frameStarted, int64(report.Pid), 0)
	}
	if s.capture != nil {
		batch = s.sendOutput(batch, true)
	}
	batch = appendEndFrame(batch, report)
	if !s.begun {
		s.w.Header().Set("Content-Length", strconv.Itoa(len(batch)))
	}
	s.write(batch)
}

// sendOutput writes batches as they fill, and returns the last one unwritten.
func (s *frameSender) sendOutput(batch []byte, withTails bool) []byte {
	for more := true; more && s.err == nil; {
		more = false
		for stream := range output.StreamCount {
			if len(batch) > cap(batch)/2 {
				s.write(batch)
				batch = batch[:0]
			}
			start := len(batch)
			payloadStart := start + frameHeaderBytes
			longer, offset := s.capture.AppendFrom(batch[:payloadStart], stream, s.offsets[stream], int64(cap(batch)-payloadStart), withTails)
			if length := len(longer) - payloadStart; length > 0 {
				appendFrameHeader(longer[:start], byte(frameStdout+stream), offset, length)
				batch, s.offsets[stream], more = longer, offset+int64(length), true
			}
		}
	}
	return batch
}

func (s *frameSender) write(batch []byte) {
	if s.err == nil && len(batch) > 0 {
		if s.begun { // the first write always fits the socket, and a deadline is not free
			http.NewResponseController(s.w).SetWriteDeadline(time.Now().Add(stalledWriteWait))
		}
		s.begun = true
		_, s.err = s.w.Write(batch)
	}
}

func (s *frameSender) writeAndFlush(batch []byte) {
	if s.write(batch); s.err == nil {
		s.err = http.NewResponseController(s.w).Flush()
	}
}

func appendEndFrame(batch []byte, report command.Report) []byte {
	report.Output = nil
	payload, _ := json.Marshal(report)
	if len(payload) > maxFrameBytes { // escapes can make a result six times as long
		report.Result, report.ResultError = nil, "too large for a frame"
		payload, _ = json.Marshal(report)
	}
	return append(appendFrameHeader(batch, frameEnd, 0, len(payload)), payload...)
}

func appendFrameHeader(batch []byte, kind byte, offset int64, length int) []byte {
	batch = binary.BigEndian.AppendUint64(append(batch, kind), uint64(offset))
	return binary.BigEndian.AppendUint32(batch, uint32(length))
}
