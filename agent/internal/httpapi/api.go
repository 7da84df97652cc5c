// Package httpapi is the agent's HTTP API: it checks the token, parses requests and hands them to
// the packages that do the work. See docs/development/agent.md.
package httpapi

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"time"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/changes"
	"rollcage.dev/agent/internal/command"
	"rollcage.dev/agent/internal/grading"
	"rollcage.dev/agent/internal/journal"
	"rollcage.dev/agent/internal/output"
	"rollcage.dev/agent/internal/proc"
	"rollcage.dev/agent/internal/secrets"
	"rollcage.dev/agent/internal/shell"
	"rollcage.dev/agent/internal/tunnel"
)

const (
	// Not Authorization, which the API server's pod proxy drops.
	tokenHeader = "X-Rollcage-Token"
	// Tells the agent's answers from those of a proxy on the way.
	agentHeader  = "X-Rollcage-Agent"
	duringHeader = "X-Rollcage-During"
	modeHeader   = "X-Rollcage-Mode"
)

type route func(http.ResponseWriter, *request) error

func (handle route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := handle(w, newRequest(r)); err != nil {
		// A refusal in mid-upload would look like a broken connection, which callers retry for ever.
		io.Copy(io.Discard, r.Body)
		writeError(w, err)
	}
}

// scoped refuses a request if the command that it belongs to is not running.
func (a *API) scoped(handle route) route {
	return func(w http.ResponseWriter, r *request) (err error) {
		if r.during, err = a.Commands.ScopeOf(r.Header.Get(duringHeader)); err != nil {
			return err
		}
		return handle(w, r)
	}
}

// API holds the state of one sandbox.
type API struct {
	Commands  *command.Registry
	Retention *output.Retention
	Killer    *proc.Killer
	Journal   *journal.Journal
	monitor   *grading.Monitor
	env       shell.Env
	secrets   secrets.Set
	tracker   *changes.Tracker
	notice    notice
	shared    sharedSetup
	startedAt time.Time
	ownPorts  []int // no tunnel may lead to these
}

// New copies the output of commands to log.
func New(killer *proc.Killer, retention *output.Retention, log io.Writer, ownPorts ...int) *API {
	a := &API{Killer: killer, Retention: retention, ownPorts: ownPorts, tracker: changes.NewTracker()}
	a.startedAt = time.Now()
	a.notice.given, a.notice.give = context.WithCancel(context.Background())
	a.notice.released, a.notice.release = context.WithCancel(context.Background())
	a.monitor = grading.NewMonitor(&a.env, killer, a.tracker)
	a.Journal = journal.New(&a.secrets)
	a.Commands = command.NewRegistry(&a.env, killer, a.monitor, retention, &a.secrets, a.Journal, log)
	return a
}

// Handler serves the API to callers whose token has this SHA-256.
func (a *API) Handler(tokenHash []byte) http.Handler {
	// The gate's route is here too, since a request that is repeated may come after the gate has gone.
	routes := new(isolation).routes(func() {})
	maps.Copy(routes, map[string]map[string]route{
		"/v1/commands/{id}": {
			"PUT": a.scoped(a.serveStart),
			"GET": a.scoped(a.serveReport),
			// Not scoped: these two still report once the command that they belong to has ended.
			"POST":   a.serveStream,
			"DELETE": a.serveCancel,
		},
		"/v1/commands":               {"GET": a.scoped(a.serveList)},
		"/v1/commands/{id}/env":      {"PUT": a.scoped(a.serveVariables)},
		"/v1/commands/{id}/stdin":    {"PUT": a.scoped(a.serveStdin)},
		"/v1/commands/{id}/terminal": {"PUT": a.scoped(a.serveResize)},
		"/v1/journal":                {"GET": a.scoped(a.serveJournal)},
		"/v1/secrets":                {"PUT": a.scoped(a.serveAddSecrets), "GET": a.scoped(a.servePublicSecrets)},
		"/v1/files":                  {"PUT": a.inAnyContainer(a.servePutFile), "GET": a.inAnyContainer(serveGetFile)},
		"/v1/entries":                {"GET": a.scoped(serveEntries)},
		"/v1/folders":                {"GET": a.scoped(serveFolders)},
		"/v1/archive":                {"PUT": a.inAnyContainer(a.servePutArchive), "GET": a.inAnyContainer(a.serveGetArchive)},
		"/v1/snapshot":               {"GET": a.scoped(a.serveSnapshot), "PUT": a.scoped(a.serveRestore)},
		"/v1/notice":                 {"GET": a.scoped(a.notice.serveWait), "DELETE": a.notice.serveRelease},
		"/v1/ports/{port}":           {"GET": a.scoped(a.serveTunnel)},
		"/v1/checks":                 {"POST": a.scoped(a.serveChecks)},
		"/v1/gpu":                    {"GET": a.scoped(serveGPU)},
		"/v1/environment":            {"POST": a.scoped(a.serveEnvironment)},
		"/v1/baseline":               {"PUT": a.scoped(a.serveBaseline)},
		"/v1/layer": {
			"POST": a.beforePolicy(a.serveSurvey),
			"GET":  a.beforePolicy(a.serveGetLayer),
			"PUT":  a.beforePolicy(servePutLayer),
		},
	})
	return newRouter(tokenHash, routes)
}

func newRouter(tokenHash []byte, routes map[string]map[string]route) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", always(fmt.Errorf("no such route: %w", fs.ErrNotExist)))
	for path, methods := range routes {
		mux.Handle(path, always(apierror.ErrBadMethod))
		for method, handle := range methods {
			mux.Handle(method+" "+path, handle)
		}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(agentHeader, "1")
		given := sha256.Sum256([]byte(r.Header.Get(tokenHeader)))
		if subtle.ConstantTimeCompare(given[:], tokenHash) != 1 {
			w.Header().Set("Connection", "close")
			writeError(w, apierror.ErrUnauthorized)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func always(err error) route {
	return func(http.ResponseWriter, *request) error { return err }
}

func (a *API) serveTunnel(w http.ResponseWriter, r *request) error {
	port, err := tunnel.ParsePort(r.PathValue("port"), a.ownPorts)
	if err != nil {
		return err
	}
	return tunnel.Serve(w, r.Request, port, r.during)
}
