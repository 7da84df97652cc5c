package fsutil

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/linux"
	"rollcage.dev/agent/internal/scope"
)

const (
	TempPrefix = ".rollcage-"
	// The kernel's limit.
	MaxLinkHops = 40
)

// AtomicWrite goes through a temporary file, so that a write which is cut leaves the old content.
type AtomicWrite struct {
	Path      string
	Mode      uint32
	ModeGiven bool
	// Write as a program would. Otherwise whatever is at Path is replaced, so a link or FIFO
	// planted there is never followed.
	Follow bool
	Scope  *scope.Scope
}

func (w AtomicWrite) From(content io.Reader) (err error) {
	var existing *syscall.Stat_t
	if w.Follow {
		if w.Path, existing, err = findWritable(w.Path); err != nil {
			return err
		}
	}
	if err := refuseDirectory(w.Path); err != nil {
		return err
	}
	temp, err := w.createTemp()
	replaceable := err == nil
	if existing != nil && (errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS)) {
		temp, err = newScratchFile()
	}
	if err != nil {
		return err
	}
	defer temp.Close()
	renamed := false
	defer func() {
		if !renamed {
			os.Remove(temp.Name())
		}
	}()
	if _, err := bounded.Copy(temp, content); err != nil {
		return WriteError(w.Path, err)
	}
	return w.Scope.Admit(func() error {
		if replaceable {
			err := w.replace(temp, existing)
			refused := errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EBUSY)
			if renamed = err == nil; existing == nil || !refused {
				return WriteError(w.Path, err)
			}
		}
		return WriteError(w.Path, w.Overwrite(temp.Name()))
	})
}

func (w AtomicWrite) createTemp() (temp *os.File, err error) {
	folder := Parent(w.Path)
	err = w.Scope.Admit(func() error {
		if err := os.MkdirAll(folder, 0o755); err != nil {
			return err
		}
		temp, err = os.CreateTemp(folder, TempPrefix)
		return WriteError(w.Path, err)
	})
	return temp, err
}

// Parent does not clean the path, since ".." may follow a link.
func Parent(path string) string {
	folder, _ := filepath.Split(path)
	return cmp.Or(strings.TrimRight(folder, "/"), folder, ".")
}

func newScratchFile() (*os.File, error) {
	file, err := os.CreateTemp("", TempPrefix)
	if err != nil {
		return os.CreateTemp("/dev/shm", TempPrefix)
	}
	return file, nil
}

func (w AtomicWrite) replace(temp *os.File, existing *syscall.Stat_t) error {
	fd, mode := int(temp.Fd()), w.Mode
	if existing != nil && !w.ModeGiven {
		mode = existing.Mode & 0o7777
		if err := syscall.Fchown(fd, int(existing.Uid), int(existing.Gid)); err != nil {
			return err
		}
	}
	if err := cmp.Or(syscall.Fchmod(fd, mode), temp.Close()); err != nil {
		return err
	}
	return syscall.Rename(temp.Name(), w.Path)
}

// Overwrite serves a file that may be written but not replaced: one of another owner, in a closed
// folder, or mounted on its own like /etc/hosts.
func (w AtomicWrite) Overwrite(tempPath string) error {
	temp, err := OpenRegular(tempPath, syscall.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer temp.Close()
	file, err := OpenRegular(w.Path, os.O_WRONLY|syscall.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer file.Close()
	if w.ModeGiven {
		if err := syscall.Fchmod(int(file.Fd()), w.Mode); err != nil {
			return err
		}
	}
	size, err := bounded.Copy(file, temp)
	if err != nil {
		return err
	}
	return file.Truncate(size)
}

// WriteError names the path that was asked for, not the temporary file.
func WriteError(path string, err error) error {
	if err == nil {
		return nil
	}
	if about, ok := err.(*fs.PathError); ok {
		err = about.Err
	}
	return &fs.PathError{Op: "write", Path: path, Err: err}
}

// findWritable follows links, dangling ones too, and describes the file at their end, if any.
func findWritable(path string) (string, *syscall.Stat_t, error) {
	for range MaxLinkHops {
		info, err := os.Lstat(path)
		switch {
		case err != nil || info.IsDir(): // the write will say what is wrong, if anything is
			return path, nil, nil
		case info.Mode().IsRegular():
			if err := syscall.Faccessat(linux.AtFDCWD, path, linux.AccessWrite, linux.AtEAccess); err != nil {
				return "", nil, WriteError(path, err)
			}
			return path, info.Sys().(*syscall.Stat_t), nil
		case info.Mode().Type() != fs.ModeSymlink:
			return "", nil, fmt.Errorf("write %s: not a regular file", path)
		}
		target, err := os.Readlink(path)
		if err != nil {
			return "", nil, err
		}
		if folder, _ := filepath.Split(path); !filepath.IsAbs(target) {
			target = folder + target
		}
		path = target
	}
	return "", nil, WriteError(path, syscall.ELOOP)
}

func refuseDirectory(path string) error {
	if path == "" {
		return apierror.BadRequest("path is required")
	}
	if info, err := os.Lstat(path); strings.HasSuffix(path, "/") || err == nil && info.IsDir() {
		return WriteError(path, syscall.EISDIR)
	}
	return nil
}

// RemoveAll opens up read-only folders first. They could not be emptied, and under old
// gVisor os.RemoveAll would enter a link that it failed to remove.
func RemoveAll(root string) {
	filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			os.Chmod(path, 0o700)
		}
		return nil
	})
	os.RemoveAll(root)
}

// CheckWritable says whether an upload could succeed, and leaves no trace of the path.
func CheckWritable(path string) error {
	if err := refuseDirectory(path); err != nil {
		return err
	}
	for dir := filepath.Dir(path); ; dir = filepath.Dir(dir) {
		err := syscall.Access(dir+"/.", linux.AccessWrite|linux.AccessExecute)
		if err == nil {
			return nil
		}
		if err != syscall.ENOENT || dir == filepath.Dir(dir) {
			return WriteError(path, err)
		}
	}
}
