package tunnel_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/command"
	"rollcage.dev/agent/internal/tunnel"
)

func clientFrame(first byte, payload string) []byte {
	frame := []byte{first, tunnel.MaskBit | byte(len(payload))}
	if len(payload) > tunnel.MaxControlBytes {
		frame = binary.BigEndian.AppendUint64([]byte{first, tunnel.MaskBit | 127}, uint64(len(payload)))
	}
	mask := []byte{1, 2, 3, 4}
	frame = append(frame, mask...)
	for i := range len(payload) {
		frame = append(frame, payload[i]^mask[i%4])
	}
	return frame
}

func askForTunnel(c agenttest.Client, port int) *http.Response {
	request := c.Request("GET", "/v1/ports/"+strconv.Itoa(port), nil)
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", "websocket")
	request.Header.Set("Sec-WebSocket-Version", "13")
	request.Header.Set("Sec-WebSocket-Key", "dGhlIHNhbXBsZSBub25jZQ==") // the example in RFC 6455
	return c.Send(request)
}

func openTunnel(c agenttest.Client, host string) (io.ReadWriter, *net.TCPConn) {
	port := agenttest.ReservePort(c.T)
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil && host == "::1" {
		c.Skip("no IPv6 loopback")
	}
	assert.NoError(c, err)
	defer listener.Close()
	response := askForTunnel(c, port)
	if response.StatusCode != 101 || response.Header.Get("Sec-WebSocket-Accept") != "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" {
		c.Fatalf("got %+v", response)
	}
	service, err := listener.Accept()
	assert.NoError(c, err)
	c.Cleanup(func() { service.Close() })
	return response.Body.(io.ReadWriter), service.(*net.TCPConn)
}

func expectBytes(t *testing.T, from io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(from, got)
	assert.NoError(t, err)
	assert.Equal(t, string(got), want)
}

func TestATunnelCarriesDataAndHalfCloses(t *testing.T) {
	ws, service := openTunnel(agenttest.New(t), "127.0.0.1")
	long := strings.Repeat("01234", 100_000)
	go func() {
		ws.Write(clientFrame(tunnel.OpBinary, long))
		ws.Write(clientFrame(tunnel.FinalBit|tunnel.OpPing, "hi"))
		ws.Write(clientFrame(tunnel.FinalBit|tunnel.OpContinuation, "end"))
		ws.Write(clientFrame(tunnel.FinalBit|tunnel.OpText, tunnel.EndOfData))
	}()
	got, err := io.ReadAll(service)
	assert.NoError(t, err)
	assert.Equal(t, string(got), long+"end")
	io.WriteString(service, long[:200])
	service.Close()
	expectBytes(t, ws, "\x8a\x02hi"+"\x82\x7e\x00\xc8"+long[:200]+"\x81\x03eof"+"\x88\x02\x03\xe8")
}

func TestTheServiceMayHalfCloseFirst(t *testing.T) {
	ws, service := openTunnel(agenttest.New(t), "::1")
	service.CloseWrite()
	expectBytes(t, ws, "\x81\x03eof")
	ws.Write(clientFrame(tunnel.FinalBit|tunnel.OpBinary, "still open"))
	ws.Write(clientFrame(tunnel.FinalBit|tunnel.OpClose, ""))
	got, _ := io.ReadAll(service)
	assert.Equal(t, string(got), "still open")
	expectBytes(t, ws, "\x88\x02\x03\xe8")
}

func TestBadFramesCloseTheTunnel(t *testing.T) {
	c := agenttest.New(t)
	for _, frame := range [][]byte{
		{tunnel.FinalBit | tunnel.OpBinary, 0},
		clientFrame(tunnel.FinalBit|tunnel.OpText, "other"),
		clientFrame(tunnel.FinalBit|tunnel.OpContinuation, ""),
		clientFrame(tunnel.OpPing, ""),
		[]byte("\x81\xff\x7f\xff\xff\xff\xff\xff\xff\xffmask"),
	} {
		ws, _ := openTunnel(c, "127.0.0.1")
		ws.Write(frame)
		expectBytes(t, ws, "\x88\x02\x03\xea")
	}
}

func TestATunnelClosesWithItsPolicy(t *testing.T) {
	c := agenttest.New(t)
	ws, service := openTunnel(c.Drive(command.Spec{}), "127.0.0.1")
	c.Cancel("policy")
	_, err := service.Read(make([]byte, 1))
	assert.Equal(t, err, io.EOF)
	expectBytes(t, ws, "\x88\x02\x03\xe9")
}

func TestTunnelRefusals(t *testing.T) {
	c := agenttest.New(t)
	silent := agenttest.ReservePort(t)
	response := askForTunnel(c, silent)
	assert.Equal(t, response.StatusCode, 409)
	expectBytes(t, response.Body, `{"code":"ConnectionRefused"`)
	own, _ := strconv.Atoi(c.URL[strings.LastIndex(c.URL, ":")+1:])
	for _, port := range []int{own, 0, 65536} {
		assert.Equal(t, askForTunnel(c, port).StatusCode, 400)
	}
	c.Refused(400, "BadRequest", "GET", "/v1/ports/"+strconv.Itoa(silent), "")
}

func FuzzWebSocket(f *testing.F) {
	f.Add(clientFrame(tunnel.FinalBit|tunnel.OpBinary, strings.Repeat("x", 200)))
	f.Add(bytes.Join([][]byte{clientFrame(tunnel.OpText, "e"), clientFrame(tunnel.FinalBit|tunnel.OpPing, "p"), clientFrame(tunnel.FinalBit, "of"), clientFrame(tunnel.FinalBit|tunnel.OpClose, "")}, nil))
	f.Add([]byte("\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xffmaskdata"))
	receive := func(t *testing.T, input []byte, replies io.Writer) (data []byte) {
		tunnel.Receive(input, replies, func(piece []byte) { data = append(data, piece...) }, func(text string) error {
			assert.Equal(t, len(text) <= tunnel.MaxControlBytes, true)
			return nil
		})
		return data
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		var replies bytes.Buffer
		if data := receive(t, input, &replies); len(data)+replies.Len() > len(input) {
			t.Errorf("%d bytes became %d and %d", len(input), len(data), replies.Len())
		}
		assert.Equal(t, string(receive(t, clientFrame(tunnel.FinalBit|tunnel.OpBinary, string(input)), io.Discard)), string(input))
	})
}
