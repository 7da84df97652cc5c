package linux

import (
	"os"
	"path"
	"slices"
	"strings"
)

// Mounts says of each mount point whether it is read-only.
type Mounts map[string]bool

func OwnMounts() (Mounts, error) {
	table, err := os.ReadFile("/proc/self/mountinfo")
	mounts := Mounts{}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 5 {
			mounts[unescape.Replace(fields[4])] = slices.Contains(strings.Split(fields[5], ","), "ro")
		}
	}
	return mounts, err
}

func (m Mounts) Has(real string) bool {
	_, isMounted := m[real]
	return isMounted
}

// IsReadOnly goes by the nearest mount at or above an absolute path.
func (m Mounts) IsReadOnly(real string) bool {
	for !m.Has(real) && real != "/" {
		real = path.Dir(real)
	}
	return m[real]
}
