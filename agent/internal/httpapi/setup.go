package httpapi

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"syscall"

	"rollcage.dev/agent/internal/fsutil"
	"rollcage.dev/agent/internal/grading"
	"rollcage.dev/agent/internal/linux"
	"rollcage.dev/agent/internal/shell"
)

// serveChecks finds a spec's mistakes while they cannot yet be the policy's doing.
func (a *API) serveChecks(_ http.ResponseWriter, r *request) error {
	var wanted struct {
		Programs []string          `json:"programs"`
		Writable []string          `json:"writable"`
		Env      map[string]string `json:"env"`
	}
	if err := r.readJSON(&wanted); err != nil {
		return err
	}
	var first error
	for _, program := range wanted.Programs {
		_, err := shell.LookPath(program, a.env.With(wanted.Env), "")
		first = cmp.Or(first, err)
	}
	for _, path := range wanted.Writable {
		first = cmp.Or(first, fsutil.CheckWritable(path))
	}
	if errors.Is(first, syscall.ENOTDIR) { // this route has no NotADirectory among its codes
		return errors.New(first.Error())
	}
	return first
}

func serveGPU(w http.ResponseWriter, _ *request) error {
	problem := ""
	if err := linux.CheckGPU("/dev"); err != nil {
		problem = err.Error()
	}
	return writeJSON(w, map[string]string{"problem": problem})
}

func (a *API) serveEnvironment(w http.ResponseWriter, r *request) error {
	var given struct {
		Env map[string]string `json:"env"`
	}
	if err := r.readJSON(&given); err != nil {
		return err
	}
	if !a.monitor.HasBaseline() { // after that, the start-up files may be the policy's
		if err := a.env.Load(r.Context(), given.Env); err != nil {
			return err
		}
	}
	working, err := syscall.Getwd()
	if err != nil {
		return fmt.Errorf("the working directory is gone: %w", err)
	}
	return writeJSON(w, map[string]string{"workdir": working})
}

func (a *API) serveBaseline(w http.ResponseWriter, r *request) error {
	carried := r.selection()
	var wanted grading.BaselineRequest
	if err := cmp.Or(r.readJSON(&wanted), r.err); err != nil {
		return err
	}
	broken, err := a.monitor.TakeBaseline(r.Context(), wanted, carried)
	if err != nil {
		return err
	}
	return writeJSON(w, map[string]string{"broken": broken})
}
