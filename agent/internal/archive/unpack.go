package archive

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
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/fsutil"
	"rollcage.dev/agent/internal/glob"
	"rollcage.dev/agent/internal/linux"
	"rollcage.dev/agent/internal/scope"
)

// Unpack puts each entry where its name says.
func Unpack(each Entries, during *scope.Scope) error {
	working, err := syscall.Getwd()
	if err != nil {
		return err
	}
	return extract("/", working, during, each)
}

// UnpackInto writes nothing outside folder. A new one appears whole or not at all.
func UnpackInto(folder string, each Entries, during *scope.Scope) error {
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) {
		return extract(folder, "", during, each)
	}
	folder = strings.TrimRight(strings.TrimSuffix(folder, "/."), "/")
	parent := fsutil.Parent(folder)
	var temp string
	err := during.Admit(func() (err error) {
		if err = os.MkdirAll(parent, 0o755); err == nil {
			temp, err = os.MkdirTemp(parent, fsutil.TempPrefix)
		}
		return fsutil.WriteError(folder, err)
	})
	if err != nil {
		return err
	}
	defer fsutil.RemoveAll(temp)
	if err := os.Chmod(temp, 0o755); err != nil {
		return err
	}
	if err := extract(temp, "", during, each); err != nil {
		return err
	}
	err = during.Admit(func() error { return syscall.Rename(temp, folder) })
	if errors.Is(err, fs.ErrExist) { // an earlier copy of this request may have come first
		return extract(folder, "", during, readFolder(temp))
	}
	return fsutil.WriteError(folder, err)
}

// AddFunc takes one entry of an archive, with the content of a file.
type AddFunc func(*tar.Header, io.Reader) error

// Entries gives each entry to add, and stops at the first error.
type Entries func(add AddFunc) error

// Read reads a tar.
func Read(archive io.Reader) Entries {
	return func(add AddFunc) error {
		reader := tar.NewReader(strictReader{archive})
		for {
			header, err := reader.Next()
			if err == io.EOF {
				return nil
			}
			if err == nil {
				err = add(header, reader)
			} else if !errors.Is(err, apierror.ErrBadRequest) {
				err = apierror.BadRequest("%v", err)
			}
			if err != nil {
				return err
			}
		}
	}
}

// strictReader makes an error of any end that comes before the tar's own. Package tar accepts one
// between two entries.
type strictReader struct{ io.Reader }

func (s strictReader) Read(into []byte) (int, error) {
	n, err := s.Reader.Read(into)
	if err == io.EOF || err == io.ErrUnexpectedEOF {
		if n > 0 {
			return n, nil
		}
		err = apierror.BadRequest("the tar is cut short")
	}
	return n, err
}

func readFolder(folder string) Entries {
	return func(add AddFunc) error {
		folder, err := fsutil.RealPath(folder)
		if err != nil {
			return err
		}
		return filepath.Walk(folder, func(path string, info fs.FileInfo, err error) error {
			if err != nil || path == folder {
				return err
			}
			header, err := headerOf(glob.Entry{Name: strings.TrimPrefix(path, folder+"/"), Path: path}, info, false)
			if err != nil {
				return err
			}
			if header.Typeflag != tar.TypeReg {
				return add(header, nil)
			}
			file, err := fsutil.OpenRegular(path, syscall.O_NOFOLLOW)
			if err != nil {
				return err
			}
			defer file.Close()
			return add(header, file)
		})
	}
}

const (
	// No setuid or setgid.
	keptModeBits = 0o1777
	// Folders and links are remembered until the archive's end.
	maxRememberedBytes = 16 << 20
	rememberedOverhead = 64
)

type extractor struct {
	resolver *resolver
	working  string // where relative names start, if names may lead anywhere
	during   *scope.Scope
	// Their modes and times are set last: a folder may be read-only, and entries change its time.
	folders    []pendingFolder
	remembered int
}

type pendingFolder struct {
	real     string
	mode     uint32
	modified time.Time
}

// extract is confined to root, unless a working folder is given.
func extract(root, working string, during *scope.Scope, each Entries) error {
	r, err := newResolver(root, working == "")
	if err != nil {
		return err
	}
	defer r.close()
	e := &extractor{resolver: r, working: working, during: during}
	err = each(func(header *tar.Header, content io.Reader) error {
		if err := e.add(header, content); err != nil {
			return fmt.Errorf("unpack %s: %w", header.Name, err)
		}
		return nil
	})
	return cmp.Or(err, during.Admit(e.finishFolders))
}

func (e *extractor) add(header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	if err := e.check(header); err != nil {
		return err
	}
	name := path.Clean("/" + header.Name)
	if !path.IsAbs(header.Name) {
		name = path.Join(e.working, name)
	}
	if header.Typeflag != tar.TypeReg {
		if e.remembered += len(name) + rememberedOverhead; e.remembered > maxRememberedBytes {
			return fmt.Errorf("%w: too many folders and links", apierror.ErrTooLarge)
		}
	}
	switch {
	case header.Typeflag == tar.TypeDir:
		return e.during.Admit(func() error { return e.addFolder(name, header) })
	case name == "/":
		return syscall.EISDIR
	case header.Typeflag == tar.TypeSymlink:
		return e.during.Admit(func() error { return e.addLink(name, header) })
	}
	return e.addFile(name, header, content)
}

