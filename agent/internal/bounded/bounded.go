// Package bounded handles data of any size in little memory. The agent shares the sandbox's
// memory limit with the policy, which also controls most of what the agent reads.
package bounded

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"io"
	"iter"
	"strings"
	"sync"
	"unicode/utf8"
)

const BufferSize = 32 << 10

// Buffer is scratch space from a shared pool.
type Buffer [BufferSize]byte

var buffers = sync.Pool{New: func() any { return new(Buffer) }}

// GetBuffer lends one until Release.
func GetBuffer() *Buffer { return buffers.Get().(*Buffer) }

func (b *Buffer) Release() { buffers.Put(b) }

// Copy is io.Copy with a pooled buffer.
func Copy(to io.Writer, from io.Reader) (int64, error) {
	buf := GetBuffer()
	defer buf.Release()
	// The wrappers hide ReadFrom and WriteTo, which would allocate buffers of their own.
	return io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, buf[:])
}

// Split splits what the policy may have written. It skips any record that is too long for the
// reader's buffer, where a Scanner would give up.
func Split(from *bufio.Reader, separator byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for skipping := false; ; {
			record, err := from.ReadSlice(separator)
			if err == bufio.ErrBufferFull {
				skipping = true
				continue
			}
			if !skipping && !yield(bytes.TrimSuffix(record, []byte{separator})) || err != nil {
				return
			}
			skipping = false
		}
	}
}

// Digest stands for a name of any length in a map that must stay small.
type Digest [16]byte

func DigestOf(name string) Digest {
	sum := sha256.Sum256([]byte(name))
	return Digest(sum[:len(Digest{})])
}

// Truncate keeps whole characters, in a copy that does not hold the original in memory.
func Truncate(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for limit > 0 && !utf8.RuneStart(text[limit]) {
		limit--
	}
	return strings.Clone(text[:limit])
}

// TruncateMiddle cuts from the middle, since an error ends with its cause.
func TruncateMiddle(message string, limit int) string {
	if len(message) <= limit {
		return message
	}
	const gap = "..."
	half := (limit - len(gap)) / 2
	return Truncate(message, half) + gap + strings.ToValidUTF8(message[len(message)-half:], "")
}
