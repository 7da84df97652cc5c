// The agent is PID 1 of a sandbox. It runs commands and moves files for whoever holds the pod's
// token, and needs nothing from the task image: no shell, no libc, no writable path.
package main

import (
	"context"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	exitKilled     = 128 + int(syscall.SIGKILL)
	exitTerminated = 128 + int(syscall.SIGTERM)
	// Long enough to hand waiting callers the last output, and within any grace period.
	shutdownWait  = 500 * time.Millisecond
	headerTimeout = 30 * time.Second
)

func main() {
	err := errors.New("usage: rollcage-agent install PATH | serve --token-sha256 HEX")
	switch {
	case len(os.Args) == 3 && os.Args[1] == "install":
		err = install(os.Args[2])
	case len(os.Args) >= 2 && os.Args[1] == "serve":
		err = serve(os.Args[2:])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "rollcage-agent:", err)
		os.Exit(1)
	}
}

// install copies this binary to the volume that the task's container starts it from.
func install(target string) error {
	path, err := os.Executable()
	if err != nil {
		return err
	}
	self, err := os.Open(path)
	if err != nil {
		return err
	}
	defer self.Close()
	return writeAtomically(target, self, 0o555)
}

func serve(args []string) error {
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	address := flags.String("listen", ":7707", "address of the API")
	healthAddress := flags.String("health", ":7708", "address that answers the kubelet's probe")
	hashText := flags.String("token-sha256", "", "SHA-256 of the pod's token, in hex")
	flags.Parse(args)
	tokenHash, err := hex.DecodeString(*hashText)
	if err != nil || len(tokenHash) != 32 {
		return errors.New("--token-sha256 needs 64 hex digits")
	}
	if err := forbidTracing(); err != nil {
		return fmt.Errorf("cannot protect the agent's memory: %w", err)
	}
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	// Callers waiting on a command inherit this context, so they are answered before the end.
	api := &http.Server{
		Handler:           newAPI(tokenHash, newCommands(startReaper(), os.Stdout)),
		ReadHeaderTimeout: headerTimeout,
		BaseContext:       func(net.Listener) context.Context { return stopping },
		Addr:              *address,
	}
	// The probe has a port of its own because the kubelet holds no token.
	health := &http.Server{
		Handler:           http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
		ReadHeaderTimeout: headerTimeout,
		Addr:              *healthAddress,
	}
	failed := make(chan error)
	go func() { failed <- api.ListenAndServe() }()
	go func() { failed <- health.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-stopping.Done():
	}
	// Commands are not signalled. They end with PID 1, so a disruption is never reported as a
	// command that failed.
	deadline, cancel := context.WithTimeout(context.Background(), shutdownWait)
	defer cancel()
	api.Shutdown(deadline)
	os.Exit(exitTerminated)
	return nil
}

// forbidTracing closes ptrace and /proc/1/mem to the policy, though it has the same user.
func forbidTracing() error {
	if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_DUMPABLE, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
