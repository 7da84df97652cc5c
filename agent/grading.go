package main

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

//go:embed witness/*.py witness/rollcage_witness/*.py
var witnessSource embed.FS

const (
	// Python reads these in the order of their names.
	witnessHookName = "000-rollcage.pth"
	witnessHook     = `import os, sys; os.path.isdir(%[1]q) and sys.version_info >= (3, 6) and (sys.path.insert(0, %[1]q), __import__("rollcage_witness"), sys.path.remove(%[1]q))` + "\n"
)

// gradingSpec makes a command the grader.
type gradingSpec struct {
	// The grader's own files, which have just been written.
	Files []string `json:"files"`
	// Where it writes its reward. With no path, it is given a new one.
	ResultPath string `json:"resultPath"`
	// A glob of the reports that it writes.
	Report string `json:"report"`
}

type gradingReport struct {
	// The file that the witness wrote.
	Evidence     string `json:"evidence"`
	ToolsChanged bool   `json:"toolsChanged"`
	// A standard tool that now succeeds whatever it is given.
	Rigged string `json:"rigged,omitempty"`
	// What was missing before the policy started, and still is.
	Broken string `json:"broken,omitempty"`
}

type grading struct {
	all          *commands
	baseline     *baseline
	folder       string // new, so nothing can have been planted in it
	resultPath   string
	hooks        []string
	toolsChanged bool
	rigged       string
}

// beginGrading clears away what could be taken for the grader's work, and adds to its env.
func (all *commands) beginGrading(command *commandSpec, env map[string]string) (g *grading, err error) {
	spec := cmp.Or(command.Grading, &gradingSpec{})
	g = &grading{all: all, baseline: cmp.Or(all.baseline.Load(), &baseline{takenAt: time.Now()})}
	began := time.Now().Add(clockSkew)
	time.Sleep(clockTick)
	g.toolsChanged = !maps.EqualFunc(g.baseline.tools, findTools(g.baseline.Programs, env), stamp.holdsFor)
	for tool := range g.baseline.tools {
		g.toolsChanged = g.toolsChanged || all.inherited.wrote(absolute(tool))
	}
	if g.toolsChanged {
		g.rigged = all.riggedJudge(g.baseline, env)
	}
	if g.folder, err = unpackWitness("/dev/shm"); err != nil { // a policy may have filled it
		if g.folder, err = unpackWitness(os.TempDir()); err != nil {
			return nil, err
		}
	}
	var files []string
	for _, file := range spec.Files {
		if real, err := realPath(file); err == nil {
			files = append(files, real)
		}
	}
	all.carried.removeLinksTo(files)
	if err := removeMatches(spec.Report); err != nil {
		return nil, err
	}
	if variable := cmp.Or(command.ResultVariable, g.baseline.namedVariable); variable != "" {
		if g.resultPath, err = clearResult(spec.ResultPath, g.folder); err != nil {
			return nil, err
		}
		env[variable] = g.resultPath
	}
	nanoseconds := func(t time.Time) string { return strconv.FormatInt(t.UnixNano(), 10) }
	policyBegan, restored := all.inherited.policysFiles(g.baseline)
	settings := append([]string{nanoseconds(policyBegan), nanoseconds(began), env[markerVariable], g.resultPath}, files...)
	return g, g.installWitness(settings, restored, env)
}

func removeMatches(pattern string) error {
	if pattern == "" {
		return nil
	}
	parsed, err := parseGlob(pattern)
	if err != nil {
		return badRequest("report: %v", err)
	}
	return walker{context.Background(), nil, reportRemover{}}.walk(selection{include: []glob{parsed}})
}

// reportRemover leaves folders, since the grader may count on them.
type reportRemover struct{}

func (reportRemover) has(string) bool { return false }

func (reportRemover) add(at place, info fs.FileInfo) error {
	if info.IsDir() {
		return nil
	}
	return os.Remove(at.real)
}

func unpackWitness(parent string) (string, error) {
	folder, err := os.MkdirTemp(parent, "rollcage-")
	if err != nil {
		return "", err
	}
	source, _ := fs.Sub(witnessSource, "witness")
	return folder, os.CopyFS(folder, source)
}

// installWitness has two ways in. A command can override PYTHONPATH, and `python -I` ignores it.
// A .pth file needs a folder that is known and writable.
func (g *grading) installWitness(settings, restored []string, env map[string]string) error {
	at := func(name string) string { return filepath.Join(g.folder, name) }
	// The grader may run a part of its work as another user.
	for _, err := range []error{
		os.WriteFile(at("settings"), []byte(strings.Join(settings, "\x00")), 0o644),
		os.WriteFile(at("restored"), []byte(strings.Join(restored, "\x00")), 0o644),
		os.WriteFile(at("evidence"), nil, 0o666), os.Chmod(at("evidence"), 0o666),
		os.Mkdir(at("marks"), 0o777), os.Chmod(at("marks"), 0o777), os.Chmod(g.folder, 0o755),
	} {
		if err != nil {
			return err
		}
	}
	env["PYTHONPATH"] = strings.TrimSuffix(g.folder+":"+env["PYTHONPATH"], ":")
	for _, folder := range sitePackages(g.baseline.Programs, env) {
		if !g.plantHook(folder) {
			g.plantUsersHook(filepath.Base(filepath.Dir(folder)), env)
		}
	}
	return nil
}

// plantUsersHook gives Python a folder for the user's own packages, if the user can have none.
func (g *grading) plantUsersHook(version string, env map[string]string) {
	base := cmp.Or(env["PYTHONUSERBASE"], env["HOME"]+"/.local")
	if g.plantHook(filepath.Join(base, "lib", version, "site-packages")) {
		return
	}
	if _, err := os.Stat(base); err != nil {
		env["PYTHONUSERBASE"] = g.folder
		g.plantHook(filepath.Join(g.folder, "lib", version, "site-packages"))
	}
}

// markSession lets a Python with no environment know that it is the grader's.
func (g *grading) markSession(leader int) {
	os.WriteFile(filepath.Join(g.folder, "marks", "grader-"+strconv.Itoa(leader)), nil, 0o644)
}

func (g *grading) plantHook(folder string) bool {
	hook := upload{path: filepath.Join(folder, witnessHookName), mode: 0o644}
	if hook.write(strings.NewReader(fmt.Sprintf(witnessHook, g.folder))) != nil {
		return false
	}
	g.hooks = append(g.hooks, hook.path)
	return true
}

func (g *grading) removeHooks() {
	for _, hook := range g.hooks {
		os.Remove(hook)
	}
}

func (g *grading) end(ending *commandReport) {
	g.removeHooks()
	ending.Grading = &gradingReport{filepath.Join(g.folder, "evidence"), g.toolsChanged, g.rigged, g.all.stillMissing()}
	if g.resultPath != "" {
		ending.Result, ending.ResultError = readResult(g.resultPath)
	}
}
