package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const actAsAgent = "TEST_BINARY_IS_THE_AGENT"

// Like a container, these have their own PID 1 and mounts, and all in them dies with unshare.
var inContainer = []string{"unshare", "--pid", "--fork", "--mount-proc", "--kill-child"}

func TestMain(m *testing.M) {
	if os.Getenv(actAsAgent) != "" {
		main()
		return
	}
	testReaper = startReaper()
	os.Exit(m.Run())
}

// spawn goes through the reaper, which would take the exit status from package exec.
func spawn(t *testing.T, log string, argv ...string) (int, <-chan syscall.WaitStatus) {
	path, err := findProgram(argv[0], nil, "")
	if err != nil {
		t.Skip(err)
	}
	output, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	check(t, err)
	defer output.Close()
	pid, exited, err := testReaper.spawn(path, argv, &syscall.ProcAttr{
		Dir: filepath.Dir(log), Env: append(os.Environ(), actAsAgent+"=1"),
		Files: []uintptr{os.Stdin.Fd(), output.Fd(), output.Fd()}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	check(t, err)
	t.Cleanup(func() { syscall.Kill(-pid, syscall.SIGKILL) })
	return pid, exited
}

func runToEnd(t *testing.T, argv ...string) (int, string) {
	log := filepath.Join(t.TempDir(), "log")
	_, exited := spawn(t, log, argv...)
	return (<-exited).ExitStatus(), contentOf(log)
}

func needContainers(t *testing.T) {
	if code, said := runToEnd(t, append(inContainer, "true")...); code != 0 {
		t.Skip(said)
	}
}

func agentArgv(t *testing.T, mode, address string) []string {
	self, err := os.Executable()
	check(t, err)
	return []string{self, mode, "--listen", address, "--health", "127.0.0.1:0", "--token-sha256", fmt.Sprintf("%x", sha256.Sum256([]byte(testToken)))}
}

// startAgent logs to the file "log" in the agent's working folder.
func startAgent(t *testing.T, wrapper []string, mode string) caller {
	address := fmt.Sprintf("127.0.0.1:%d", reservePort(t))
	spawn(t, filepath.Join(t.TempDir(), "log"), slices.Concat(wrapper, agentArgv(t, mode, address))...)
	eventually(t, "the agent listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return caller{T: t, base: "http://" + address}
}

func TestNoopAndUsage(t *testing.T) {
	self := agentArgv(t, "", "")[0]
	code, said := runToEnd(t, self, "noop")
	equal(t, fmt.Sprint(code, said), "0")
	code, _ = runToEnd(t, self, "unknown")
	equal(t, code, 1)
}

func TestAShutdownEndsAStreamWithNoEndFrame(t *testing.T) {
	c := startAgent(t, nil, "serve")
	spec := script("kill $PPID; cat")
	spec.StdinFollows = true
	frames := c.attach("a", spec).Body
	for {
		got, err := readFrame(frames)
		if err != nil {
			equal(t, err, io.EOF)
			return
		}
		equal(t, got.kind, frameHeartbeat)
	}
}

func TestOutsidePID1OnlyThePolicysOwnAreKilled(t *testing.T) {
	c := newCaller(t)
	c.sh("sleep 600 & echo $! > bystander")
	c.drive(commandSpec{KillAllAfter: true}).sh("setsid sleep 600 & echo $! > left")
	c.cancel("policy")
	equal(t, [...]bool{isAlive(pidIn(t, "left")), isAlive(pidIn(t, "bystander"))}, [...]bool{false, true})
}

const (
	hide     = `(setsid env -i sh -c 'echo $$ > hidden; exec sleep 600' &); until [ -s hidden ]; do sleep 0.01; done`
	isHidden = `if [ -e /proc/$(cat hidden)/cwd ]; then echo alive; fi`
)

func TestPID1KillsEverything(t *testing.T) {
	t.Parallel()
	needContainers(t)
	c := startAgent(t, inContainer, "serve")
	equal(t, c.drive(commandSpec{KillAllAfter: true}).sh(hide+";"+isHidden), "alive\n")
	c.cancel("policy")
	equal(t, c.sh(isHidden), "")
}

func TestAnotherUsersOrphanIsFoundWithoutPtrace(t *testing.T) {
	t.Parallel()
	needContainers(t)
	if _, err := findProgram("setpriv", nil, ""); err != nil {
		t.Skip(err)
	}
	c := startAgent(t, append(inContainer, "setpriv", "--bounding-set=-sys_ptrace"), "serve")
	spec := script(`(setsid sh -c 'echo $$; exec sleep 600' &); sleep 600`)
	spec.User = otherUser
	pid, err := readFrame(c.attach("a", spec).Body)
	check(t, err)
	c.cancel("a")
	equal(t, c.sh("grep -s 'State:.[RST]' /proc/"+strings.TrimSpace(string(pid.payload))+"/status || true"), "")
}

func TestAFullDiskAndAMountedFile(t *testing.T) {
	t.Parallel()
	needContainers(t)
	c := startAgent(t, inContainer, "serve")
	c.sh("mkdir small; mount -t tmpfs -o size=64k none small; touch source mounted; mount --bind source mounted")
	big := strings.Repeat("x", 1<<20)
	c.refused(507, "NoSpace", "PUT", "/v1/files?path=small/x", big)
	c.refused(507, "NoSpace", "PUT", "/v1/archive?path=small/x", tarOf(plain("x", big)))
	c.ok("PUT", "/v1/files?path=mounted&follow=1", "through")
	equal(t, c.sh("ls -A small; cat source"), "through")
}

func TestADetachedAgentSparesTheEntrypoint(t *testing.T) {
	t.Parallel()
	needContainers(t)
	// The substitution ends only once nothing holds the hook's output.
	entrypoint := `sleep 600 & echo $! > service; said=$("$@" 2>&1); echo "$? $said" > hook; wait`
	c := startAgent(t, append(inContainer, "sh", "-c", entrypoint, "sh"), "detach")
	equal(t, c.sh("until [ -s hook ]; do sleep 0.01; done; cat hook"), "0 \n")
	equal(t, c.drive(commandSpec{KillAllAfter: true}).sh(hide+";"+isHidden), "alive\n")
	c.cancel("policy")
	equal(t, c.sh(isHidden), "")
	equal(t, c.sh("grep -c 'State:.S' /proc/$(cat service)/status"), "1\n")
	equal(t, c.ok("GET", "/v1/files?path=log", ""), "0 \nalive\n1\n")
}

func TestDetachSaysWhyItFailed(t *testing.T) {
	needContainers(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer taken.Close()
	code, said := runToEnd(t, slices.Concat(inContainer, agentArgv(t, "detach", taken.Addr().String()))...)
	if code != 1 || !strings.Contains(said, "address already in use") {
		t.Errorf("got %d %s", code, said)
	}
}
