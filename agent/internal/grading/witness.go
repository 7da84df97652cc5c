package grading

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"rollcage.dev/agent/internal/fsutil"
	"rollcage.dev/agent/witness"
)

const (
	// Python reads these in the order of their names.
	witnessHookName = "000-rollcage.pth"
	witnessHook     = `import os, sys; os.path.isdir(%[1]q) and sys.version_info >= (3, 6) and (sys.path.insert(0, %[1]q), __import__("rollcage_witness"), sys.path.remove(%[1]q))` + "\n"
)

func (g *Run) path(name string) string {
	return filepath.Join(g.folder, name)
}

func (g *Run) unpackWitness(parent string) (err error) {
	if g.folder, err = os.MkdirTemp(parent, "rollcage-"); err != nil {
		return err
	}
	return os.CopyFS(g.folder, witness.Source)
}

// installWitness has two ways in. A command can override PYTHONPATH, and `python -I` ignores it.
// A .pth file needs a folder that is known and writable.
func (g *Run) installWitness(settings, restored, sitePackages []string, env map[string]string) error {
	// The grader may run a part of its work as another user.
	for _, err := range []error{
		os.WriteFile(g.path("settings"), []byte(strings.Join(settings, "\x00")), 0o644),
		os.WriteFile(g.path("restored"), []byte(strings.Join(restored, "\x00")), 0o644),
		os.WriteFile(g.path("evidence"), nil, 0o666), os.Chmod(g.path("evidence"), 0o666),
		os.Mkdir(g.path("marks"), 0o777), os.Chmod(g.path("marks"), 0o777), os.Chmod(g.folder, 0o755),
	} {
		if err != nil {
			return err
		}
	}
	env["PYTHONPATH"] = strings.TrimSuffix(g.folder+":"+env["PYTHONPATH"], ":")
	for _, folder := range sitePackages {
		if !g.writeHook(folder) {
			g.writeUserHook(filepath.Base(filepath.Dir(folder)), env)
		}
	}
	return nil
}

// writeUserHook gives Python a folder for the user's own packages, if the user can have none.
func (g *Run) writeUserHook(version string, env map[string]string) {
	base := cmp.Or(env["PYTHONUSERBASE"], env["HOME"]+"/.local")
	if g.writeHook(filepath.Join(base, "lib", version, "site-packages")) {
		return
	}
	if _, err := os.Stat(base); err != nil {
		env["PYTHONUSERBASE"] = g.folder
		g.writeHook(filepath.Join(g.folder, "lib", version, "site-packages"))
	}
}

func (g *Run) writeHook(folder string) bool {
	hook := fsutil.AtomicWrite{Path: filepath.Join(folder, witnessHookName), Mode: 0o644}
	if hook.From(strings.NewReader(fmt.Sprintf(witnessHook, g.folder))) != nil {
		return false
	}
	g.hooks = append(g.hooks, hook.Path)
	return true
}

// RemoveHooks takes the witness out of every Python.
func (g *Run) RemoveHooks() {
	for _, hook := range g.hooks {
		os.Remove(hook)
	}
}
