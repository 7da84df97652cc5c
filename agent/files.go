package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	accessWriteAndEnter = 0o3
	// For "regular" files under /proc that wait for data. Files on a disk ignore deadlines.
	blockedReadWait = 5 * time.Second
)

// writeAtomically replaces whatever is at path, so a link or FIFO planted there is never followed.
func writeAtomically(path string, content io.Reader, mode uint32) error {
	if err := refuseDirectory(path); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".rollcage-")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	_, err = io.Copy(draft, content)
	if err = errors.Join(err, syscall.Fchmod(int(draft.Fd()), mode), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		os.Remove(draft.Name())
	}
	return err
}

func refuseDirectory(path string) error {
	if path == "" {
		return fmt.Errorf("%w: path is required", errBadRequest)
	}
	if info, err := os.Lstat(path); strings.HasSuffix(path, "/") || err == nil && info.IsDir() {
		return &fs.PathError{Op: "write", Path: path, Err: syscall.EISDIR}
	}
	return nil
}

// checkWritable says whether writeAtomically could succeed, and leaves no trace of the path.
func checkWritable(path string) error {
	if err := refuseDirectory(path); err != nil {
		return err
	}
	for dir := filepath.Dir(path); ; dir = filepath.Dir(dir) {
		err := syscall.Access(dir+"/.", accessWriteAndEnter)
		if err == nil {
			return nil
		}
		if err != syscall.ENOENT || dir == filepath.Dir(dir) {
			return &fs.PathError{Op: "write", Path: path, Err: err}
		}
	}
}

// openRegular refuses FIFOs and devices, which could block a reader or never end.
func openRegular(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = &fs.PathError{Op: "read", Path: path, Err: syscall.EISDIR}
	case !info.Mode().IsRegular():
		err = fmt.Errorf("read %s: not a regular file", path)
	default:
		file.SetReadDeadline(time.Now().Add(blockedReadWait))
		return file, nil
	}
	file.Close()
	return nil, err
}

// findProgram resolves a name as a shell would, on the PATH that the command will have.
func findProgram(name string, env map[string]string) (string, error) {
	if strings.Contains(name, "/") {
		return name, checkExecutable(name)
	}
	search, overridden := env["PATH"]
	if !overridden {
		search = os.Getenv("PATH")
	}
	for _, dir := range filepath.SplitList(search) {
		if path := filepath.Join(dir, name); checkExecutable(path) == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("program %q is not on PATH (%s): %w", name, search, fs.ErrNotExist)
}

func checkExecutable(path string) error {
	info, err := os.Stat(path)
	if err == nil && (info.IsDir() || info.Mode()&0o111 == 0) {
		return fmt.Errorf("%s is not executable: %w", path, fs.ErrPermission)
	}
	return err
}
