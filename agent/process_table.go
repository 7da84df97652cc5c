package main

import (
	"bytes"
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
	layout               layout
	marker               string
}

// layout tells one program that a process runs from the next.
type layout struct {
	codeStart, stackStart string
	unset                 bool // during an exec, and always under gVisor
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
	markers := newMarkerReader(self)
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil || pid == 1 || pid == os.Getpid() {
			continue
		}
		if p, exists := readProcess(pid); exists && p.startTick >= self.startTick {
			if !p.zombie {
				p.marker = markers.read(pid)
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
	if len(fields) < 26 {
		return p, false
	}
	p.pid, p.zombie, p.stopped = pid, fields[0] == "Z", strings.EqualFold(fields[0], "T")
	p.parent, _ = strconv.Atoi(fields[1])
	p.session, _ = strconv.Atoi(fields[3])
	p.startTick, _ = strconv.ParseUint(fields[19], 10, 64)
	hasMemory := fields[20] != "0"
	p.layout = layout{codeStart: fields[23], stackStart: fields[25], unset: hasMemory && fields[23] == "0"}
	return p, true
}
