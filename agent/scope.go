package main

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// A member that kills processes gives up after killWait.
const scopeWait = killWait + 2*time.Second

// scope holds what belongs to a command: other commands, uploads and tunnels. None of them may
// outlast it. A nil scope is that of requests which belong to no command, and never ends.
type scope struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	// Held for reading around each step that must not come after the end.
	gate    sync.RWMutex
	members sync.WaitGroup
	entered atomic.Bool
}

func newScope() *scope {
	s := &scope{}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	return s
}

// context is cancelled, with the cause errEnded, when the scope begins to end.
func (s *scope) context() context.Context {
	if s == nil {
		return context.Background()
	}
	return s.ctx
}

func (s *scope) ending() bool {
	return s.context().Err() != nil
}

// admit runs step wholly before the scope has ended, or not at all. Calls must not nest.
func (s *scope) admit(step func() error) error {
	if s == nil {
		return step()
	}
	if s.ending() { // without queueing behind awaitMembers
		return errEnded
	}
	s.gate.RLock()
	defer s.gate.RUnlock()
	if s.ending() {
		return errEnded
	}
	return step()
}

// enter makes the scope's end wait for leave.
func (s *scope) enter() error {
	if s == nil {
		return nil
	}
	return s.admit(func() error {
		s.entered.Store(true)
		s.members.Add(1)
		return nil
	})
}

func (s *scope) leave() {
	if s != nil {
		s.members.Done()
	}
}

// close admits nothing more, and tells the members to stop.
func (s *scope) close() {
	s.cancel(errEnded)
}

func (s *scope) awaitMembers() {
	s.gate.Lock()
	entered := s.entered.Load()
	s.gate.Unlock()
	if !entered {
		return
	}
	left := make(chan struct{})
	go func() {
		s.members.Wait()
		close(left)
	}()
	select {
	case <-left:
	case <-time.After(scopeWait):
	}
}

// receive runs an upload as a member. Its reads fail once the scope ends, even if the sender has
// stalled, so that it has removed its drafts by the time the end is reported.
func (s *scope) receive(body io.Reader, store func(io.Reader) error) error {
	defer io.Copy(io.Discard, body) // such as the padding after a tar
	if s == nil {
		return store(body)
	}
	if err := s.enter(); err != nil {
		return err
	}
	reader, writer := io.Pipe()
	stopWatching := context.AfterFunc(s.ctx, func() { writer.CloseWithError(errEnded) })
	defer stopWatching()
	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		_, err := copyPooled(writer, body)
		writer.CloseWithError(err)
	}()
	err := store(reader)
	s.leave()
	reader.Close()
	<-relayed
	if err != nil && s.ending() {
		return errEnded
	}
	return err
}
