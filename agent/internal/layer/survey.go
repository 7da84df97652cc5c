// Package layer copies all that setup did to one sandbox's files into another sandbox of the same
// image. Unlike a policy's changes, a layer is trusted, and is copied exactly or not at all.
package layer

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
	"time"

	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/fsutil"
)

const (
	maxEntries      = 100_000
	maxNamedFiles   = 1000
	maxNameBytes    = 200
	searchOverlap   = 64
	searchBytes     = 256 << 10
	xattrNamesBytes = 4096
)

// Setup cannot change these, and the agent's own binary may have the word that is searched for.
var skipped = []string{"/proc", "/sys", "/.rollcage"}

// Question says what to look for.
type Question struct {
	Tree
	Since time.Time
	// No file may contain this, changed or not, unless one of the endings follows it.
	Word     string
	Endings  []string
	MaxBytes int64
}

// Layer lists what has changed.
type Layer struct {
	// Of names, kinds, modes, owners and contents. Times are left out.
	Digest string `json:"digest"`
	Bytes  int64  `json:"bytes"`
	// A digest of each of the first files, so that one can be named when two layers differ.
	Files map[string]string `json:"files"`

	root    string
	changed []entry // each folder before its contents
	// The rest of each changed folder. What is in neither list has been deleted.
	kept []entry
}

type entry struct {
	name     string
	mode     uint32
	uid, gid int
	size     int64
	modified time.Time
	target   string
}

func entryOf(name string, info fs.FileInfo) entry {
	system := info.Sys().(*syscall.Stat_t)
	e := entry{name: name, mode: system.Mode, uid: int(system.Uid), gid: int(system.Gid), modified: info.ModTime()}
	if info.Mode().IsRegular() {
		e.size = info.Size()
	}
	return e
}

func (e entry) is(kind uint32) bool {
	return e.mode&syscall.S_IFMT == kind
}

type surveyor struct {
	Question
	ctx    context.Context
	layer  *Layer
	buffer []byte
}

// Survey fails, and says why, unless it can tell what has changed and all of that can be copied.
func Survey(ctx context.Context, asked Question) (*Layer, error) {
	s := surveyor{asked, ctx, &Layer{Files: map[string]string{}, root: asked.Root}, make([]byte, searchBytes)}
	if err := s.visit("/", false); err != nil {
		return nil, err
	}
	digest := sha256.New()
	io.WriteString(digest, machine())
	for _, e := range s.layer.kept {
		fmt.Fprintf(digest, "%q\n", e.name)
	}
	for _, e := range s.layer.changed {
		own := sha256.New()
		fmt.Fprintf(own, "%q %o %d %d %d %q\n", e.name, e.mode, e.uid, e.gid, e.size, e.target)
		if err := s.layer.copyContent(own, e); err != nil {
			return nil, err
		}
		digest.Write(own.Sum(nil))
		if len(s.layer.Files) < maxNamedFiles {
			s.layer.Files[bounded.Truncate(e.name, maxNameBytes)] = hex.EncodeToString(own.Sum(nil)[:4])
		}
	}
	s.layer.Digest = hex.EncodeToString(digest.Sum(nil))
	return s.layer, nil
}

func (s *surveyor) visit(name string, inChangedFolder bool) error {
	if slices.Contains(skipped, name) {
		return nil
	}
	if len(s.layer.changed)+len(s.layer.kept) > maxEntries {
		return fmt.Errorf("the folders that it changed have more than %d entries", maxEntries)
	}
	info, err := os.Lstat(s.Root + name)
	if err != nil {
		return err
	}
	e := entryOf(name, info)
	isChanged := fsutil.ChangedAfter(info, s.Since)
	switch {
	case isChanged:
		err = s.addChanged(e, info)
	case inChangedFolder && !slices.Contains(s.Mounts, name):
		s.layer.kept = append(s.layer.kept, e)
	}
	if err = cmp.Or(err, context.Cause(s.ctx)); err != nil {
		return err
	}
	if !info.IsDir() {
		return s.search(e)
	}
	children, err := os.ReadDir(s.Root + name)
	for _, child := range children {
		if err := s.visit(path.Join(name, child.Name()), isChanged); err != nil {
			return err
		}
	}
	return err
}

func (s *surveyor) addChanged(e entry, info fs.FileInfo) (err error) {
	switch {
	case s.belongsToPod(e.name):
		return fmt.Errorf("it changed %s, which belongs to the pod", e.name)
	case e.is(syscall.S_IFLNK):
		e.target, err = os.Readlink(s.Root + e.name)
	case fsutil.IsSpecial(info):
		return fmt.Errorf("%s is a socket, a pipe or a device", e.name)
	case isHardLink(info):
		return fmt.Errorf("%s is a hard link", e.name)
	case hasAttributes(s.Root + e.name):
		return fmt.Errorf("%s has extended attributes", e.name)
	}
	if s.layer.Bytes += e.size; s.layer.Bytes > s.MaxBytes {
		return fmt.Errorf("it wrote more than %d MiB", s.MaxBytes>>20)
	}
	s.layer.changed = append(s.layer.changed, e)
	return err
}

func isHardLink(info fs.FileInfo) bool {
	return !info.IsDir() && info.Sys().(*syscall.Stat_t).Nlink > 1
}

// hasAttributes passes over SELinux's label, which every file has and no sandbox sets.
func hasAttributes(file string) bool {
	names := make([]byte, xattrNamesBytes)
	n, err := syscall.Listxattr(file, names)
	return err == syscall.ERANGE || n > 0 && string(names[:n]) != "security.selinux\x00"
}

func (s *surveyor) search(e entry) error {
	if s.Word == "" || e.size == 0 {
		return nil
	}
	// Package os would add system calls to each file, and those are dear under gVisor.
	fd, err := syscall.Open(s.Root+e.name, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: e.name, Err: err}
	}
	defer syscall.Close(fd)
	// The pieces overlap, or a word could hide between two.
	for offset := int64(0); offset < e.size; offset += searchBytes - searchOverlap {
		n, err := syscall.Pread(fd, s.buffer, offset)
		if err = cmp.Or(err, context.Cause(s.ctx)); err != nil {
			return err
		}
		for _, rest := range bytes.Split(s.buffer[:n], []byte(s.Word))[1:] {
			if !slices.ContainsFunc(s.Endings, func(ending string) bool { return bytes.HasPrefix(rest, []byte(ending)) }) {
				return fmt.Errorf("%s has the word %s, and so may read the seed", e.name, s.Word)
			}
		}
	}
	return nil
}

func (l *Layer) copyContent(to io.Writer, e entry) error {
	if e.size == 0 {
		return nil
	}
	file, err := os.Open(l.root + e.name)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.CopyN(to, file, e.size)
	return err
}
