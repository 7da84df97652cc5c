package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

const maxResultBytes = 64 << 10

// newResultPath lies in a folder that did not exist until now, so nothing can be planted there.
func newResultPath(who *account) (string, error) {
	dir, err := os.MkdirTemp("/dev/shm", "rollcage-")
	if err != nil {
		dir, err = os.MkdirTemp("", "rollcage-")
	}
	if err == nil && who.credential() != nil {
		err = os.Lchown(dir, int(who.uid), int(who.gid))
	}
	return filepath.Join(dir, "result"), err
}

func readResult(path string) (*string, string) {
	defer os.RemoveAll(filepath.Dir(path))
	file, err := openRegular(path, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ""
	}
	if err != nil {
		return nil, err.Error()
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxResultBytes+1))
	if err != nil {
		return nil, err.Error()
	}
	if len(data) > maxResultBytes {
		return nil, fmt.Sprintf("larger than %d bytes", maxResultBytes)
	}
	text := string(data)
	return &text, ""
}
