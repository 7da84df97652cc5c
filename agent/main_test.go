package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/command"
	"rollcage.dev/agent/internal/proc"
)

const actAsAgent = "TEST_BINARY_IS_THE_AGENT"

// Like a container, these have their own PID 1 and mounts, and all in them dies with unshare.
var inContainer = []string{"unshare", "--pid", "--fork", "--mount-proc", "--kill-child"}

func TestMain(m *testing.M) {
	if os.Getenv(actAsAgent) != "" {
		main()
		return
	}
	proc.StartReaper()
	os.Exit(m.Run())
}

// spawn goes through the reaper, which would take the exit status from package exec.
func spawn(t *testing.T, log string, argv ...string) (int, <-chan syscall.WaitStatus) {
	path, err := exec.LookPath(argv[0])
	if err != nil {
		t.Skip(err)
	}
	output, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	assert.NoError(t, err)
	defer output.Close()
	pid, exited, err := proc.Spawn(path, argv, &syscall.ProcAttr{
		Dir: filepath.Dir(log), Env: append(os.Environ(), actAsAgent+"=1"),
		Files: []uintptr{os.Stdin.Fd(), output.Fd(), output.Fd()}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	assert.NoError(t, err)
	t.Cleanup(func() { syscall.Kill(-pid, syscall.SIGKILL) })
	return pid, exited
}

func runToEnd(t *testing.T, argv ...string) (int, string) {
	log := filepath.Join(t.TempDir(), "log")
	_, exited := spawn(t, log, argv...)
	return (<-exited).ExitStatus(), agenttest.ContentOf(log)
}

func needContainers(t *testing.T) {
	if code, said := runToEnd(t, append(inContainer, "true")...); code != 0 {
		t.Skip(said)
	}
}

func agentArgv(t *testing.T, mode, address string) []string {
	self, err := os.Executable()
	assert.NoError(t, err)
	return []string{self, mode, "--listen", address, "--health", "127.0.0.1:0", "--token-sha256", fmt.Sprintf("%x", sha256.Sum256([]byte(agenttest.Token)))}
}

// startAgent logs to the file "log" in the agent's working folder.
func startAgent(t *testing.T, wrapper []string, mode string) agenttest.Client {
	address := fmt.Sprintf("127.0.0.1:%d", agenttest.ReservePort(t))
	spawn(t, filepath.Join(t.TempDir(), "log"), slices.Concat(wrapper, agentArgv(t, mode, address))...)
	return clientAt(t, address)
}

func clientAt(t *testing.T, address string) agenttest.Client {
	assert.Eventually(t, "the agent listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return agenttest.Client{T: t, URL: "http://" + address}
}

func TestNoopAndUsage(t *testing.T) {
	self := agentArgv(t, "", "")[0]
	code, said := runToEnd(t, self, "noop")
	assert.Equal(t, fmt.Sprint(code, said), "0")
	code, _ = runToEnd(t, self, "unknown")
	assert.Equal(t, code, 1)
}

func TestAGateRunsNothingAndSucceedsOnlyIfItIsOpened(t *testing.T) {
	for _, isOpened := range []bool{true, false} {
		address := fmt.Sprintf("127.0.0.1:%d", agenttest.ReservePort(t))
		pid, exited := spawn(t, filepath.Join(t.TempDir(), "log"), agentArgv(t, "gate", address)...)
		c := clientAt(t, address)
		c.Refused(404, "NotFound", "PUT", "/v1/commands/a", `{"script": "true"}`)
		if isOpened {
			c.OK("DELETE", "/v1/gate", "")
		} else {
			syscall.Kill(pid, syscall.SIGTERM)
		}
		assert.Equal(t, (<-exited).ExitStatus() == 0, isOpened)
	}
}

func TestAShutdownEndsAStreamWithNoEndFrame(t *testing.T) {
	c := startAgent(t, nil, "serve")
	spec := agenttest.Script("kill $PPID; cat")
	spec.StdinFollows = true
	frames := c.Attach("a", spec).Body
	for {
		got, err := agenttest.ReadFrame(frames)
		if err != nil {
			assert.Equal(t, err, io.EOF)
			return
		}
		assert.Equal(t, got.Kind, agenttest.FrameHeartbeat)
	}
}

const (
	hide     = `(setsid env -i sh -c 'echo $$ > hidden; exec sleep 600' &); until [ -s hidden ]; do sleep 0.01; done`
	isHidden = `if [ -e /proc/$(cat hidden)/cwd ]; then echo alive; fi`
)

func TestPID1KillsEverything(t *testing.T) {
	t.Parallel()
	needContainers(t)
	c := startAgent(t, inContainer, "serve")
	assert.Equal(t, c.Drive(command.Spec{KillAllAfter: true}).Sh(hide+";"+isHidden), "alive\n")
	c.Cancel("policy")
	assert.Equal(t, c.Sh(isHidden), "")
}

func TestAnotherUsersOrphanIsFoundWithoutPtrace(t *testing.T) {
	t.Parallel()
	needContainers(t)
	if _, err := exec.LookPath("setpriv"); err != nil {
		t.Skip(err)
	}
	c := startAgent(t, append(inContainer, "setpriv", "--bounding-set=-sys_ptrace"), "serve")
	spec := agenttest.Script(`(setsid sh -c 'echo $$; exec sleep 600' &); sleep 600`)
	spec.User = agenttest.OtherUser
	pid, err := agenttest.ReadFrame(c.Attach("a", spec).Body)
	assert.NoError(t, err)
	c.Cancel("a")
	assert.Equal(t, c.Sh("grep -s 'State:.[RST]' /proc/"+strings.TrimSpace(string(pid.Payload))+"/status || true"), "")
}

func TestAFullDiskAndAMountedFile(t *testing.T) {
	t.Parallel()
	needContainers(t)
	c := startAgent(t, inContainer, "serve")
	c.Sh("mkdir small; mount -t tmpfs -o size=64k none small; touch source mounted; mount --bind source mounted")
	big := strings.Repeat("x", 1<<20)
	c.Refused(507, "NoSpace", "PUT", "/v1/files?path=small/x", big)
	c.Refused(507, "NoSpace", "PUT", "/v1/archive?path=small/x", agenttest.Tar(agenttest.File("x", big)))
	c.OK("PUT", "/v1/files?path=mounted&follow=1", "through")
	assert.Equal(t, c.Sh("ls -A small; cat source"), "through")
}

func TestADetachedAgentSparesTheEntrypoint(t *testing.T) {
	t.Parallel()
	needContainers(t)
	// The substitution ends only once nothing holds the hook's output.
	entrypoint := `sleep 600 & echo $! > service; said=$("$@" 2>&1); echo "$? $said" > hook; wait`
	c := startAgent(t, append(inContainer, "sh", "-c", entrypoint, "sh"), "detach")
	assert.Equal(t, c.Sh("until [ -s hook ]; do sleep 0.01; done; cat hook"), "0 \n")
	assert.Equal(t, c.Drive(command.Spec{KillAllAfter: true}).Sh(hide+";"+isHidden), "alive\n")
	c.Cancel("policy")
	assert.Equal(t, c.Sh(isHidden), "")
	assert.Equal(t, c.Sh("grep -c 'State:.S' /proc/$(cat service)/status"), "1\n")
	assert.Equal(t, c.OK("GET", "/v1/files?path=log", ""), "0 \nalive\n1\n")
}

func TestDetachSaysWhyItFailed(t *testing.T) {
	needContainers(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	assert.NoError(t, err)
	defer taken.Close()
	code, said := runToEnd(t, slices.Concat(inContainer, agentArgv(t, "detach", taken.Addr().String()))...)
	if code != 1 || !strings.Contains(said, "address already in use") {
		t.Errorf("got %d %s", code, said)
	}
}

const tidyUp = `for signal in HUP INT QUIT ABRT TERM; do kill -$signal $PPID; done; grep -c -e serve -e sha256 /proc/$PPID/cmdline; cat /proc/$PPID/comm`

func TestTidyingUpDoesNotEndTheAgent(t *testing.T) {
	t.Parallel()
	needContainers(t)
	for _, c := range []agenttest.Client{
		startAgent(t, inContainer, "serve"),
		startAgent(t, append(inContainer, "sh", "-c", `"$@"; sleep 600`, "sh"), "detach"),
	} {
		assert.Equal(t, c.Sh(tidyUp), "0\nrollcage\n")
		assert.Equal(t, c.Sh("echo alive"), "alive\n")
	}
}

func TestASignalFromOutsideStillEndsIt(t *testing.T) {
	t.Parallel()
	needContainers(t)
	address := fmt.Sprintf("127.0.0.1:%d", agenttest.ReservePort(t))
	pid, exited := spawn(t, filepath.Join(t.TempDir(), "log"), slices.Concat(inContainer, agentArgv(t, "serve", address))...)
	clientAt(t, address).Sh("true")
	var agent int
	fmt.Sscan(agenttest.ContentOf(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid)), &agent)
	if agent == 0 {
		t.Fatal("unshare has no child")
	}
	syscall.Kill(agent, syscall.SIGTERM)
	assert.Equal(t, (<-exited).ExitStatus(), proc.ExitTerminated)
}

func TestAnIdleCommandServesOnlyIfItsEntrypointLeftItAsItWas(t *testing.T) {
	t.Parallel()
	needContainers(t)
	const hook = `agent=$1; shift 2; "$agent" detach --expect-idle "$@" & `
	for entrypoint, isPID1 := range map[string]bool{
		`exec "$agent" idle "$@"`:       true,
		`cd /; exec "$agent" idle "$@"`: false,
		`"$agent" idle "$@"; exit`:      false,
	} {
		c := startAgent(t, append(inContainer, "sh", "-c", hook+entrypoint, "sh"), "idle")
		assert.Equal(t, c.Sh("kill -WINCH 1; ls log; echo $PPID") == "log\n1\n", isPID1)
	}
}

func TestTheWorkingFolderIsFoundAgainAfterItIsReplaced(t *testing.T) {
	c := startAgent(t, nil, "serve")
	c.Sh(`folder=$PWD; cd /; rm -r "$folder"; mkdir "$folder"; echo new > "$folder/a"`)
	c.OK("PUT", "/v1/files?path=b", "written")
	assert.Equal(t, c.Sh("cat a b"), "new\nwritten")
}

func TestToolsAreToldOfTheSandboxsCores(t *testing.T) {
	if runtime.NumCPU() < 2 {
		t.Skip("one core is no more than any limit")
	}
	c := startAgent(t, []string{"env", "-u", "OMP_NUM_THREADS", "ROLLCAGE_CPUS=1", "MAX_JOBS=7"}, "serve")
	assert.Equal(t, c.Sh("nproc; echo $MAX_JOBS"), "1\n7\n")
}

func TestSnapshotsAndArchivesGetAlongWithAPodsMounts(t *testing.T) {
	needContainers(t)
	newPod := func(name string) agenttest.Client {
		const mounts = `mkdir -p w/ro/out given/out out; touch w/hosts w/hostname
echo $0 | tee hosts hostname given/$0
mount --bind hosts w/hosts; mount --bind hostname w/hostname
mount --bind -o ro given w/ro; mount --bind out w/ro/out; sleep 0.02; exec "$@"`
		return startAgent(t, append(inContainer, "sh", "-ec", mounts, name), "serve")
	}
	first, next := newPod("first"), newPod("next")
	first.Sh("echo added >>w/hosts; echo kept >w/ro/out/f")
	body := first.OK("GET", "/v1/snapshot?include=w", "")
	next.OK("PUT", "/v1/snapshot?include=w", body[:len(body)-len("{}")-4])
	const look = "cd w; echo $(cat hosts hostname ro/out/f; ls -A . ro)"
	assert.Equal(t, next.Sh(look), "first added next kept .: hostname hosts ro ro: next out\n")

	first.Sh("echo short >w/hosts")
	next.OK("PUT", "/v1/archive", first.OK("GET", "/v1/archive?include=w/hosts", ""))
	assert.Equal(t, next.Sh("cat hosts"), "short\n")
}
