package agenttest

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/fsutil"
)

// OtherUser needs no entry in /etc/passwd.
const OtherUser = "54321"

// enterOpenFolder moves to a new folder that other users can reach.
func enterOpenFolder(t *testing.T) {
	dir := t.TempDir()
	assert.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
	assert.NoError(t, os.Chmod(dir, 0o755))
	t.Chdir(dir)
}

// HidePythons keeps a grader from planting its witness in this machine's own.
func HidePythons(t *testing.T) {
	home := t.TempDir()
	assert.NoError(t, os.Symlink("/usr/bin", home+"/bin"))
	t.Setenv("PATH", home+"/bin")
	t.Setenv("HOME", home)
}

func NeedRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as another user")
	}
}

func ContentOf(path string) string {
	content, _ := os.ReadFile(path)
	return string(content)
}

func NamesIn(folder string) string {
	entries, _ := os.ReadDir(folder)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return strings.Join(names, " ")
}

func HasTempFile(folder string) bool {
	return strings.Contains(NamesIn(folder), fsutil.TempPrefix)
}

// PIDIn waits for a process to write its id to a file.
func PIDIn(t *testing.T, path string) int {
	t.Helper()
	assert.Eventually(t, path+" is written", func() bool { return strings.HasSuffix(ContentOf(path), "\n") })
	pid, err := strconv.Atoi(strings.TrimSpace(ContentOf(path)))
	assert.NoError(t, err)
	return pid
}

func IsAlive(pid int) bool {
	status := ContentOf("/proc/" + strconv.Itoa(pid) + "/status")
	return status != "" && !strings.Contains(status, "\nState:\tZ")
}

// ReservePort holds a port of every local address, so that nothing else answers on it.
func ReservePort(t *testing.T) int {
	var address syscall.Sockaddr = &syscall.SockaddrInet6{}
	fd, err := syscall.Socket(syscall.AF_INET6, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		address = &syscall.SockaddrInet4{}
		fd, err = syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	}
	assert.NoError(t, err)
	t.Cleanup(func() { syscall.Close(fd) })
	assert.NoError(t, syscall.Bind(fd, address))
	assert.NoError(t, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)) // lets a test listen on it
	address, err = syscall.Getsockname(fd)
	assert.NoError(t, err)
	if v6, ok := address.(*syscall.SockaddrInet6); ok {
		return v6.Port
	}
	return address.(*syscall.SockaddrInet4).Port
}
