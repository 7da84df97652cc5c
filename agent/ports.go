package main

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
)

const (
	dialWait = 5 * time.Second
	// For the peer to read what is left and answer a close frame. Closing sooner could reset it.
	closeAnswerWait = 30 * time.Second
	lastWordsWait   = 100 * time.Millisecond
	// As a text message, ends the data in one direction. WebSocket has no half-close of its own.
	endOfData = "eof"
)

type tunnels struct{ ownPorts []int }

func (t tunnels) parsePort(r *http.Request) (int, error) {
	port, err := strconv.ParseUint(r.PathValue("port"), 10, 16)
	if err != nil || port == 0 {
		return 0, badRequest("a port is a number from 1 to 65535")
	}
	if slices.Contains(t.ownPorts, int(port)) {
		return 0, badRequest("port %d is the agent's own", port)
	}
	return int(port), nil
}

func (t tunnels) serve(w http.ResponseWriter, r *http.Request, during *scope) error {
	port, err := t.parsePort(r)
	if err != nil {
		return err
	}
	accept, err := acceptKey(r)
	if err != nil {
		return err
	}
	if err := during.enter(); err != nil {
		return err
	}
	defer during.leave()
	service, err := dialLoopback(during.context(), port)
	if err != nil {
		return cmp.Or(context.Cause(during.context()), err)
	}
	defer service.Close()
	ws, caller, err := upgrade(w, accept)
	if err != nil {
		return err
	}
	open := &tunnel{ws: ws, caller: caller, service: service}
	defer context.AfterFunc(during.context(), func() { open.end(closeGoingAway) })()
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
	return nil, fmt.Errorf("%w on port %d: %v", errNoListener, port, first)
}

type tunnel struct {
	ws      *webSocket
	caller  net.Conn
	service *net.TCPConn
	// How many of the two directions have ended.
	finished atomic.Int32
	ending   sync.Once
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
	space := buffers.Get().(*buffer)
	defer buffers.Put(space)
	for {
		n, err := t.service.Read(space[:])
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
		if t.ws.send(opBinary, space[:n]) != nil {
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
	t.ending.Do(func() {
		t.service.Close()
		t.caller.SetWriteDeadline(time.Now().Add(lastWordsWait))
		t.ws.sendClose(code)
		t.caller.Close()
	})
}
