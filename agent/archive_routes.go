package main

import (
	"io"
	"math"
	"net/http"
)

// selection is what an archive is to hold: the contents of a folder, or what globs match.
type selection struct {
	folder           string
	include, exclude []glob
	limit            int64
	onlyChanges      bool // since the baseline
}

func parseSelection(r *http.Request) (selection, *account, error) {
	q := queryOf(r)
	wanted := selection{
		folder: q.Get("path"), include: q.globs("include"), exclude: q.globs("exclude"),
		limit: q.number("limit", 10, math.MaxInt64, math.MaxInt64), onlyChanges: q.flag("changes"),
	}
	who := q.user()
	if q.err == nil && (wanted.folder == "") == (len(wanted.include) == 0) {
		q.err = badRequest("either path or include is required, and not both")
	}
	return wanted, who, q.err
}

func (all *commands) serveGetArchive(w http.ResponseWriter, r *http.Request, _ *scope) error {
	wanted, who, err := parseSelection(r)
	if err != nil {
		return err
	}
	var unsent error
	err = who.do(func() error {
		if wanted.folder != "" {
			if err := checkListable(wanted.folder); err != nil {
				return err
			}
		}
		w.Header().Set("Content-Type", "application/x-tar")
		archive := newPacker(w, wanted.limit)
		var failure error
		if wanted.onlyChanges {
			failure = all.packChanges(r.Context(), wanted, archive)
		} else {
			failure = walker{r.Context(), wanted.exclude, archive}.walk(wanted)
		}
		if unsent = r.Context().Err(); unsent == nil {
			unsent = archive.finish(failure)
		}
		return nil
	})
	if unsent != nil {
		hangUp()
	}
	return err
}

func (all *commands) servePutArchive(_ http.ResponseWriter, r *http.Request, during *scope) error {
	q := queryOf(r)
	who, areChanges := q.user(), q.flag("changes")
	if q.err != nil {
		return q.err
	}
	if q.Has("path") && q.Get("path") == "" {
		return badRequest("path cannot be empty")
	}
	return during.receive(r.Body, func(archive io.Reader) error {
		return who.do(func() error {
			if areChanges {
				return all.applyChanges(archive, during)
			}
			if q.Has("path") {
				return unpackInto(q.Get("path"), archive, during)
			}
			return unpackAnywhere(archive, during)
		})
	})
}
