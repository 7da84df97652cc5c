package main

import (
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"math"
	"net/http"
	"time"
)

// The policy stands still while its files are sent, so a reader that stalls is dropped.
const snapshotStall = 5 * time.Second

type impatientWriter struct{ http.ResponseWriter }

func (w impatientWriter) Write(data []byte) (int, error) {
	control := http.NewResponseController(w.ResponseWriter)
	control.SetWriteDeadline(time.Now().Add(snapshotStall))
	defer control.SetWriteDeadline(time.Time{})
	return w.ResponseWriter.Write(data)
}

func parseSnapshotPaths(r *http.Request) (selection, error) {
	q := queryOf(r)
	wanted := selection{
		include: q.globs("include"), exclude: q.globs("exclude"),
		limit: q.number("limit", 10, math.MaxInt64, math.MaxInt64),
	}
	if q.err == nil && len(wanted.include) == 0 {
		q.err = badRequest("include is required")
	}
	return wanted, q.err
}

// serveSnapshot sends a gzipped tar of one moment, then a refusal or {}, then that one's length.
func (all *commands) serveSnapshot(w http.ResponseWriter, r *http.Request, during *scope) error {
	wanted, err := parseSnapshotPaths(r)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	zipped, _ := gzip.NewWriterLevel(impatientWriter{w}, gzip.BestSpeed)
	archive := newPacker(zipped, wanted.limit)
	archive.withOwners = true
	failure := all.killer.whileFrozen(func() error {
		return walker{r.Context(), wanted.exclude, archive}.walk(wanted)
	})
	if during.ending() { // the grader's files may have arrived meanwhile
		failure = errEnded
	}
	if r.Context().Err() != nil || archive.finish(failure) != nil || zipped.Close() != nil {
		hangUp()
	}
	verdict := []byte("{}")
	if failure != nil {
		_, reason := classify(failure)
		verdict, _ = json.Marshal(reason)
	}
	w.Write(binary.BigEndian.AppendUint32(verdict, uint32(len(verdict))))
	return nil
}
