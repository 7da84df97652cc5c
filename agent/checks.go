package main

import (
	"errors"
	"io/fs"
	"net/http"
	"path/filepath"
	"syscall"
)

const accessWriteAndEnter = 0o3

// serveChecks finds a spec's mistakes while they cannot yet be the policy's doing.
func (all *commands) serveChecks(_ http.ResponseWriter, r *http.Request, _ *scope) error {
	var wanted struct {
		Programs []string          `json:"programs"`
		Writable []string          `json:"writable"`
		Env      map[string]string `json:"env"`
	}
	if err := decode(r, &wanted); err != nil {
		return err
	}
	for _, program := range wanted.Programs {
		if _, err := findProgram(program, all.environment(wanted.Env), ""); err != nil {
			return asCheckFailure(err)
		}
	}
	for _, path := range wanted.Writable {
		if err := checkWritable(path); err != nil {
			return asCheckFailure(err)
		}
	}
	return nil
}

// asCheckFailure keeps this route's codes as its callers know them: it has no NotADirectory.
func asCheckFailure(err error) error {
	if errors.Is(err, syscall.ENOTDIR) {
		return errors.New(err.Error())
	}
	return err
}

// checkWritable says whether an upload could succeed, and leaves no trace of the path.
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
