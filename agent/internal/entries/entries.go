// Package entries describes files and lists folders.
package entries

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"rollcage.dev/agent/internal/apierror"
)

const maxEntries = 100_000

// Entry is a path. That of a symlink has its target's kind, unless the link is broken.
type Entry struct {
	Path        string    `json:"path"`
	Kind        string    `json:"kind"`
	Size        int64     `json:"size"`
	Mode        uint32    `json:"mode"`
	Permissions string    `json:"permissions"`
	Owner       string    `json:"owner"`
	Group       string    `json:"group"`
	ModifiedAt  time.Time `json:"modifiedAt"`
	Target      string    `json:"target,omitempty"`
}

// Lister names owners by these, each of which is asked about an id only once.
type Lister struct {
	UserName, GroupName func(uint32) string
	found               []Entry
}

// List gives the path itself for a depth of 0, and otherwise what is that far below it.
func (l *Lister) List(path string, depth int) (found []Entry, err error) {
	l.found = []Entry{}
	l.UserName, l.GroupName = remembered(l.UserName), remembered(l.GroupName)
	if depth == 0 {
		err = l.add(path)
	} else {
		err = l.addBelow(path, depth)
	}
	return l.found, err
}

func (l *Lister) addBelow(folder string, depth int) error {
	children, err := l.read(folder)
	if err != nil {
		return err
	}
	for _, name := range children {
		path := filepath.Join(folder, name)
		if l.add(path) != nil { // it was removed meanwhile
			continue
		}
		if last := l.found[len(l.found)-1]; depth > 1 && last.Kind == "folder" && last.Target == "" {
			if err := l.addBelow(path, depth-1); err != nil && !os.IsNotExist(err) {
				return err
			}
		}
	}
	return nil
}

func (l *Lister) read(folder string) (names []string, err error) {
	file, err := os.OpenFile(folder, syscall.O_DIRECTORY, 0) // a FIFO would never open
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if names, _ = file.Readdirnames(maxEntries + 1); len(l.found)+len(names) > maxEntries {
		return nil, fmt.Errorf("%w: a listing has at most %d entries", apierror.ErrTooLarge, maxEntries)
	}
	slices.Sort(names)
	return names, nil
}

func (l *Lister) add(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	ids := info.Sys().(*syscall.Stat_t)
	entry := Entry{
		Path: path, Kind: "file", Size: info.Size(), Permissions: info.Mode().String(),
		Owner: l.UserName(ids.Uid), Group: l.GroupName(ids.Gid), ModifiedAt: info.ModTime().UTC(),
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		if entry.Target, err = filepath.EvalSymlinks(path); err != nil {
			entry.Kind = "link"
			entry.Target, _ = os.Readlink(path)
		} else if info, err = os.Stat(entry.Target); err != nil {
			return err
		}
	}
	if entry.Mode = uint32(info.Mode().Perm()); info.IsDir() {
		entry.Kind = "folder"
	}
	l.found = append(l.found, entry)
	return nil
}

func remembered(name func(uint32) string) func(uint32) string {
	known := map[uint32]string{}
	return func(id uint32) string {
		if _, found := known[id]; !found {
			known[id] = name(id)
		}
		return known[id]
	}
}
