package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"net/http"
	"strconv"
	"time"
)

const (
	frameHeartbeat = iota
	frameStdout
	frameStderr
	frameEnd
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

// frameSender sends a command's output to one caller.
type frameSender struct {
	w       http.ResponseWriter
	capture *capture // nil if the output was dropped
	offsets [streamCount]int64
	begun   bool
	err     error
}

func (all *commands) serveStream(w http.ResponseWriter, r *http.Request) error {
	q := queryOf(r)
	offsets := [...]int64{q.offset("stdout"), q.offset("stderr")}
	if q.err != nil {
		return q.err
	}
	c, held, err := all.startRequested(r)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	s := &frameSender{w: w, capture: held, offsets: offsets}
	if running := all.runOf(c); running != nil {
		s.follow(r.Context(), running)
	}
	// When the agent is shutting down, an end might be the shutdown's doing.
	whole := s.err == nil && r.Context().Err() == nil
	if whole {
		s.sendRest(c.ending)
	}
	all.retention.release(held, whole && s.err == nil)
	return nil
}

// follow sends the heads as they grow, until the command, the caller or the agent ends.
func (s *frameSender) follow(ctx context.Context, running *run) {
	if !running.stdin().closed() { // the caller may be waiting to learn that it can send stdin
		s.sendHeartbeat()
	}
	silence := time.NewTimer(heartbeatPeriod)
	defer silence.Stop()
	for s.err == nil {
		select {
		case <-ctx.Done():
			return
		case <-running.done:
			return
		case <-silence.C:
			s.sendHeartbeat()
		case <-s.capture.growth(s.offsets):
			if !s.begun {
				select {
				case <-running.done:
					return
				case <-time.After(firstOutputDelay):
				}
			}
			s.sendHeads()
		}
		silence.Reset(heartbeatPeriod)
	}
}

func (s *frameSender) sendHeartbeat() {
	s.write(appendFrame(nil, frameHeartbeat, nil))
	s.flush()
}

func (s *frameSender) sendHeads() {
	space := buffers.Get().(*buffer)
	defer buffers.Put(space)
	s.write(s.sendOutput(space[:0], false))
	s.flush()
}

// sendRest leaves the last flush to the server, which joins it with the end of the response.
func (s *frameSender) sendRest(ending commandReport) {
	space := buffers.Get().(*buffer)
	defer buffers.Put(space)
	batch := space[:0]
	if s.capture != nil {
		batch = s.sendOutput(batch, true)
	}
	batch = appendFrame(batch, frameEnd, endPayload(ending))
	if !s.begun {
		s.w.Header().Set("Content-Length", strconv.Itoa(len(batch)))
	}
	s.write(batch)
}

// sendOutput writes batches as they fill, and returns the last one unwritten.
func (s *frameSender) sendOutput(batch []byte, withTails bool) []byte {
	for more := true; more && s.err == nil; {
		more = false
		for stream := range streamCount {
			if len(batch) > cap(batch)/2 {
				s.write(batch)
				batch = batch[:0]
			}
			start := len(batch)
			payloadStart := start + frameHeaderBytes
			longer, offset := s.capture.appendFrom(batch[:payloadStart], stream, s.offsets[stream], int64(cap(batch)-payloadStart), withTails)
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

func (s *frameSender) flush() {
	if s.err == nil {
		s.err = http.NewResponseController(s.w).Flush()
	}
}

func endPayload(ending commandReport) []byte {
	ending.Output = nil
	payload, _ := json.Marshal(ending)
	if len(payload) > maxFrameBytes { // escapes can make a result six times as long
		ending.Result, ending.ResultError = nil, "too large for a frame"
		payload, _ = json.Marshal(ending)
	}
	return payload
}

func appendFrame(batch []byte, kind byte, payload []byte) []byte {
	return append(appendFrameHeader(batch, kind, 0, len(payload)), payload...)
}

func appendFrameHeader(batch []byte, kind byte, offset int64, length int) []byte {
	batch = binary.BigEndian.AppendUint64(append(batch, kind), uint64(offset))
	return binary.BigEndian.AppendUint32(batch, uint32(length))
}
