package main

import (
	"fmt"
	"os"
	"runtime"
	"syscall"
)

const unchangedID = ^uintptr(0)

var agentUID, agentGID = uint32(os.Geteuid()), uint32(os.Getegid())

// The runtime never discards the main thread, so no other goroutine may get it.
func init() { runtime.LockOSThread() }

// credential is nil when the agent is that user already, and so needs no privilege to act as it.
func (who *account) credential() *syscall.Credential {
	if who == nil || who.uid == agentUID && who.gid == agentGID {
		return nil
	}
	return &syscall.Credential{Uid: who.uid, Gid: who.gid, Groups: who.groups}
}

// do runs work with the account's rights, on a thread that is discarded afterwards. Goroutines
// that work starts have the agent's rights.
func (who *account) do(work func() error) error {
	if who.credential() == nil {
		return work()
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		defer func() {
			if problem := recover(); problem != nil { // the server recovers only its own goroutines
				result <- fmt.Errorf("%v", problem)
			}
		}()
		if err := who.takeOverThread(); err != nil {
			result <- fmt.Errorf("cannot act as user %s: %w", who.name, err)
			return
		}
		result <- work()
	}()
	return <-result
}

// takeOverThread leaves the real and saved ids alone, or the user could signal the agent.
func (who *account) takeOverThread() error {
	defer forbidTracing() // a change of ids resets it to the machine's default
	if err := setThreadGroups(who.groups); err != nil {
		return err
	}
	if err := rawCall(syscall.SYS_SETRESGID, unchangedID, uintptr(who.gid), unchangedID); err != nil {
		return err
	}
	return rawCall(syscall.SYS_SETRESUID, unchangedID, uintptr(who.uid), unchangedID)
}
