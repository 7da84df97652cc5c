package layer

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"rollcage.dev/agent/internal/linux"
)

// Tree is a sandbox's files.
type Tree struct {
	Root string // empty for /
	// What is mounted in it, such as /etc/hosts, differs from pod to pod.
	Mounts []string
}

func OwnTree() (Tree, error) {
	mounts, err := linux.OwnMounts()
	delete(mounts, "/")
	return Tree{Mounts: slices.Collect(maps.Keys(mounts))}, err
}

// belongsToPod is false for shared memory, which starts empty and is the sandbox's alone.
func (t Tree) belongsToPod(name string) bool {
	isIn := func(folder string) bool { return strings.HasPrefix(name+"/", folder+"/") }
	return !isIn("/dev/shm") && slices.ContainsFunc(t.Mounts, isIn)
}

// machine stands for the processor's features, which a compiler may have built for.
func machine() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		if strings.HasPrefix(line, "flags") || strings.HasPrefix(line, "Features") {
			return fmt.Sprintf("%x", sha256.Sum256([]byte(line)))
		}
	}
	return "unknown"
}
