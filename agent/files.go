package main

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"syscall"
	"time"
)

const (
	// More than the operator ever reads.
	readAheadBytes = 2 << 20
	// For "regular" files under /proc that wait for data. Files on a disk ignore deadlines.
	blockedReadWait = 5 * time.Second
)

func parseUpload(r *http.Request) (upload, *account, error) {
	q := queryOf(r)
	u := upload{
		path: q.Get("path"), follow: q.flag("follow"),
		mode: uint32(q.number("mode", 8, 0o644, 0o177777)), modeGiven: q.Has("mode"),
	}
	who := q.user()
	return u, who, q.err
}

func servePutFile(_ http.ResponseWriter, r *http.Request, during *scope) error {
	u, who, err := parseUpload(r)
	if err != nil {
		return err
	}
	u.during = during
	return during.receive(r.Body, func(content io.Reader) error {
		return who.do(func() error { return u.write(content) })
	})
}

func serveGetFile(w http.ResponseWriter, r *http.Request, _ *scope) error {
	q := queryOf(r)
	who := q.user()
	if q.err != nil {
		return q.err
	}
	var file *os.File
	err := who.do(func() (err error) {
		file, err = openRegular(q.Get("path"), 0)
		return err
	})
	if err != nil {
		return err
	}
	defer file.Close()
	// A file that opens but cannot be read, such as a link to /proc/self/mem, must be refused and
	// not look like a broken connection, which callers retry for ever.
	head, err := io.ReadAll(io.LimitReader(file, readAheadBytes))
	if err != nil {
		return err
	}
	if info, err := file.Stat(); err == nil {
		w.Header().Set("X-Rollcage-Mode", fmt.Sprintf("%o", info.Mode().Perm()))
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	if _, err := io.Copy(w, io.MultiReader(bytes.NewReader(head), file)); err != nil {
		hangUp() // part of a file must not look like the whole
	}
	return nil
}

// openRegular refuses FIFOs and devices, which could block a reader or never end.
func openRegular(path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, flags|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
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
