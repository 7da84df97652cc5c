package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const (
	// The kernel's MAX_ARG_STRLEN, less the NUL.
	maxArgumentBytes = 128<<10 - 1
	// The first descriptor after stdio.
	longScriptPath = "/proc/self/fd/3"
)

type program struct {
	path   string
	argv   []string
	script *os.File // if it is too long for an argument
}

func programOf(spec *commandSpec, env map[string]string) (p program, err error) {
	if spec.Script == nil {
		p.argv = spec.Argv
		p.path, err = findProgram(spec.Argv[0], env, spec.Cwd)
		return p, err
	}
	shell, path, err := findShell(spec.Shell, env, spec.Cwd)
	if p.path = path; err != nil {
		return p, err
	}
	if len(*spec.Script) <= maxArgumentBytes {
		p.argv = []string{shell, "-c", *spec.Script}
		return p, nil
	}
	// A file in memory needs no writable path, and leaves stdin to the command.
	p.argv = []string{shell, longScriptPath}
	if p.script, err = newMemoryFile("script"); err != nil {
		return p, err
	}
	if _, err = p.script.WriteString(*spec.Script); err != nil {
		p.close()
	}
	return p, err
}

// findShell takes bash where there is one, since people and models write for it.
func findShell(wanted string, env map[string]string, cwd string) (name, path string, err error) {
	choices := []string{wanted}
	if wanted == "" {
		choices = []string{"bash", "/bin/bash", "sh", "/bin/sh"}
	}
	for _, name = range choices {
		if path, err = findProgram(name, env, cwd); err == nil {
			break
		}
	}
	return name, path, err
}

func (p program) close() {
	if p.script != nil {
		p.script.Close()
	}
}

// findProgram resolves a name as a shell in cwd would, on the PATH that the command will have.
func findProgram(name string, env map[string]string, cwd string) (string, error) {
	if strings.Contains(name, "/") {
		return name, checkExecutable(name, cwd)
	}
	search, overridden := env["PATH"]
	if !overridden {
		search = os.Getenv("PATH")
	}
	for _, dir := range filepath.SplitList(search) {
		if path := filepath.Join(dir, name); checkExecutable(path, cwd) == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("program %q is not on PATH (%s): %w", name, search, fs.ErrNotExist)
}

func checkExecutable(path, cwd string) error {
	if cwd != "" && !filepath.IsAbs(path) {
		path = cwd + "/" + path
	}
	info, err := os.Stat(path)
	if err == nil && (info.IsDir() || info.Mode()&0o111 == 0) {
		return fmt.Errorf("%s is not executable: %w", path, fs.ErrPermission)
	}
	return err
}