func (e *extractor) check(header *tar.Header) error {
	for record := range header.PAXRecords {
		if record == errorEntryRecord {
			return apierror.BadRequest("the archive is not whole")
		}
		if strings.HasPrefix(record, "GNU.sparse.") {
			return apierror.BadRequest("sparse files are not accepted")
		}
	}
	switch {
	case header.Typeflag != tar.TypeReg && header.Typeflag != tar.TypeDir && header.Typeflag != tar.TypeSymlink:
		return apierror.BadRequest("only files, folders and symlinks are accepted")
	case header.Name == "" || len(header.Name) >= syscall.PathMax:
		return apierror.BadRequest("a name must have 1 to %d bytes", syscall.PathMax-1)
	case slices.Contains(strings.Split(header.Name, "/"), ".."):
		return apierror.BadRequest("a name cannot contain ..")
	case e.resolver.confined && path.IsAbs(header.Name):
		return apierror.BadRequest("a name must be relative")
	}
	return nil
}

func (e *extractor) addFolder(name string, header *tar.Header) error {
	at, err := e.resolver.enter(name)
	if err != nil {
		return err
	}
	var now syscall.Stat_t
	if syscall.Fstat(at.fd, &now) == nil && now.Mode&0o700 != 0o700 {
		e.resolver.chmod(at, now.Mode&0o7777|0o700) // as left by an earlier copy of this request
	}
	e.folders = append(e.folders, pendingFolder{at.real, uint32(header.Mode & keptModeBits), header.ModTime})
	return nil
}

func (e *extractor) finishFolders() error {
	// Children first, while their parents can still be entered.
	slices.SortStableFunc(e.folders, func(a, b pendingFolder) int { return strings.Compare(b.real, a.real) })
	for _, folder := range e.folders {
		at, err := e.resolver.enter(folder.real)
		if err == nil {
			err = cmp.Or(linux.SetTimeAt(at.fd, ".", folder.modified), e.resolver.chmod(at, folder.mode))
		}
		// A folder that was there already may be open to the user without being theirs.
		if err != nil && !errors.Is(err, fs.ErrPermission) && err != syscall.EROFS {
			return fmt.Errorf("unpack %s: %w", folder.real, err)
		}
	}
	return nil
}

func (e *extractor) addLink(name string, header *tar.Header) error {
	at, err := e.resolver.enter(path.Dir(name))
	if err != nil {
		return err
	}
	if err := e.resolver.noteNewLink(path.Join(at.real, path.Base(name))); err != nil {
		return err
	}
	temp := fsutil.TempPrefix + rand.Text()
	if err := linux.SymlinkAt(header.Linkname, at.fd, temp); err != nil {
		return err
	}
	linux.SetTimeAt(at.fd, temp, header.ModTime) // not every file system can
	if err = syscall.Renameat(at.fd, temp, at.fd, path.Base(name)); err != nil {
		syscall.Unlinkat(at.fd, temp)
	}
	return err
}

func (e *extractor) addFile(name string, header *tar.Header, content io.Reader) error {
	var at openFolder
	var fd int
	temp := fsutil.TempPrefix + rand.Text()
	err := e.during.Admit(func() (err error) {
		if at, err = e.resolver.enter(path.Dir(name)); err == nil {
			fd, err = syscall.Openat(at.fd, temp, syscall.O_WRONLY|syscall.O_CREAT|syscall.O_EXCL|syscall.O_CLOEXEC, 0o600)
		}
		return err
	})
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	_, err = bounded.Copy(file, content)
	if err = cmp.Or(err, syscall.Fchmod(fd, uint32(header.Mode&keptModeBits)), file.Close()); err == nil {
		err = linux.SetTimeAt(at.fd, temp, header.ModTime)
	}
	if err == nil {
		err = e.during.Admit(func() error { return putInPlace(at, temp, path.Base(name), header) })
	}
	if err != nil {
		syscall.Unlinkat(at.fd, temp)
		return err
	}
	e.resolver.noteReplaced(path.Join(at.real, path.Base(name)))
	return nil
}

// putInPlace writes into a file that cannot be replaced: one that is mounted on its own, like
// /etc/hosts, or another user's in /tmp.
func putInPlace(at openFolder, temp, name string, header *tar.Header) error {
	if err := syscall.Renameat(at.fd, temp, at.fd, name); err != syscall.EBUSY && err != syscall.EPERM {
		return err
	}
	defer syscall.Unlinkat(at.fd, temp)
	// The descriptor's path keeps to the folder that was resolved.
	folder := fmt.Sprintf("/proc/self/fd/%d/", at.fd)
	write := fsutil.AtomicWrite{Path: folder + name, Mode: uint32(header.Mode & keptModeBits), ModeGiven: true}
	err := write.Overwrite(folder + temp)
	if err == syscall.EPERM { // only its owner may set its mode
		write.ModeGiven = false
		err = write.Overwrite(folder + temp)
	}
	return cmp.Or(errors.Unwrap(err), err) // that path would mean nothing to the user
}
