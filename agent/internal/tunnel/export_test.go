package tunnel

import (
	"bufio"
	"bytes"
	"io"
)

const (
	OpContinuation  = opContinuation
	OpText          = opText
	OpBinary        = opBinary
	OpClose         = opClose
	OpPing          = opPing
	FinalBit        = finalBit
	MaskBit         = maskBit
	MaxControlBytes = maxControlBytes
	EndOfData       = endOfData
)

// Receive reads a client's frames from input.
func Receive(input []byte, replies io.Writer, onData func([]byte), onText func(string) error) {
	ws := &webSocket{from: bufio.NewReader(bytes.NewReader(input)), to: replies}
	ws.receive(onData, onText)
}
