package tunnel

import (
	"bufio"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/bounded"
)

// From RFC 6455.
const (
	opContinuation = 0x0
	opText         = 0x1
	opBinary       = 0x2
	opClose        = 0x8
	opPing         = 0x9
	opPong         = 0xa

	finalBit, reservedBits, opcodeBits = 0x80, 0x70, 0x0f
	maskBit, lengthBits                = 0x80, 0x7f

	closeNormal        = 1000
	closeGoingAway     = 1001
	closeProtocolError = 1002
	closeFailure       = 1011

	maxControlBytes = 125
	acceptSuffix    = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
)

var errWebSocket = errors.New("not a valid WebSocket frame")

// webSocket is the server's side of a connection.
type webSocket struct {
	from *bufio.Reader

	mu     sync.Mutex
	to     io.Writer
	closed bool
}

// acceptKey checks a request to upgrade, and returns the proof that the answer must carry.
func acceptKey(r *http.Request) (string, error) {
	key := r.Header.Get("Sec-WebSocket-Key")
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") || r.Header.Get("Sec-WebSocket-Version") != "13" || key == "" {
		return "", apierror.BadRequest("a WebSocket handshake of version 13 is required")
	}
	sum := sha1.Sum([]byte(key + acceptSuffix))
	return base64.StdEncoding.EncodeToString(sum[:]), nil
}

func upgrade(w http.ResponseWriter, accept string) (*webSocket, net.Conn, error) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, nil, err
	}
	fmt.Fprintf(buffered, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n", accept)
	w.Header().Write(buffered)
	buffered.WriteString("\r\n")
	buffered.Flush() // if this fails, so does the first read
	return &webSocket{from: buffered.Reader, to: conn}, conn, nil
}

// send takes at most 65,535 bytes.
func (ws *webSocket) send(opcode byte, payload []byte) error {
	header := []byte{finalBit | opcode, byte(len(payload))}
	if len(payload) > maxControlBytes {
		header = binary.BigEndian.AppendUint16([]byte{finalBit | opcode, 126}, uint16(len(payload)))
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.closed {
		return net.ErrClosed
	}
	_, err := (&net.Buffers{header, payload}).WriteTo(ws.to)
	ws.closed = opcode == opClose || err != nil
	return err
}

func (ws *webSocket) sendClose(code uint16) {
	ws.send(opClose, binary.BigEndian.AppendUint16(nil, code))
}

// receive passes on binary messages in pieces, whatever their length, and short text messages
// whole. It returns nil when the peer sends a close frame.
func (ws *webSocket) receive(onData func([]byte), onText func(string) error) error {
	buf := bounded.GetBuffer()
	defer buf.Release()
	var unfinished byte // the opcode of a message that has more frames to come
	var text []byte
	for {
		frame, err := readWebSocketFrame(ws.from)
		if err != nil {
			return err
		}
		if frame.opcode >= opClose {
			payload := buf[:frame.left]
			if _, err := io.ReadFull(frame, payload); err != nil || frame.opcode == opClose {
				return err
			}
			if frame.opcode == opPing {
				ws.send(opPong, payload)
			}
			continue
		}
		if (frame.opcode == opContinuation) != (unfinished != 0) {
			return errWebSocket
		}
		unfinished |= frame.opcode
		if unfinished == opText && frame.left > int64(maxControlBytes-len(text)) {
			return errWebSocket
		}
		for frame.left > 0 {
			n, err := frame.Read(buf[:])
			if err != nil {
				return err
			}
			if unfinished == opText {
				text = append(text, buf[:n]...)
			} else {
				onData(buf[:n])
			}
		}
		if !frame.final {
			continue
		}
		if unfinished == opText {
			if err := onText(string(text)); err != nil {
				return err
			}
		}
		unfinished, text = 0, nil
	}
}

// webSocketFrame reads as its unmasked payload.
type webSocketFrame struct {
	from   io.Reader
	opcode byte
	final  bool
	left   int64
	mask   [4]byte
	done   int
}

func readWebSocketFrame(from io.Reader) (*webSocketFrame, error) {
	var head [2]byte
	if _, err := io.ReadFull(from, head[:]); err != nil {
		return nil, err
	}
	f := &webSocketFrame{from: from, opcode: head[0] & opcodeBits, final: head[0]&finalBit != 0}
	length := uint64(head[1] & lengthBits)
	control := f.opcode >= opClose
	if head[0]&reservedBits != 0 || head[1]&maskBit == 0 || f.opcode > opPong || !control && f.opcode > opBinary ||
		control && (!f.final || length > maxControlBytes) {
		return nil, errWebSocket
	}
	if length > maxControlBytes {
		var long [8]byte
		digits := long[:]
		if length == 126 {
			digits = long[6:]
		}
		if _, err := io.ReadFull(from, digits); err != nil {
			return nil, err
		}
		if length = binary.BigEndian.Uint64(long[:]); length > math.MaxInt64 {
			return nil, errWebSocket
		}
	}
	f.left = int64(length)
	_, err := io.ReadFull(from, f.mask[:])
	return f, err
}

func (f *webSocketFrame) Read(into []byte) (int, error) {
	if f.left == 0 {
		return 0, io.EOF
	}
	n, err := f.from.Read(into[:min(int64(len(into)), f.left)])
	for i := range into[:n] {
		into[i] ^= f.mask[(f.done+i)&3]
	}
	f.done += n
	f.left -= int64(n)
	return n, err
}
