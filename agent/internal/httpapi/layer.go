package httpapi

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/archive"
	"rollcage.dev/agent/internal/layer"
)

const maxSurveySeconds = 55

// sharedSetup is the state of the routes that copy setup's files from one sandbox to another.
type sharedSetup struct {
	// A request that was repeated may find the first still at work.
	mu       sync.Mutex
	surveyed *layer.Layer
}

// beforePolicy keeps a policy's files out of other sandboxes, and another's out of its own.
func (a *API) beforePolicy(handle route) route {
	return func(w http.ResponseWriter, r *request) error {
		a.shared.mu.Lock()
		defer a.shared.mu.Unlock()
		if _, err := a.Commands.Find(policyID); err == nil {
			return apierror.BadRequest("the policy has started")
		}
		return handle(w, r)
	}
}

func (a *API) serveSurvey(w http.ResponseWriter, r *request) error {
	tree, err := layer.OwnTree()
	asked := layer.Question{Tree: tree, Since: a.startedAt, Word: r.query.Get("word"), Endings: r.query["ending"], MaxBytes: r.limit()}
	patience := r.seconds("seconds", maxSurveySeconds)
	switch {
	case err != nil || r.err != nil:
		return cmp.Or(r.err, err)
	case os.Geteuid() != 0:
		return errors.New("the image's user is not root, and so cannot see every file")
	case !a.Killer.FindServices().IsEmpty():
		return errors.New("it left a process running")
	}
	tooSlow := fmt.Errorf("the sandbox's files could not be read in %v", patience)
	limited, cancel := context.WithTimeoutCause(r.Context(), patience, tooSlow)
	defer cancel()
	if a.shared.surveyed, err = layer.Survey(limited, asked); err != nil {
		return err
	}
	return writeJSON(w, a.shared.surveyed)
}

func (a *API) serveGetLayer(w http.ResponseWriter, _ *request) error {
	if a.shared.surveyed == nil {
		return apierror.BadRequest("the files have not been surveyed")
	}
	zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
	if a.shared.surveyed.Pack(zipped) != nil || zipped.Close() != nil {
		abortConnection()
	}
	return nil
}

func servePutLayer(_ http.ResponseWriter, r *request) error {
	unzipped, err := gzip.NewReader(r.Body)
	if err != nil {
		return apierror.BadRequest("%v", err)
	}
	tree, err := layer.OwnTree()
	if err == nil {
		err = tree.Apply(archive.Read(unzipped))
	}
	if err == nil {
		_, err = io.Copy(io.Discard, unzipped) // the checksum is at the end
	}
	return err
}
