package main

import (
	"context"
	"io"
	"os"
	"syscall"
	"time"
)

// For a program that the policy may have put there.
const probeWait = 10 * time.Second

// outputOf runs a program of the agent's own choosing, and returns what it wrote to descriptor 3.
// That is a file, so a process that stays behind holds nothing up.
func (all *commands) outputOf(ctx context.Context, path string, argv []string, env map[string]string) (written []byte, succeeded bool, err error) {
	output, err := newMemoryFile("output")
	if err != nil {
		return nil, false, err
	}
	defer output.Close()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, false, err
	}
	defer null.Close()
	pid, exited, err := all.reaper.spawn(path, argv, &syscall.ProcAttr{
		Env: envList(env), Files: []uintptr{null.Fd(), null.Fd(), null.Fd(), output.Fd()},
		Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return nil, false, explainStartError(err, "", nil)
	}
	select {
	case status := <-exited:
		written, err = io.ReadAll(io.NewSectionReader(output, 0, maxRequestBytes))
		return written, status == 0, err
	case <-ctx.Done():
		syscall.Kill(-pid, syscall.SIGKILL)
		return nil, false, ctx.Err()
	}
}
