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

// clearResult makes sure that whatever is at the path later was written by the grader.
func clearResult(path, ownFolder string) (string, error) {
	if path == "" {
		return filepath.Join(ownFolder, "result"), nil
	}
	path, _ = filepath.Abs(path)
	removeTree(path)
	if _, err := os.Lstat(path); err == nil {
		return "", &fs.PathError{Op: "remove", Path: path, Err: fs.ErrPermission}
	}
	return path, os.MkdirAll(filepath.Dir(path), 0o755)
}

func readResult(path string) (*string, string) {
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
