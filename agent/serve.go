package main

import (
	"context"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

const (
	exitKilled     = 128 + int(syscall.SIGKILL)
	exitTerminated = 128 + int(syscall.SIGTERM)
	// Long enough to hand waiting callers the last output, and within any grace period.
	shutdownWait  = 500 * time.Millisecond
	headerTimeout = 30 * time.Second
	// More would only cost memory and wake-ups on a large node.
	maxBusyThreads = 2
)

type settings struct {
	address, healthAddress string
	tokenHash              []byte
	daemon                 bool
}

func parseSettings(args []string) (s settings, err error) {
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	flags.StringVar(&s.address, "listen", ":7707", "address of the API")
	flags.StringVar(&s.healthAddress, "health", ":7708", "address that answers the kubelet's probe")
	flags.BoolVar(&s.daemon, daemonFlag, false, "set by detach")
	hashText := flags.String("token-sha256", "", "SHA-256 of the pod's token, in hex")
	flags.Parse(args)
	if s.tokenHash, err = hex.DecodeString(*hashText); err != nil || len(s.tokenHash) != 32 {
		return s, errors.New("--token-sha256 needs 64 hex digits")
	}
	return s, nil
}

func serve(args []string) error {
	s, err := parseSettings(args)
	if err != nil {
		return err
	}
	runtime.GOMAXPROCS(min(runtime.NumCPU(), maxBusyThreads))
	// Commands would inherit that, and the witness would take each for a job in the background.
	if signal.Ignored(syscall.SIGINT) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGINT)
	}
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	failed, api, err := startServers(stopping, s)
	if s.daemon {
		reportStart(err)
	}
	if err != nil {
		return err
	}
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

func startServers(stopping context.Context, s settings) (<-chan error, *http.Server, error) {
	if err := forbidTracing(); err != nil {
		return nil, nil, fmt.Errorf("cannot protect the agent's memory: %w", err)
	}
	var log io.Writer = os.Stdout
	if s.daemon {
		log = becomeDaemon()
	}
	apiListener, err := net.Listen("tcp", s.address)
	if err != nil {
		return nil, nil, err
	}
	healthListener, err := net.Listen("tcp", s.healthAddress)
	if err != nil {
		return nil, nil, err
	}
	ownAccount() // while /etc/passwd is still the image's
	all := newCommands(startReaper(), log)
	all.killer.daemon = s.daemon
	all.retention.onChange = fitHeap
	fitHeap(0)
	// Callers waiting on a command inherit this context, so they are answered before the end.
	api := &http.Server{
		Handler:                      shrinkAfter(newAPI(s.tokenHash, all, portOf(apiListener), portOf(healthListener))),
		ReadHeaderTimeout:            headerTimeout,
		BaseContext:                  func(net.Listener) context.Context { return stopping },
		DisableGeneralOptionsHandler: true,
	}
	// The probe and the hook have a port of their own because the kubelet holds no token.
	forKubelet := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/notice" {
			all.notice.serveHook(w, r)
		}
	}
	health := &http.Server{
		Handler:           http.HandlerFunc(forKubelet),
		ReadHeaderTimeout: headerTimeout,
	}
	failed := make(chan error)
	go func() { failed <- api.Serve(apiListener) }()
	go func() { failed <- health.Serve(healthListener) }()
	return failed, api, nil
}

func portOf(listener net.Listener) int {
	return listener.Addr().(*net.TCPAddr).Port
}

// forbidTracing closes ptrace and /proc/1/mem to the policy, though it has the same user.
func forbidTracing() error {
	return rawCall(syscall.SYS_PRCTL, syscall.PR_SET_DUMPABLE, 0, 0)
}
