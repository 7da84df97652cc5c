package grading

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"time"

	"rollcage.dev/agent/internal/changes"
	"rollcage.dev/agent/internal/fsutil"
	"rollcage.dev/agent/internal/glob"
	"rollcage.dev/agent/internal/proc"
	"rollcage.dev/agent/internal/shell"
)

// baseline is how the sandbox stood once it was set up. What differs later is the policy's doing.
type baseline struct {
	BaselineRequest
	// What the grader needs and may yet be given.
	missing []Need
	// Why the grader can never run.
	broken        string
	tools         map[string]fsutil.Stamp
	namedVariable string // Variable, if one of Scripts names it
	services      proc.Services
}

// BaselineRequest describes the grader that a baseline is taken for.
type BaselineRequest struct {
	Env   map[string]string `json:"env"`
	Needs []Need            `json:"needs"`
	// Every program that the grader names.
	Programs []string `json:"programs"`
	// Those of them that are standard tools.
	Judges []string `json:"judges"`
	// Files that the grader names. One of them may name Variable.
	Scripts  []string `json:"scripts"`
	Variable string   `json:"variable"`
	HadSetup bool     `json:"hadSetup"`
}

// TakeBaseline does so once, and says why the grader can never run, if that is so. Asking again
// gives the same answer. Changes to the carried files are tracked from here on.
func (m *Monitor) TakeBaseline(ctx context.Context, wanted BaselineRequest, carried glob.Selection) (broken string, err error) {
	if m.HasBaseline() {
		return m.current().broken, nil
	}
	env := m.env.With(wanted.Env)
	b := &baseline{BaselineRequest: wanted, services: m.killer.FindServices(), tools: map[string]fsutil.Stamp{}}
	tools, _ := findTools(wanted.Programs, env)
	for path, info := range tools {
		b.tools[path] = fsutil.StampOf(info)
	}
	if anyMentions(wanted.Scripts, wanted.Variable, env) {
		b.namedVariable = wanted.Variable
	}
	for _, needed := range wanted.Needs {
		if needed.isMet(ctx, env) {
			continue
		}
		if b.missing = append(b.missing, needed); needed.Now && b.broken == "" {
			b.broken = needed.Problem
		}
	}
	index, err := changes.NewBaseline(ctx, carried, wanted.HadSetup)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return "", err
	}
	m.once.Do(func() { // a retry may have run beside this call
		m.tracker.SetBaseline(index)
		m.baseline.Store(b)
	})
	return m.current().broken, nil
}

func (m *Monitor) HasBaseline() bool {
	return m.baseline.Load() != nil
}

// current is empty until the baseline is taken.
func (m *Monitor) current() *baseline {
	return cmp.Or(m.baseline.Load(), &baseline{})
}

// Services are the processes that were running at the baseline.
func (m *Monitor) Services() proc.Services {
	return m.current().services
}

const (
	// For a program that the policy may have put there.
	probeWait      = 10 * time.Second
	maxScriptBytes = 1 << 20
	findModule     = "import importlib.util as u, os, sys; u.find_spec(sys.argv[1]) and os.write(3, b'1')"
)

// Need is something without which the grader cannot run. One of the fields up to Syntax is set.
type Need struct {
	Shell   bool   `json:"shell"`
	Program string `json:"program"`
	Path    string `json:"path"`
	Module  string `json:"module"`
	Syntax  string `json:"syntax"` // a script that the shell must be able to parse
	Python  string `json:"python"` // which is to find Module
	// Neither the policy nor an earlier step of the grader could supply it.
	Now     bool   `json:"now"`
	Problem string `json:"problem"`
}

func (needed Need) isMet(ctx context.Context, env map[string]string) bool {
	switch {
	case needed.Shell:
		_, _, err := shell.Find("", env, "")
		return err == nil
	case needed.Syntax != "":
		shellName, path, _ := shell.Find("", env, "")
		_, parses, _ := shell.Probe(ctx, path, []string{shellName, "-n", "-c", needed.Syntax}, env)
		return parses
	case needed.Program != "":
		_, err := shell.LookPath(needed.Program, env, "")
		return err == nil
	case needed.Path != "":
		_, err := os.Stat(needed.Path)
		return err == nil
	}
	python, _ := shell.LookPath(needed.Python, env, "") // without one, the probe cannot start
	found, _, _ := shell.Probe(ctx, python, []string{python, "-c", findModule, needed.Module}, env)
	return len(found) > 0
}

// StillMissing gives the problem with the first need that was not met before the policy, or since.
func (m *Monitor) StillMissing() string {
	b := m.current()
	// If it takes this long, the policy has put something there.
	limited, cancel := context.WithTimeout(context.Background(), probeWait)
	defer cancel()
	for _, needed := range b.missing {
		if !needed.isMet(limited, m.env.With(b.Env)) && limited.Err() == nil {
			return needed.Problem
		}
	}
	return ""
}

// anyMentions looks into scripts, which are named by their paths or are on PATH.
func anyMentions(scripts []string, word string, env map[string]string) bool {
	for _, script := range scripts {
		if onPath, err := shell.LookPath(script, env, ""); err == nil {
			script = onPath
		}
		if magic, _ := fsutil.ReadHead(script, 4); len(magic) == 0 || string(magic) == "\x7fELF" {
			continue
		}
		if text, _ := fsutil.ReadHead(script, maxScriptBytes); bytes.Contains(text, []byte(word)) {
			return true
		}
	}
	return false
}
