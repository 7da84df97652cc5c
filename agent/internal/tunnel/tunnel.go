// Package tunnel relays a WebSocket to a TCP port on the sandbox's loopback.
package tunnel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/scope"
)

const (
	dialWait = 5 * time.Second
	// For the peer to read what is left and answer a close frame. Closing sooner could reset it.
	closeAnswerWait = 30 * time.Second
	closeFrameWait  = 100 * time.Millisecond
	// As a text message, ends the data in one direction. WebSocket has no half-close of its own.
	endOfData = "eof"
)

// ParsePort refuses the agent's own ports.
func ParsePort(text string, own []int) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, apierror.BadRequest("a port is a number from 1 to 65535")
	}
	if slices.Contains(own, int(port)) {
		return 0, apierror.BadRequest("port %d is the agent's own", port)
	}
	return int(port), nil
}

// Serve upgrades the request and relays it to a loopback port, until either side or the scope ends.
func Serve(w http.ResponseWriter, r *http.Request, port int, during *scope.Scope) error {
	accept, err := acceptKey(r)
	if err != nil {
		return err
	}
	if err := during.Enter(); err != nil {
		return err
	}
	defer during.Leave()
	service, err := dialLoopback(during.Context(), port)
	if err != nil {
		return cmp.Or(context.Cause(during.Context()), err)
	}
	defer service.Close()
	ws, caller, err := upgrade(w, accept)
	if err != nil {
		return err
	}
	open := &tunnel{ws: ws, caller: caller, service: service}
	defer context.AfterFunc(during.Context(), func() { open.end(closeGoingAway) })()
	open.relay()
	return nil
}

func dialLoopback(ctx context.Context, port int) (*net.TCPConn, error) {
	var first error
	for _, host := range []string{"127.0.0.1", "::1"} {
		conn, err := (&net.Dialer{Timeout: dialWait}).DialContext(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if err == nil {
			return conn.(*net.TCPConn), nil
		}
		first = cmp.Or(first, err)
	}
	return nil, fmt.Errorf("%w on port %d: %v", apierror.ErrNoListener, port, first)
}

type tunnel struct {
	ws      *webSocket
	caller  net.Conn
	service *net.TCPConn
	// How many of the two directions have ended.
	finished atomic.Int32
	endOnce  sync.Once
}

func (t *tunnel) relay() {
	go t.relayToCaller()
	endInput := sync.OnceFunc(func() {
		t.service.CloseWrite()
		t.finishDirection()
	})
	err := t.ws.receive(func(data []byte) {
		if _, err := t.service.Write(data); err != nil {
			endInput() // what the service said before it closed must still arrive
		}
	}, func(text string) error {
		if text != endOfData {
			return errWebSocket
		}
		endInput()
		return nil
	})
	if errors.Is(err, errWebSocket) {
		t.end(closeProtocolError)
	} else {
		t.end(closeNormal)
	}
}

func (t *tunnel) relayToCaller() {
	buf := bounded.GetBuffer()
	defer buf.Release()
	for {
		n, err := t.service.Read(buf[:])
		switch {
		case err == io.EOF:
			t.ws.send(opText, []byte(endOfData))
			t.finishDirection()
			return
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			t.askToClose(closeFailure)
			return
		}
		if t.ws.send(opBinary, buf[:n]) != nil {
			t.end(closeFailure)
			return
		}
	}
}

func (t *tunnel) finishDirection() {
	if t.finished.Add(1) == 2 {
		t.askToClose(closeNormal)
	}
}

func (t *tunnel) askToClose(code uint16) {
	t.ws.sendClose(code)
	t.caller.SetReadDeadline(time.Now().Add(closeAnswerWait))
}

// end frees both directions, even if neither peer is reading.
func (t *tunnel) end(code uint16) {
	t.endOnce.Do(func() {
		t.service.Close()
		t.caller.SetWriteDeadline(time.Now().Add(closeFrameWait))
		t.ws.sendClose(code)
		t.caller.Close()
	})
}
