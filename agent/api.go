package main

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
)

const (
	// Not Authorization, which the API server's pod proxy drops.
	tokenHeader = "X-Rollcage-Token"
	// Tells the agent's answers from those of a proxy on the way.
	agentHeader  = "X-Rollcage-Agent"
	duringHeader = "X-Rollcage-During"
)

type route func(http.ResponseWriter, *http.Request) error

func (handle route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := handle(w, r); err != nil {
		// A refusal in mid-upload would look like a broken connection, which callers retry for ever.
		io.Copy(io.Discard, r.Body)
		refuse(w, err)
	}
}

// scopedRoute is given the scope of the command that the request belongs to, or nil.
type scopedRoute func(http.ResponseWriter, *http.Request, *scope) error

func (all *commands) scoped(handle scopedRoute) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		during, err := all.scopeOf(r.Header.Get(duringHeader))
		if err != nil {
			return err
		}
		return handle(w, r, during)
	}
}

func newAPI(tokenHash []byte, all *commands, ownPorts ...int) http.Handler {
	return newRouter(tokenHash, map[string]map[string]route{
		"/v1/commands/{id}": {
			"PUT": all.scoped(all.serveStart),
			"GET": all.scoped(all.serveReport),
			// Not scoped: these two still report once the command that they belong to has ended.
			"POST":   all.serveStream,
			"DELETE": all.serveCancel,
		},
		"/v1/commands/{id}/stdin": {"PUT": all.scoped(all.serveStdin)},
		"/v1/journal":             {"GET": all.scoped(all.journal.serve)},
		"/v1/files":               {"PUT": all.scoped(servePutFile), "GET": all.scoped(serveGetFile)},
		"/v1/archive":             {"PUT": all.scoped(all.servePutArchive), "GET": all.scoped(all.serveGetArchive)},
		"/v1/snapshot":            {"GET": all.scoped(all.serveSnapshot), "PUT": all.scoped(all.serveRestore)},
		"/v1/notice":              {"GET": all.scoped(all.notice.serveWait), "DELETE": all.notice.serveAnswer},
		"/v1/ports/{port}":        {"GET": all.scoped(tunnels{ownPorts}.serve)},
		"/v1/checks":              {"POST": all.scoped(all.serveChecks)},
		"/v1/environment":         {"POST": all.scoped(all.serveEnvironment)},
		"/v1/baseline":            {"PUT": all.scoped(all.serveBaseline)},
	})
}

func newRouter(tokenHash []byte, routes map[string]map[string]route) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", always(fmt.Errorf("no such route: %w", fs.ErrNotExist)))
	for path, methods := range routes {
		mux.Handle(path, always(errBadMethod))
		for method, handle := range methods {
			mux.Handle(method+" "+path, handle)
		}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(agentHeader, "1")
		given := sha256.Sum256([]byte(r.Header.Get(tokenHeader)))
		if subtle.ConstantTimeCompare(given[:], tokenHash) != 1 {
			w.Header().Set("Connection", "close")
			refuse(w, errUnauthorized)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func always(err error) route {
	return func(http.ResponseWriter, *http.Request) error { return err }
}

func answer(w http.ResponseWriter, body any) error {
	w.Header().Set("Content-Type", "application/json")
	json.NewEncoder(w).Encode(body) // fails only when the caller has gone
	return nil
}

// hangUp breaks the connection, for when any answer would be taken for more than it is.
func hangUp() {
	panic(http.ErrAbortHandler)
}
