package main

import (
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func clientFrame(first byte, payload string) []byte {
	frame := []byte{first, maskBit | byte(len(payload))}
	if len(payload) > maxControlBytes {
		frame = binary.BigEndian.AppendUint64([]byte{first, maskBit | 127}, uint64(len(payload)))
	}
	mask := []byte{1, 2, 3, 4}
	frame = append(frame, mask...)
	for i := range len(payload) {
		frame = append(frame, payload[i]^mask[i%4])
	}
	return frame
}

func (c caller) askForTunnel(port int) *http.Response {
	request := c.request("GET", "/v1/ports/"+strconv.Itoa(port), nil)
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", "websocket")
	request.Header.Set("Sec-WebSocket-Version", "13")
	request.Header.Set("Sec-WebSocket-Key", "dGhlIHNhbXBsZSBub25jZQ==") // the example in RFC 6455
	return c.send(request)
}

// reservePort holds a port of every local address, so that nothing else answers on it.
func reservePort(t *testing.T) int {
	var address syscall.Sockaddr = &syscall.SockaddrInet6{}
	fd, err := syscall.Socket(syscall.AF_INET6, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		address = &syscall.SockaddrInet4{}
		fd, err = syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	}
	check(t, err)
	t.Cleanup(func() { syscall.Close(fd) })
	check(t, syscall.Bind(fd, address))
	check(t, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)) // lets a test listen on it
	address, err = syscall.Getsockname(fd)
	check(t, err)
	if v6, ok := address.(*syscall.SockaddrInet6); ok {
		return v6.Port
	}
	return address.(*syscall.SockaddrInet4).Port
}

func (c caller) openTunnel(host string) (io.ReadWriter, *net.TCPConn) {
	port := reservePort(c.T)
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil && host == "::1" {
		c.Skip("no IPv6 loopback")
	}
	check(c, err)
	defer listener.Close()
	response := c.askForTunnel(port)
	if response.StatusCode != 101 || response.Header.Get("Sec-WebSocket-Accept") != "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" {
		c.Fatalf("got %+v", response)
	}
	service, err := listener.Accept()
	check(c, err)
	c.Cleanup(func() { service.Close() })
	return response.Body.(io.ReadWriter), service.(*net.TCPConn)
}

func expectBytes(t *testing.T, from io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(from, got)
	check(t, err)
	equal(t, string(got), want)
}

func TestATunnelCarriesDataAndHalfCloses(t *testing.T) {
	ws, service := newCaller(t).openTunnel("127.0.0.1")
	long := strings.Repeat("01234", 100_000)
	go func() {
		ws.Write(clientFrame(opBinary, long))
		ws.Write(clientFrame(finalBit|opPing, "hi"))
		ws.Write(clientFrame(finalBit|opContinuation, "end"))
		ws.Write(clientFrame(finalBit|opText, endOfData))
	}()
	got, err := io.ReadAll(service)
	check(t, err)
	equal(t, string(got), long+"end")
	io.WriteString(service, long[:200])
	service.Close()
	expectBytes(t, ws, "\x8a\x02hi"+"\x82\x7e\x00\xc8"+long[:200]+"\x81\x03eof"+"\x88\x02\x03\xe8")
}

func TestTheServiceMayHalfCloseFirst(t *testing.T) {
	ws, service := newCaller(t).openTunnel("::1")
	service.CloseWrite()
	expectBytes(t, ws, "\x81\x03eof")
	ws.Write(clientFrame(finalBit|opBinary, "still open"))
	ws.Write(clientFrame(finalBit|opClose, ""))
	got, _ := io.ReadAll(service)
	equal(t, string(got), "still open")
	expectBytes(t, ws, "\x88\x02\x03\xe8")
}

func TestBadFramesCloseTheTunnel(t *testing.T) {
	c := newCaller(t)
	for _, frame := range [][]byte{
		{finalBit | opBinary, 0},
		clientFrame(finalBit|opText, "other"),
		clientFrame(finalBit|opContinuation, ""),
		clientFrame(opPing, ""),
		[]byte("\x81\xff\x7f\xff\xff\xff\xff\xff\xff\xffmask"),
	} {
		ws, _ := c.openTunnel("127.0.0.1")
		ws.Write(frame)
		expectBytes(t, ws, "\x88\x02\x03\xea")
	}
}

func TestATunnelClosesWithItsPolicy(t *testing.T) {
	c := newCaller(t)
	ws, service := c.drive(commandSpec{}).openTunnel("127.0.0.1")
	c.cancel("policy")
	_, err := service.Read(make([]byte, 1))
	equal(t, err, io.EOF)
	expectBytes(t, ws, "\x88\x02\x03\xe9")
}

func TestTunnelRefusals(t *testing.T) {
	c := newCaller(t)
	silent := reservePort(t)
	response := c.askForTunnel(silent)
	equal(t, response.StatusCode, 409)
	expectBytes(t, response.Body, `{"code":"ConnectionRefused"`)
	own, _ := strconv.Atoi(c.base[strings.LastIndex(c.base, ":")+1:])
	for _, port := range []int{own, 0, 65536} {
		equal(t, c.askForTunnel(port).StatusCode, 400)
	}
	c.refused(400, "BadRequest", "GET", "/v1/ports/"+strconv.Itoa(silent), "")
}
