package main

import (
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strconv"
	"syscall"
	"time"
)

const (
	// Not Authorization, which the API server's pod proxy drops.
	tokenHeader     = "X-Rollcage-Token"
	maxRequestBytes = 4 << 20
	// More than the operator ever reads.
	readAheadBytes = 2 << 20
	maxWait        = time.Minute
)

var errBadRequest = errors.New("bad request")

type route func(http.ResponseWriter, *http.Request) error

func (handle route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := handle(w, r); err != nil {
		status, code := classify(err)
		refuse(w, status, code, err.Error())
	}
}

func newAPI(tokenHash []byte, all *commands) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("PUT /v1/commands/{id}", route(all.servePut))
	mux.Handle("GET /v1/commands/{id}", route(all.serveGet))
	mux.Handle("PUT /v1/files", route(servePutFile))
	mux.Handle("GET /v1/files", route(serveGetFile))
	mux.Handle("POST /v1/checks", route(serveChecks))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		given := sha256.Sum256([]byte(r.Header.Get(tokenHeader)))
		if subtle.ConstantTimeCompare(given[:], tokenHash) != 1 {
			w.Header().Set("Connection", "close")
			refuse(w, http.StatusUnauthorized, "Unauthorized", "this pod's token is required")
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func (all *commands) servePut(w http.ResponseWriter, r *http.Request) error {
	var spec commandSpec
	if err := decode(w, r, &spec); err != nil {
		return err
	}
	if len(spec.Argv) == 0 || spec.TimeoutSeconds <= 0 {
		return fmt.Errorf("%w: argv and a positive timeoutSeconds are required", errBadRequest)
	}
	return json.NewEncoder(w).Encode(all.startOnce(r.PathValue("id"), spec).report())
}

// serveGet answers when the command has ended, or after ?wait= seconds.
func (all *commands) serveGet(w http.ResponseWriter, r *http.Request) error {
	wait, err := number(r, "wait", 10, 0)
	if err != nil {
		return err
	}
	found := all.find(r.PathValue("id"))
	if found == nil {
		return fmt.Errorf("command %q: %w", r.PathValue("id"), fs.ErrNotExist)
	}
	select {
	case <-found.done:
	case <-r.Context().Done():
	case <-time.After(min(time.Duration(wait)*time.Second, maxWait)):
	}
	return json.NewEncoder(w).Encode(found.report())
}

func servePutFile(w http.ResponseWriter, r *http.Request) error {
	mode, err := number(r, "mode", 8, 0o644)
	if err != nil {
		return err
	}
	// A refusal in mid-upload would look like a broken connection, which callers retry for ever.
	defer io.Copy(io.Discard, r.Body)
	return writeAtomically(r.URL.Query().Get("path"), r.Body, uint32(mode))
}

func serveGetFile(w http.ResponseWriter, r *http.Request) error {
	file, err := openRegular(r.URL.Query().Get("path"))
	if err != nil {
		return err
	}
	defer file.Close()
	// Likewise a file that opens but cannot be read, such as a link to /proc/self/mem.
	head, err := io.ReadAll(io.LimitReader(file, readAheadBytes))
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	if _, err := io.Copy(w, io.MultiReader(bytes.NewReader(head), file)); err != nil {
		panic(http.ErrAbortHandler) // part of a file must not look like the whole
	}
	return nil
}

// serveChecks finds a spec's mistakes while they cannot yet be the policy's doing.
func serveChecks(w http.ResponseWriter, r *http.Request) error {
	var wanted struct {
		Programs []string          `json:"programs"`
		Writable []string          `json:"writable"`
		Env      map[string]string `json:"env"`
	}
	if err := decode(w, r, &wanted); err != nil {
		return err
	}
	for _, program := range wanted.Programs {
		if _, err := findProgram(program, wanted.Env); err != nil {
			return err
		}
	}
	for _, path := range wanted.Writable {
		if err := checkWritable(path); err != nil {
			return err
		}
	}
	return nil
}

func decode(w http.ResponseWriter, r *http.Request, into any) error {
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes)).Decode(into); err != nil {
		return fmt.Errorf("%w: %v", errBadRequest, err)
	}
	return nil
}

func number(r *http.Request, name string, base int, fallback uint64) (uint64, error) {
	if !r.URL.Query().Has(name) {
		return fallback, nil
	}
	value, err := strconv.ParseUint(r.URL.Query().Get(name), base, 16)
	if err != nil {
		return 0, fmt.Errorf("%w: %s: %v", errBadRequest, name, err)
	}
	return value, nil
}

func classify(err error) (int, string) {
	switch {
	case errors.Is(err, errBadRequest):
		return http.StatusBadRequest, "BadRequest"
	case errors.Is(err, fs.ErrNotExist):
		return http.StatusNotFound, "NotFound"
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return http.StatusForbidden, "PermissionDenied"
	case errors.Is(err, syscall.EISDIR):
		return http.StatusConflict, "IsADirectory"
	}
	return http.StatusUnprocessableEntity, "Failed"
}

func refuse(w http.ResponseWriter, status int, code, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	json.NewEncoder(w).Encode(map[string]string{"code": code, "message": message})
}
