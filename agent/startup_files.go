package main

import (
	"bytes"
	"context"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

var (
	// /etc/profile puts these in place of the image's PATH.
	systemFolders = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}
	shellsOwn     = []string{"_", "SHLVL", "PWD", "OLDPWD", "PS1", "PS2", markerVariable}
)

// The trap also runs if a start-up file calls exit.
const dumpEnvironment = `exec 57>&3 3>&-; trap 'exec env -0 >&57' EXIT`

// serveEnvironment reads the shell's start-up files once, for all later commands. Many images
// activate their tools there, and to read them for each command would take up to a second.
func (all *commands) serveEnvironment(w http.ResponseWriter, r *http.Request, _ *scope) error {
	var given struct {
		Env map[string]string `json:"env"`
	}
	if err := decode(r, &given); err != nil {
		return err
	}
	// After that, the files may be the policy's.
	if all.baseline.Load() == nil {
		exported, err := all.readStartupFiles(r.Context(), given.Env)
		if err != nil {
			return err
		}
		all.exported.Store(&exported)
	}
	working, err := syscall.Getwd()
	if err != nil {
		return err
	}
	return answer(w, map[string]string{"workdir": working})
}

// environment is the image's, then what its start-up files export, then the caller's.
func (all *commands) environment(own map[string]string) map[string]string {
	env := parseEnvironment(os.Environ())
	if exported := all.exported.Load(); exported != nil {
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

func (all *commands) readStartupFiles(ctx context.Context, own map[string]string) (map[string]string, error) {
	before := parseEnvironment(os.Environ())
	maps.Copy(before, own)
	shell, path, err := findShell("", before, "")
	isBash := filepath.Base(shell) == "bash"
	files := startupFiles(before["HOME"], isBash)
	if err != nil || len(files) == 0 {
		return nil, nil
	}
	lines, argv := []string{dumpEnvironment}, []string{shell}
	for _, file := range files {
		lines = append(lines, ". '"+strings.ReplaceAll(file, "'", `'\''`)+"'")
	}
	if isBash { // most copies of .bashrc return at once unless the shell is interactive
		argv = append(argv, "--norc", "--noediting", "+m", "-i")
	}
	dump, _, err := all.outputOf(ctx, path, append(argv, "-c", strings.Join(lines, "\n")), before)
	if err != nil {
		return nil, err
	}
	after := parseEnvironment(strings.Split(string(dump), "\x00"))
	if after["PATH"] != "" {
		after["PATH"] = withImagesPath(after["PATH"], before["PATH"])
	}
	maps.DeleteFunc(after, func(name, value string) bool {
		old, existed := before[name]
		return existed && old == value || slices.Contains(shellsOwn, name)
	})
	return after, nil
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
	return slices.DeleteFunc(wanted, func(file string) bool { return syscall.Access(file, accessRead) != nil })
}

// withImagesPath keeps what the files put in front, and loses none of the image's own folders.
func withImagesPath(exported, images string) string {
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
