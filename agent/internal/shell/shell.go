// Package shell gives commands the environment and the programs that a login shell would find.
package shell

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"rollcage.dev/agent/internal/linux"
	"rollcage.dev/agent/internal/proc"
)

var (
	// /etc/profile puts these in place of the image's PATH.
	systemFolders  = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}
	shellVariables = []string{"_", "SHLVL", "PWD", "OLDPWD", "PS1", "PS2", proc.MarkerVariable}
)

// The trap also runs if a start-up file calls exit.
const dumpEnvironment = `exec 57>&3 3>&-; trap 'exec env -0 >&57' EXIT`

// Env is the environment that all commands start from. The zero value is the image's.
type Env struct {
	exported atomic.Pointer[map[string]string] // by the shell's start-up files
}

// With returns the image's variables, then what its start-up files export, then the caller's.
func (e *Env) With(own map[string]string) map[string]string {
	env := parseEnvironment(os.Environ())
	if exported := e.exported.Load(); exported != nil {
		maps.Copy(env, *exported)
	}
	maps.Copy(env, own)
	return env
}

func parseEnvironment(entries []string) map[string]string {
	env := map[string]string{}
	for _, entry := range entries {
		if name, value, found := strings.Cut(entry, "="); found {
			env[name] = value
		}
	}
	return env
}

// Load reads the shell's start-up files once, for all later commands. Many images activate their
// tools there, and to read them for each command would take up to a second.
func (e *Env) Load(ctx context.Context, own map[string]string) error {
	before := new(Env).With(own)
	shellName, path, err := Find("", before, "")
	isBash := filepath.Base(shellName) == "bash"
	files := startupFiles(before["HOME"], isBash)
	if err != nil || len(files) == 0 {
		e.exported.Store(nil)
		return nil
	}
	lines, argv := []string{dumpEnvironment}, []string{shellName}
	for _, file := range files {
		lines = append(lines, ". '"+strings.ReplaceAll(file, "'", `'\''`)+"'")
	}
	if isBash { // most copies of .bashrc return at once unless the shell is interactive
		argv = append(argv, "--norc", "--noediting", "+m", "-i")
	}
	dump, _, err := Probe(ctx, path, append(argv, "-c", strings.Join(lines, "\n")), before)
	if err != nil {
		return err
	}
	after := parseEnvironment(strings.Split(string(dump), "\x00"))
	if after["PATH"] != "" {
		after["PATH"] = mergePath(after["PATH"], before["PATH"])
	}
	maps.DeleteFunc(after, func(name, value string) bool {
		old, existed := before[name]
		return existed && old == value || slices.Contains(shellVariables, name)
	})
	e.exported.Store(&after)
	return nil
}

// startupFiles are those of a login shell and of an interactive one, each once.
func startupFiles(home string, isBash bool) (files []string) {
	wanted, profiles := []string{"/etc/profile"}, []string{".profile"}
	if isBash {
		profiles = []string{".bash_profile", ".bash_login", ".profile"}
	}
	var profile []byte
	for _, name := range profiles {
		var err error
		if profile, err = os.ReadFile(filepath.Join(home, name)); err == nil {
			wanted = append(wanted, filepath.Join(home, name))
			break
		}
	}
	if isBash && !bytes.Contains(profile, []byte(".bashrc")) {
		wanted = append(wanted, filepath.Join(home, ".bashrc"))
	}
	return slices.DeleteFunc(wanted, func(file string) bool { return syscall.Access(file, linux.AccessRead) != nil })
}

// mergePath keeps what the files put in front, and loses none of the image's own folders.
func mergePath(exported, images string) string {
	folders := filepath.SplitList(exported)
	added := slices.IndexFunc(folders, func(folder string) bool { return slices.Contains(systemFolders, folder) })
	if added < 0 {
		added = len(folders)
	}
	var merged []string
	for _, folder := range slices.Concat(folders[:added], filepath.SplitList(images), folders[added:]) {
		if !slices.Contains(merged, folder) {
			merged = append(merged, folder)
		}
	}
	return strings.Join(merged, ":")
}

// EnvList is the form that exec takes.
func EnvList(env map[string]string) (list []string) {
	for name, value := range env {
		list = append(list, name+"="+value)
	}
	return list
}

// Find takes bash where there is one, since people and models write for it.
func Find(wanted string, env map[string]string, cwd string) (name, path string, err error) {
	choices := []string{wanted}
	if wanted == "" {
		choices = []string{"bash", "/bin/bash", "sh", "/bin/sh"}
	}
	for _, name = range choices {
		if path, err = LookPath(name, env, cwd); err == nil {
			break
		}
	}
	return name, path, err
}

// LookPath resolves a name as a shell in cwd would, on the PATH that the command will have.
func LookPath(name string, env map[string]string, cwd string) (string, error) {
	if strings.Contains(name, "/") {
		return name, checkExecutable(name, cwd)
	}
	for _, dir := range filepath.SplitList(env["PATH"]) {
		if path := filepath.Join(dir, name); checkExecutable(path, cwd) == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("program %q is not on PATH (%s): %w", name, env["PATH"], fs.ErrNotExist)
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

const maxProbeOutputBytes = 8 << 20

// Probe runs a program of the agent's own choosing, and returns what it wrote to descriptor 3.
// That is a file, so a process that stays behind holds nothing up.
func Probe(ctx context.Context, path string, argv []string, env map[string]string) (written []byte, succeeded bool, err error) {
	output, err := linux.MemfdCreate("output")
	if err != nil {
		return nil, false, err
	}
	defer output.Close()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, false, err
	}
	defer null.Close()
	pid, exited, err := proc.Spawn(path, argv, &syscall.ProcAttr{
		Env: EnvList(env), Files: []uintptr{null.Fd(), null.Fd(), null.Fd(), output.Fd()},
		Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return nil, false, err
	}
	select {
	case status := <-exited:
		written, err = io.ReadAll(io.NewSectionReader(output, 0, maxProbeOutputBytes))
		return written, status == 0, err
	case <-ctx.Done():
		syscall.Kill(-pid, syscall.SIGKILL)
		return nil, false, ctx.Err()
	}
}
