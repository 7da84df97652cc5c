package proc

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

	"rollcage.dev/agent/internal/account"
	"rollcage.dev/agent/internal/bounded"
)

type process struct {
	pid, parent, session int
	zombie, stopped      bool
	startTick            uint64 // always 0 under gVisor
	layout               memoryLayout
	marker               string
}

// memoryLayout tells one program that a process runs from the next.
type memoryLayout struct {
	codeStart, stackStart string
	unset                 bool // during an exec, and always under gVisor
}

// table reads /proc. Callers that wait together share a scan, since hundreds of commands
// can be killed at once.
type table struct {
	mu        sync.Mutex
	scannedAt time.Time
	processes []process
}

// scan lists, as of some time after the call, the processes that the agent may have started.
func (t *table) scan() []process {
	asked := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.scannedAt.After(asked) {
		t.scannedAt = time.Now()
		t.processes = readProcesses()
	}
	return t.processes
}

func readProcesses() (all []process) {
	folder, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(0)
	self, _ := readProcess(os.Getpid())
	markers := &markerReader{entries: bufio.NewReader(nil), showsLayouts: !self.layout.unset, waitLeft: execWait}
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

func readProcess(pid int) (p process, exists bool) {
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
	p.layout = memoryLayout{codeStart: fields[23], stackStart: fields[25], unset: hasMemory && fields[23] == "0"}
	return p, true
}

// For all the processes of a scan together, so that a policy cannot stall it.
const execWait = time.Second

// markerReader finds which command a process came from, during one scan.
type markerReader struct {
	entries      *bufio.Reader
	showsLayouts bool
	waitLeft     time.Duration
}

func (m *markerReader) read(pid int) (marker string) {
	read := func() (err error) {
		marker, err = m.readBetweenExecs(pid)
		return err
	}
	// A container's root lacks CAP_SYS_PTRACE, and can read this only as the process's own user.
	var owner syscall.Stat_t
	if errors.Is(read(), fs.ErrPermission) && os.Geteuid() == 0 && syscall.Stat("/proc/"+strconv.Itoa(pid), &owner) == nil {
		(&account.User{Uid: owner.Uid, Gid: owner.Gid}).Do(read)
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
		if err != nil || before.layout == after.layout && !after.layout.unset || m.waitLeft <= 0 {
			return marker, err
		}
		time.Sleep(killPause)
		m.waitLeft -= time.Since(began)
	}
}

func (m *markerReader) readOnce(pid int) (string, error) {
	file, err := os.Open("/proc/" + strconv.Itoa(pid) + "/environ")
	if err != nil {
		return "", err
	}
	defer file.Close()
	m.entries.Reset(file)
	for entry := range bounded.Split(m.entries, 0) {
		if value, found := bytes.CutPrefix(entry, []byte(MarkerVariable+"=")); found {
			return string(value), nil
		}
	}
	return "", nil
}
