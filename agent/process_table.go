package main

import (
	"bufio"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

type processInfo struct {
	pid, parent, session int
	zombie, stopped      bool
	startTick            uint64 // always 0 under gVisor
	marker               string
}

// processTable reads /proc. Callers that wait together share a scan, since hundreds of commands
// can be killed at once.
type processTable struct {
	mu        sync.Mutex
	scannedAt time.Time
	processes []processInfo
}

// scan lists, as of some time after the call, the processes that the agent may have started.
func (t *processTable) scan() []processInfo {
	asked := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.scannedAt.After(asked) {
		t.scannedAt = time.Now()
		t.processes = readProcesses()
	}
	return t.processes
}

func readProcesses() (all []processInfo) {
	folder, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(0)
	self, _ := readProcess(os.Getpid())
	entries := bufio.NewReader(nil)
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil || pid == 1 || pid == os.Getpid() {
			continue
		}
		if p, exists := readProcess(pid); exists && p.startTick >= self.startTick {
			if !p.zombie {
				p.marker = readMarker(pid, entries)
			}
			all = append(all, p)
		}
	}
	return all
}

func readProcess(pid int) (p processInfo, exists bool) {
	var text [1024]byte
	fd, err := syscall.Open("/proc/"+strconv.Itoa(pid)+"/stat", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return p, false
	}
	n, _ := syscall.Read(fd, text[:])
	syscall.Close(fd)
	stat := text[:max(n, 0)]
	// The fields follow the program's name, which can hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 20 {
		return p, false
	}
	p.pid, p.zombie, p.stopped = pid, fields[0] == "Z", strings.EqualFold(fields[0], "T")
	p.parent, _ = strconv.Atoi(fields[1])
	p.session, _ = strconv.Atoi(fields[3])
	p.startTick, _ = strconv.ParseUint(fields[19], 10, 64)
	return p, true
}

func readMarker(pid int, entries *bufio.Reader) (marker string) {
	folder := "/proc/" + strconv.Itoa(pid)
	read := func() error {
		file, err := os.Open(folder + "/environ")
		if err != nil {
			return err
		}
		defer file.Close()
		entries.Reset(file)
		for entry := range records(entries, 0) {
			if value, found := bytes.CutPrefix(entry, []byte(markerVariable+"=")); found {
				marker = string(value)
				break
			}
		}
		return nil
	}
	// A container's root lacks CAP_SYS_PTRACE, and can read this only as the process's own user.
	var owner syscall.Stat_t
	if errors.Is(read(), fs.ErrPermission) && os.Geteuid() == 0 && syscall.Stat(folder, &owner) == nil {
		(&account{uid: owner.Uid, gid: owner.Gid}).do(read)
	}
	return marker
}
