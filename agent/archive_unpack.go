package main

import (
	"archive/tar"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// No setuid or setgid.
	keptModeBits = 0o1777
	// Folders and links are remembered until the archive's end.
	maxRememberedBytes = 16 << 20
	rememberedOverhead = 64
)

type unpacker struct {
	tree    *tree
	working string // where relative names start, if names may lead anywhere
	during  *scope
	// Their modes and times are set last: a folder may be read-only, and entries change its time.
	folders    []pendingFolder
	remembered int
}

type pendingFolder struct {
	real     string
	mode     uint32
	modified time.Time
}

// unpack is confined to root, unless a working folder is given.
func unpack(root, working string, during *scope, each entries) error {
	t, err := openTree(root, working == "")
	if err != nil {
		return err
	}
	defer t.close()
	u := &unpacker{tree: t, working: working, during: during}
	err = each(func(header *tar.Header, content io.Reader) error {
		if err := u.add(header, content); err != nil {
			return fmt.Errorf("unpack %s: %w", header.Name, err)
		}
		return nil
	})
	return cmp.Or(err, during.admit(u.finishFolders))
}

func (u *unpacker) add(header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	if err := u.check(header); err != nil {
		return err
	}
	name := path.Clean("/" + header.Name)
	if !path.IsAbs(header.Name) {
		name = path.Join(u.working, name)
	}
	if header.Typeflag != tar.TypeReg {
		if u.remembered += len(name) + rememberedOverhead; u.remembered > maxRememberedBytes {
			return fmt.Errorf("%w: too many folders and links", errTooLarge)
		}
	}
	switch {
	case header.Typeflag == tar.TypeDir:
		return u.during.admit(func() error { return u.addFolder(name, header) })
	case name == "/":
		return syscall.EISDIR
	case header.Typeflag == tar.TypeSymlink:
		return u.during.admit(func() error { return u.addLink(name, header) })
	}
	return u.addFile(name, header, content)
}

func (u *unpacker) check(header *tar.Header) error {
	for record := range header.PAXRecords {
		if record == errorEntryRecord {
			return badRequest("the archive is not whole")
		}
		if strings.HasPrefix(record, "GNU.sparse.") {
			return badRequest("sparse files are not accepted")
		}
	}
	switch {
	case header.Typeflag != tar.TypeReg && header.Typeflag != tar.TypeDir && header.Typeflag != tar.TypeSymlink:
		return badRequest("only files, folders and symlinks are accepted")
	case header.Name == "" || len(header.Name) >= syscall.PathMax:
		return badRequest("a name must have 1 to %d bytes", syscall.PathMax-1)
	case slices.Contains(strings.Split(header.Name, "/"), ".."):
		return badRequest("a name cannot contain ..")
	case u.tree.confined && path.IsAbs(header.Name):
		return badRequest("a name must be relative")
	}
	return nil
}

func (u *unpacker) addFolder(name string, header *tar.Header) error {
	at, err := u.tree.enter(name)
	if err != nil {
		return err
	}
	var now syscall.Stat_t
	if syscall.Fstat(at.fd, &now) == nil && now.Mode&0o700 != 0o700 {
		u.tree.chmod(at, now.Mode&0o7777|0o700) // as left by an earlier copy of this request
	}
	u.folders = append(u.folders, pendingFolder{at.real, uint32(header.Mode & keptModeBits), header.ModTime})
	return nil
}

func (u *unpacker) finishFolders() error {
	// Children first, while their parents can still be entered.
	slices.SortStableFunc(u.folders, func(a, b pendingFolder) int { return strings.Compare(b.real, a.real) })
	for _, folder := range u.folders {
		at, err := u.tree.enter(folder.real)
		if err == nil {
			err = cmp.Or(setTimeAt(at.fd, ".", folder.modified), u.tree.chmod(at, folder.mode))
		}
		// A folder that was there already may be open to the user without being theirs.
		if err != nil && !errors.Is(err, fs.ErrPermission) && err != syscall.EROFS {
			return fmt.Errorf("unpack %s: %w", folder.real, err)
		}
	}
	return nil
}

func (u *unpacker) addLink(name string, header *tar.Header) error {
	at, err := u.tree.enter(path.Dir(name))
	if err != nil {
		return err
	}
	if err := u.tree.noteNewLink(path.Join(at.real, path.Base(name))); err != nil {
		return err
	}
	draft := draftPrefix + rand.Text()
	if err := symlinkAt(header.Linkname, at.fd, draft); err != nil {
		return err
	}
	setTimeAt(at.fd, draft, header.ModTime) // not every file system can
	if err = syscall.Renameat(at.fd, draft, at.fd, path.Base(name)); err != nil {
		syscall.Unlinkat(at.fd, draft)
	}
	return err
}

func (u *unpacker) addFile(name string, header *tar.Header, content io.Reader) error {
	var at location
	var fd int
	draft := draftPrefix + rand.Text()
	err := u.during.admit(func() (err error) {
		if at, err = u.tree.enter(path.Dir(name)); err == nil {
			fd, err = syscall.Openat(at.fd, draft, syscall.O_WRONLY|syscall.O_CREAT|syscall.O_EXCL|syscall.O_CLOEXEC, 0o600)
		}
		return err
	})
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	_, err = copyPooled(file, content)
	if err = cmp.Or(err, syscall.Fchmod(fd, uint32(header.Mode&keptModeBits)), file.Close()); err == nil {
		err = setTimeAt(at.fd, draft, header.ModTime)
	}
	if err == nil {
		err = u.during.admit(func() error { return syscall.Renameat(at.fd, draft, at.fd, path.Base(name)) })
	}
	if err != nil {
		syscall.Unlinkat(at.fd, draft)
		return err
	}
	u.tree.noteReplaced(path.Join(at.real, path.Base(name)))
	return nil
}
