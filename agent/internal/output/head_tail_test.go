package output

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"rollcage.dev/agent/internal/agenttest/assert"
)

func TestHeadTailAgainstTheWholeStream(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	sizes := rand.New(random)
	for range 200 {
		head, tail := sizes.IntN(3*pageBytes), sizes.IntN(3*pageBytes)
		whole := make([]byte, sizes.IntN(10*pageBytes))
		random.Read(whole)
		kept := newHeadTail(int64(head), int64(tail))
		for rest := whole; len(rest) > 0; {
			n := min(len(rest), sizes.IntN(2*pageBytes))
			kept.write(rest[:n], nil)
			rest = rest[n:]
		}
		if len(whole) > head+tail {
			whole = append(whole[:head], whole[len(whole)-tail:]...)
		}
		assert.Equal(t, bytes.Equal(kept.joined(), whole), true)
	}
}
