package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

const (
	daemonFlag = "daemon"
	// Where the daemon tells detach how its start went.
	startReportFD   = 3
	startedWell     = "listening"
	daemonStartWait = 30 * time.Second
)

// detach leaves a daemon behind, for images whose own entrypoint stays PID 1. The kubelet waits
// for a hook's output to close, so the daemon gets none of it.
func detach(args []string) error {
	if _, err := parseSettings(args); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reader.Close()
	daemon := exec.Command(self, append([]string{"serve", "--" + daemonFlag}, args...)...)
	daemon.ExtraFiles = []*os.File{writer}
	daemon.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = daemon.Start()
	writer.Close()
	if err != nil {
		return err
	}
	reader.SetReadDeadline(time.Now().Add(daemonStartWait))
	said, err := io.ReadAll(reader)
	if string(said) == startedWell {
		return nil
	}
	daemon.Process.Kill()
	ended := daemon.Wait()
	if len(said) > 0 {
		return errors.New(string(said))
	}
	return fmt.Errorf("the daemon did not start: %w", errors.Join(err, ended))
}

// becomeDaemon returns the container's log.
func becomeDaemon() io.Writer {
	syscall.CloseOnExec(startReportFD)
	// Old gVisor refuses this. Orphans are then known by their marker alone.
	rawCall(syscall.SYS_PRCTL, prSetChildSubreaper, 1, 0)
	log, err := os.OpenFile("/proc/1/fd/1", os.O_WRONLY|os.O_APPEND|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return io.Discard
	}
	return log
}

func reportStart(failure error) {
	message := startedWell
	if failure != nil {
		message = failure.Error()
	}
	syscall.Write(startReportFD, []byte(message))
	syscall.Close(startReportFD)
}
