package httpapi

import (
	"compress/gzip"
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/archive"
	"rollcage.dev/agent/internal/changes"
	"rollcage.dev/agent/internal/glob"
)

// The policy stands still while its files are sent, so a reader that stalls is dropped.
const snapshotStall = 5 * time.Second

type deadlineWriter struct{ http.ResponseWriter }

func (w deadlineWriter) Write(data []byte) (int, error) {
	control := http.NewResponseController(w.ResponseWriter)
	control.SetWriteDeadline(time.Now().Add(snapshotStall))
	defer control.SetWriteDeadline(time.Time{})
	return w.ResponseWriter.Write(data)
}

func parseSnapshotQuery(r *request) (wanted glob.Selection, limit int64, err error) {
	if wanted, limit = r.selection(), r.limit(); r.err == nil && len(wanted.Include) == 0 {
		r.err = apierror.BadRequest("include is required")
	}
	return wanted, limit, r.err
}

// serveSnapshot sends a gzipped tar of one moment, then a refusal or {}, then that one's length.
func (a *API) serveSnapshot(w http.ResponseWriter, r *request) error {
	wanted, limit, err := parseSnapshotQuery(r)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	zipped, _ := gzip.NewWriterLevel(deadlineWriter{w}, gzip.BestSpeed)
	packer := archive.NewPacker(zipped, limit)
	packer.WithOwners = true
	failure := a.Killer.WhileStopped(func() error { return changes.Snapshot(r.Context(), wanted, a.startedAt, packer) })
	if r.during.Closed() { // the grader's files may have arrived meanwhile
		failure = apierror.ErrEnded
	}
	if r.Context().Err() != nil || packer.Finish(failure) != nil || zipped.Close() != nil {
		abortConnection()
	}
	verdict := []byte("{}")
	if failure != nil {
		_, reason := apierror.Classify(failure)
		verdict, _ = json.Marshal(reason)
	}
	w.Write(binary.BigEndian.AppendUint32(verdict, uint32(len(verdict))))
	return nil
}

func (a *API) serveRestore(_ http.ResponseWriter, r *request) error {
	wanted, _, err := parseSnapshotQuery(r)
	if err != nil {
		return err
	}
	return r.during.Receive(r.Body, func(body io.Reader) error {
		unzipped, err := gzip.NewReader(body)
		if err != nil {
			return apierror.BadRequest("%v", err)
		}
		return a.tracker.Restore(r.Context(), wanted, archive.Read(unzipped), r.during)
	})
}

const (
	policyID         = "policy"
	maxNoticeSeconds = 3600
	maxNoticeWait    = 60
)

// notice passes the kubelet's preStop hook on to whoever takes checkpoints, and holds the hook
// until they have taken the last. A policy that calls the hook itself gains one checkpoint.
type notice struct {
	given, released context.Context // each is done once that has happened
	give, release   context.CancelFunc
}

// ServeKubelet answers the probe and the preStop hook, which hold no token.
func (a *API) ServeKubelet(_ http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/notice" {
		return
	}
	policy, _ := a.Commands.ScopeOf(policyID)
	if policy == nil {
		return
	}
	a.notice.give()
	select {
	case <-a.notice.released.Done():
	case <-policy.Context().Done():
	case <-r.Context().Done():
	case <-time.After(newRequest(r).seconds("wait", maxNoticeSeconds)):
	}
}

func (n *notice) serveWait(w http.ResponseWriter, r *request) error {
	wait := r.seconds("wait", maxNoticeWait)
	if r.err != nil {
		return r.err
	}
	select {
	case <-n.given.Done():
	case <-r.during.Context().Done():
		return apierror.ErrEnded
	case <-r.Context().Done():
		abortConnection()
	case <-time.After(wait):
	}
	return writeJSON(w, map[string]bool{"notice": n.given.Err() != nil})
}

func (n *notice) serveRelease(http.ResponseWriter, *request) error {
	n.release()
	return nil
}
