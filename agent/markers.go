package main

import (
	"bufio"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"syscall"
	"time"
)

// For all the processes of a scan together, so that a policy cannot stall it.
const execWait = time.Second

// markerReader finds which command a process came from, during one scan.
type markerReader struct {
	entries      *bufio.Reader
	showsLayouts bool
	patience     time.Duration
}

func newMarkerReader(self processInfo) *markerReader {
	return &markerReader{entries: bufio.NewReader(nil), showsLayouts: !self.layout.unset, patience: execWait}
}

func (m *markerReader) read(pid int) (marker string) {
	read := func() (err error) {
		marker, err = m.readBetweenExecs(pid)
		return err
	}
	// A container's root lacks CAP_SYS_PTRACE, and can read this only as the process's own user.
	var owner syscall.Stat_t
	if errors.Is(read(), fs.ErrPermission) && os.Geteuid() == 0 && syscall.Stat("/proc/"+strconv.Itoa(pid), &owner) == nil {
		(&account{uid: owner.Uid, gid: owner.Gid}).do(read)
	}
	return marker
}

// readBetweenExecs repeats a read that overlapped an exec, since Linux cuts that one short.
func (m *markerReader) readBetweenExecs(pid int) (string, error) {
	if !m.showsLayouts {
		return m.readOnce(pid)
	}
	for {
		began := time.Now()
		before, _ := readProcess(pid)
		marker, err := m.readOnce(pid)
		after, _ := readProcess(pid)
		if err != nil || before.layout == after.layout && !after.layout.unset || m.patience <= 0 {
			return marker, err
		}
		time.Sleep(killPause)
		m.patience -= time.Since(began)
	}
}

func (m *markerReader) readOnce(pid int) (string, error) {
	file, err := os.Open("/proc/" + strconv.Itoa(pid) + "/environ")
	if err != nil {
		return "", err
	}
	defer file.Close()
	m.entries.Reset(file)
	for entry := range records(m.entries, 0) {
		if value, found := bytes.CutPrefix(entry, []byte(markerVariable+"=")); found {
			return string(value), nil
		}
	}
	return "", nil
}
