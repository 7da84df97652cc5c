package main

import (
	"bytes"
	"context"
	"io"
	"os"
)

const (
	maxScriptBytes = 1 << 20
	findModule     = "import importlib.util as u, os, sys; u.find_spec(sys.argv[1]) and os.write(3, b'1')"
)

// need is something without which the grader cannot run. One of the fields up to Syntax is set.
type need struct {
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

func (all *commands) isMet(ctx context.Context, needed need, env map[string]string) bool {
	switch {
	case needed.Shell:
		_, _, err := findShell("", env, "")
		return err == nil
	case needed.Syntax != "":
		shell, path, _ := findShell("", env, "")
		_, parses, _ := all.outputOf(ctx, path, []string{shell, "-n", "-c", needed.Syntax}, env)
		return parses
	case needed.Program != "":
		_, err := findProgram(needed.Program, env, "")
		return err == nil
	case needed.Path != "":
		_, err := os.Stat(needed.Path)
		return err == nil
	}
	python, err := findProgram(needed.Python, env, "")
	if err != nil {
		return false
	}
	found, _, _ := all.outputOf(ctx, python, []string{python, "-c", findModule, needed.Module}, env)
	return len(found) > 0
}

// stillMissing gives the problem with the first need that was not met before the policy, or since.
func (all *commands) stillMissing() string {
	b := all.baseline.Load()
	if b == nil {
		return ""
	}
	// If it takes this long, the policy has put something there.
	patience, cancel := context.WithTimeout(context.Background(), probeWait)
	defer cancel()
	for _, needed := range b.missing {
		if !all.isMet(patience, needed, all.environment(b.Env)) && patience.Err() == nil {
			return needed.Problem
		}
	}
	return ""
}

// anyMentions looks into scripts, which are named by their paths or are on PATH.
func anyMentions(scripts []string, word string, env map[string]string) bool {
	for _, script := range scripts {
		if onPath, err := findProgram(script, env, ""); err == nil {
			script = onPath
		}
		if head := headOf(script, 4); len(head) > 0 && string(head) != "\x7fELF" && bytes.Contains(headOf(script, maxScriptBytes), []byte(word)) {
			return true
		}
	}
	return false
}

func headOf(path string, limit int64) []byte {
	file, err := openRegular(path, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, limit))
	return head
}
