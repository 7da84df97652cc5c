package archive

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/fsutil"
	"rollcage.dev/agent/internal/linux"
)

// openFolder is an open folder, and its path from the resolver's root, with no link on the way.
type openFolder struct {
	fd   int
	real string
}

// resolver opens folders one segment at a time and resolves links itself, so the kernel never
// follows one, even if a process swaps it in meanwhile.
type resolver struct {
	root     openFolder
	confined bool // links cannot lead out of the root

	made, followed map[bounded.Digest]bool // links, by their real paths
	// Most entries are in the same folder as the one before.
	current     openFolder
	currentName string
}

func newResolver(root string, confined bool) (*resolver, error) {
	fd, err := syscall.Open(root, linux.OPath|syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: root, Err: err}
	}
	top := openFolder{fd, "/"}
	return &resolver{root: top, current: top, confined: confined, made: map[bounded.Digest]bool{}, followed: map[bounded.Digest]bool{}}, nil
}

func (r *resolver) close() {
	r.moveTo(r.root)
	syscall.Close(r.root.fd)
}

func (r *resolver) moveTo(next openFolder) {
	if r.current.fd != r.root.fd {
		syscall.Close(r.current.fd)
	}
	r.current, r.currentName = next, ""
}

// enter opens a folder, making what is missing of it. The result is valid until the next call.
func (r *resolver) enter(name string) (openFolder, error) {
	if name == r.currentName {
		return r.current, nil
	}
	r.moveTo(r.root)
	hops := 0
	for pending := strings.Split(name, "/"); len(pending) > 0; {
		detour, err := r.descend(pending[0])
		if err != nil {
			return openFolder{}, err
		}
		if pending = pending[1:]; detour != "" {
			if hops++; hops > fsutil.MaxLinkHops {
				return openFolder{}, syscall.ELOOP
			}
			pending = slices.Concat(strings.Split(detour, "/"), pending)
		}
	}
	r.currentName = name
	return r.current, nil
}

// descend moves by one segment, or returns a path that must be walked in its place.
func (r *resolver) descend(segment string) (detour string, err error) {
	at := r.current
	switch segment {
	case "", ".":
		return "", nil
	case "..": // only in a link's target
		if r.confined && at.real == "/" {
			return "", apierror.BadRequest("a symlink leads out of the folder")
		}
		r.moveTo(r.root)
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
		r.moveTo(openFolder{fd, real})
		return "", nil
	}
	target, notLink := linux.ReadlinkAt(at.fd, segment)
	switch {
	case notLink != nil:
		return "", err
	case r.made[bounded.DigestOf(real)]:
		return "", apierror.BadRequest("%s is a symlink from this archive", segment)
	case path.IsAbs(target) && r.confined:
		return "", apierror.BadRequest("the symlink %s leads out of the folder", segment)
	case path.IsAbs(target):
		r.moveTo(r.root)
	}
	r.followed[bounded.DigestOf(real)] = true
	return target, nil
}

// openFolderAt checks the kind itself, since old gVisor ignores O_NOFOLLOW beside O_DIRECTORY.
func openFolderAt(parent int, name string) (int, error) {
	fd, err := syscall.Openat(parent, name, linux.OPath|syscall.O_NOFOLLOW|syscall.O_CLOEXEC, 0)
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
func (r *resolver) noteNewLink(real string) error {
	if r.followed[bounded.DigestOf(real)] {
		return apierror.BadRequest("earlier entries were written through this symlink")
	}
	r.made[bounded.DigestOf(real)] = true
	return nil
}

func (r *resolver) noteReplaced(real string) {
	if r.followed[bounded.DigestOf(real)] {
		r.currentName = ""
	}
}

func (r *resolver) chmod(at openFolder, mode uint32) error {
	err := syscall.Fchmodat(at.fd, ".", mode, 0)
	if err == syscall.EACCES { // "." cannot be looked up in a folder that cannot be entered
		return syscall.Fchmodat(r.root.fd, "."+at.real, mode, 0)
	}
	return err
}
