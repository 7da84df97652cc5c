package layer

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"
)

// Tree is a sandbox's files.
type Tree struct {
	Root string // empty for /
	// What is mounted in it, such as /etc/hosts, differs from pod to pod.
	Mounts []string
}

func OwnTree() (Tree, error) {
	table, err := os.ReadFile("/proc/self/mountinfo")
	var own Tree
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 4 && fields[4] != "/" {
			own.Mounts = append(own.Mounts, unescape.Replace(fields[4]))
		}
	}
	return own, err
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
