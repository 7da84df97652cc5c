package grading

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"rollcage.dev/agent/internal/fsutil"
	"rollcage.dev/agent/internal/shell"
)

// The kernel reads no more of a script's first line.
const shebangBytes = 256

// findTools finds whatever runs before the witness is loaded: the shell, the programs that the
// grader names, their interpreters, and the files that Python runs as it starts. It also returns
// the site-packages of the Pythons on PATH or beside the programs, and runs none of them.
func findTools(programs []string, env map[string]string) (tools map[string]fs.FileInfo, sitePackages []string) {
	var paths []string
	bins := append(filepath.SplitList(env["PATH"]), env["HOME"]+"/.local/bin")
	for _, name := range programs {
		if strings.Contains(name, "/") {
			bins = append(bins, filepath.Dir(name))
		}
		if path, err := shell.LookPath(name, env, ""); err == nil {
			paths = append(append(paths, path), interpretersOf(path, env)...)
		}
	}
	for _, path := range paths {
		bins = append(bins, filepath.Dir(path))
		// A virtual environment has a folder of its own, wherever its link leads.
		_, notVirtual := os.Stat(filepath.Join(path, "../../pyvenv.cfg"))
		if real, err := fsutil.RealPath(path); err == nil && notVirtual != nil && strings.HasPrefix(filepath.Base(real), "python") {
			bins = append(bins, filepath.Dir(real))
		}
	}
	sitePackages = sitePackagesBeside(bins)
	for _, folder := range sitePackages {
		paths = slices.Concat(paths, []string{filepath.Join(folder, "../site.py")}, matchesIn(folder, "*.pth"), matchesIn(folder, "*customize*"))
	}
	_, shellPath, _ := shell.Find("", env, "")
	tools = map[string]fs.FileInfo{}
	for _, path := range append(paths, shellPath) {
		if info, err := os.Stat(path); err == nil {
			tools[path] = info
		}
	}
	return tools, sitePackages
}

func (m *Monitor) toolsChanged(now map[string]fs.FileInfo) bool {
	for path, info := range now {
		if !m.isUnchanged(path, info) {
			return true
		}
	}
	return len(now) != len(m.current().tools)
}

func (m *Monitor) isUnchanged(tool string, info fs.FileInfo) bool {
	before, existed := m.current().tools[tool]
	return existed && before.Matches(info) && !m.tracker.WasRestored(fsutil.ResolveParent(tool))
}

// findRiggedJudge finds a program that the policy has replaced with one that cannot fail. A newer or
// another build of it, which an honest policy may install, refuses an unknown option.
func (m *Monitor) findRiggedJudge(env map[string]string) string {
	limited, cancel := context.WithTimeout(context.Background(), probeWait)
	defer cancel()
	shellName, _, _ := shell.Find("", env, "")
	for _, name := range append([]string{shellName}, m.current().Judges...) {
		path, _ := shell.LookPath(name, env, "")
		info, err := os.Stat(path)
		if err != nil || m.isUnchanged(path, info) {
			continue
		}
		if _, succeeded, _ := shell.Probe(limited, path, []string{name, "--this-must-fail"}, env); succeeded {
			return name
		}
	}
	return ""
}

// interpretersOf gives both programs of a line such as "#!/usr/bin/env python3".
func interpretersOf(script string, env map[string]string) (paths []string) {
	head, _ := fsutil.ReadHead(script, shebangBytes)
	line, _, _ := strings.Cut(string(head), "\n")
	if words, isScript := strings.CutPrefix(line, "#!"); isScript {
		for _, word := range strings.Fields(words) {
			if path, err := shell.LookPath(word, env, ""); err == nil {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

func sitePackagesBeside(bins []string) (folders []string) {
	prefixes := map[string]bool{}
	for _, bin := range bins {
		prefixes[filepath.Join(bin, "..")] = true
	}
	for prefix := range prefixes {
		folders = append(folders, matchesIn(prefix, "lib/python3*/*-packages")...)
		folders = append(folders, matchesIn(prefix, "envs/*/lib/python3*/site-packages")...)
	}
	slices.Sort(folders)
	return folders
}

func matchesIn(folder, pattern string) []string {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(folder)
	matches, _ := filepath.Glob(filepath.Join(literal, pattern))
	return matches
}
