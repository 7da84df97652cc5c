package main

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"
)

// location is an open folder, and its path from the tree's root, with no link on the way.
type location struct {
	fd   int
	real string
}

// tree opens folders one segment at a time and resolves links itself, so the kernel never follows
// one, even if a process swaps it in meanwhile.
type tree struct {
	root     location
	confined bool // links cannot lead out of the root

	made, followed map[digest]bool // links, by their real paths
	// Most entries are in the same folder as the one before.
	current     location
	currentName string
}

func openTree(root string, confined bool) (*tree, error) {
	fd, err := syscall.Open(root, openPathOnly|syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: root, Err: err}
	}
	top := location{fd, "/"}
	return &tree{root: top, current: top, confined: confined, made: map[digest]bool{}, followed: map[digest]bool{}}, nil
}

func (t *tree) close() {
	t.moveTo(t.root)
	syscall.Close(t.root.fd)
}

func (t *tree) moveTo(next location) {
	if t.current.fd != t.root.fd {
		syscall.Close(t.current.fd)
	}
	t.current, t.currentName = next, ""
}

// enter opens a folder, making what is missing of it. The result is valid until the next call.
func (t *tree) enter(name string) (location, error) {
	if name == t.currentName {
		return t.current, nil
	}
	t.moveTo(t.root)
	hops := 0
	for pending := strings.Split(name, "/"); len(pending) > 0; {
		detour, err := t.descend(pending[0])
		if err != nil {
			return location{}, err
		}
		if pending = pending[1:]; detour != "" {
			if hops++; hops > maxLinkHops {
				return location{}, syscall.ELOOP
			}
			pending = slices.Concat(strings.Split(detour, "/"), pending)
		}
	}
	t.currentName = name
	return t.current, nil
}

// descend moves by one segment, or returns a path that must be walked in its place.
func (t *tree) descend(segment string) (detour string, err error) {
	at := t.current
	switch segment {
	case "", ".":
		return "", nil
	case "..": // only in a link's target
		if t.confined && at.real == "/" {
			return "", badRequest("a symlink leads out of the folder")
		}
		t.moveTo(t.root)
		return path.Dir(at.real), nil
	}
	real := path.Join(at.real, segment)
	fd, err := openFolderAt(at.fd, segment)
	if err == syscall.ENOENT {
		if err := syscall.Mkdirat(at.fd, segment, 0o755); err != nil && err != syscall.EEXIST {
			return "", err
		}
		fd, err = openFolderAt(at.fd, segment)
	}
	if err == nil {
		t.moveTo(location{fd, real})
		return "", nil
	}
	target, notLink := readlinkAt(at.fd, segment)
	switch {
	case notLink != nil:
		return "", err
	case t.made[digestOf(real)]:
		return "", badRequest("%s is a symlink from this archive", segment)
	case path.IsAbs(target) && t.confined:
		return "", badRequest("the symlink %s leads out of the folder", segment)
	case path.IsAbs(target):
		t.moveTo(t.root)
	}
	t.followed[digestOf(real)] = true
	return target, nil
}

// openFolderAt checks the kind itself, since old gVisor ignores O_NOFOLLOW beside O_DIRECTORY.
func openFolderAt(parent int, name string) (int, error) {
	fd, err := syscall.Openat(parent, name, openPathOnly|syscall.O_NOFOLLOW|syscall.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	var info syscall.Stat_t
	if err := syscall.Fstat(fd, &info); err != nil || info.Mode&syscall.S_IFMT != syscall.S_IFDIR {
		syscall.Close(fd)
		return 0, cmp.Or(err, error(syscall.ENOTDIR))
	}
	return fd, nil
}

// noteNewLink refuses to replace a link that earlier entries went through: if the request were
// repeated, they would go through the new one.
func (t *tree) noteNewLink(real string) error {
	if t.followed[digestOf(real)] {
		return badRequest("earlier entries were written through this symlink")
	}
	t.made[digestOf(real)] = true
	return nil
}

func (t *tree) noteReplaced(real string) {
	if t.followed[digestOf(real)] {
		t.currentName = ""
	}
}

func (t *tree) chmod(at location, mode uint32) error {
	err := syscall.Fchmodat(at.fd, ".", mode, 0)
	if err == syscall.EACCES { // "." cannot be looked up in a folder that cannot be entered
		return syscall.Fchmodat(t.root.fd, "."+at.real, mode, 0)
	}
	return err
}
