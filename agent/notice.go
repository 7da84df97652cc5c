package main

import (
	"net/http"
	"sync"
	"time"
)

const (
	policyID         = "policy"
	maxNoticeSeconds = 3600
	maxNoticeWait    = 60
)

// notice passes the kubelet's preStop hook on to whoever takes checkpoints, and holds the hook
// until they have taken the last. A policy that calls the hook itself gains one checkpoint.
type notice struct {
	all             *commands
	given, answered chan struct{}
	give, answer    func()
}

func newNotice(all *commands) *notice {
	n := &notice{all: all, given: make(chan struct{}), answered: make(chan struct{})}
	n.give = sync.OnceFunc(func() { close(n.given) })
	n.answer = sync.OnceFunc(func() { close(n.answered) })
	return n
}

func (n *notice) serveHook(_ http.ResponseWriter, r *http.Request) {
	policy, _ := n.all.scopeOf(policyID)
	if policy == nil {
		return
	}
	n.give()
	select {
	case <-n.answered:
	case <-policy.context().Done():
	case <-r.Context().Done():
	case <-time.After(time.Duration(queryOf(r).number("wait", 10, 0, maxNoticeSeconds)) * time.Second):
	}
}

func (n *notice) serveWait(w http.ResponseWriter, r *http.Request, during *scope) error {
	q := queryOf(r)
	seconds := q.number("wait", 10, 0, maxNoticeWait)
	if q.err != nil {
		return q.err
	}
	select {
	case <-n.given:
	case <-during.context().Done():
		return errEnded
	case <-r.Context().Done():
		hangUp()
	case <-time.After(time.Duration(seconds) * time.Second):
	}
	select {
	case <-n.given:
		return answer(w, map[string]bool{"notice": true})
	default:
		return answer(w, map[string]bool{"notice": false})
	}
}

func (n *notice) serveAnswer(http.ResponseWriter, *http.Request) error {
	n.answer()
	return nil
}
