package main

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// oomCounter stays open, since every command reads it. It is nil under gVisor, which has none.
var oomCounter = sync.OnceValue(func() *os.File {
	for _, path := range []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"} {
		if file, err := os.Open(path); err == nil {
			return file
		}
	}
	return nil
})

// oomKills counts the kernel's kills in this container. On cgroup v1 the container survives them.
func oomKills() int {
	counter := oomCounter()
	if counter == nil {
		return 0
	}
	var text [512]byte
	n, _ := syscall.Pread(int(counter.Fd()), text[:], 0)
	for line := range strings.Lines(string(text[:max(n, 0)])) {
		if value, found := strings.CutPrefix(line, "oom_kill "); found {
			count, _ := strconv.Atoi(strings.TrimSpace(value))
			return count
		}
	}
	return 0
}
