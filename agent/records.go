package main

import (
	"bufio"
	"bytes"
	"iter"
)

// records splits what the policy may have written. It skips any record that is too long for the
// reader's buffer, where a Scanner would give up.
func records(from *bufio.Reader, separator byte) iter.Seq[[]byte] {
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
