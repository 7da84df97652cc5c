package main

import (
	"context"
	"net/http"
	"time"
)

// The kernel stamps files by a clock that can lag by nearly this much.
const clockTick = 12 * time.Millisecond

// baseline is how the sandbox stood once it was set up. What differs later is the policy's doing.
type baseline struct {
	baselineRequest
	takenAt time.Time
	// What the grader needs and may yet be given.
	missing []need
	// Why the grader can never run.
	broken        string
	tools         map[string]stamp
	namedVariable string // Variable, if one of Scripts names it
	services      services
	files         *fileIndex // nil unless changes are carried
}

type baselineRequest struct {
	Env   map[string]string `json:"env"`
	Needs []need            `json:"needs"`
	// Every program that the grader names.
	Programs []string `json:"programs"`
	// Those of them that are standard tools.
	Judges []string `json:"judges"`
	// Files that the grader names. One of them may name Variable.
	Scripts  []string `json:"scripts"`
	Variable string   `json:"variable"`
	HadSetup bool     `json:"hadSetup"`
}

// serveBaseline takes it once. Asking again gives the same answer.
func (all *commands) serveBaseline(w http.ResponseWriter, r *http.Request, _ *scope) error {
	q := queryOf(r)
	carried := selection{include: q.globs("include"), exclude: q.globs("exclude")}
	var wanted baselineRequest
	if err := decode(r, &wanted); err != nil {
		return err
	}
	if q.err != nil {
		return q.err
	}
	if all.baseline.Load() == nil {
		taken, err := all.takeBaseline(r.Context(), wanted, carried)
		if err != nil {
			return err
		}
		all.baseline.CompareAndSwap(nil, taken)
	}
	return answer(w, map[string]string{"broken": all.baseline.Load().broken})
}

func (all *commands) takeBaseline(ctx context.Context, wanted baselineRequest, carried selection) (b *baseline, err error) {
	env := all.environment(wanted.Env)
	b = &baseline{
		baselineRequest: wanted, services: all.killer.findServices(),
		tools: findTools(wanted.Programs, env).stamps(),
	}
	if anyMentions(wanted.Scripts, wanted.Variable, env) {
		b.namedVariable = wanted.Variable
	}
	for _, needed := range wanted.Needs {
		if all.isMet(ctx, needed, env) {
			continue
		}
		if b.missing = append(b.missing, needed); needed.Now && b.broken == "" {
			b.broken = needed.Problem
		}
	}
	if len(carried.include) > 0 {
		if b.files, err = indexFiles(ctx, carried); err != nil {
			return nil, err
		}
	}
	b.takenAt = time.Now().Add(clockSkew)
	time.Sleep(clockTick)
	return b, ctx.Err()
}
