package main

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
)

const (
	draftPrefix = ".rollcage-"
	accessWrite = 0o2
	accessRead  = 0o4
	// The kernel's limit.
	maxLinkHops = 40
)

// upload writes one file by way of a draft, so that one which is cut leaves the old content.
type upload struct {
	path      string
	mode      uint32
	modeGiven bool
	// Write as a program would. Otherwise whatever is at path is replaced, so a link or FIFO
	// planted there is never followed.
	follow bool
	during *scope
}

func (u upload) write(content io.Reader) (err error) {
	var existing *syscall.Stat_t
	if u.follow {
		if u.path, existing, err = findWritable(u.path); err != nil {
			return err
		}
	}
	if err := refuseDirectory(u.path); err != nil {
		return err
	}
	draft, err := u.newDraft()
	replaceable := err == nil
	if existing != nil && (errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS)) {
		draft, err = newScratchFile()
	}
	if err != nil {
		return err
	}
	defer draft.Close()
	renamed := false
	defer func() {
		if !renamed {
			os.Remove(draft.Name())
		}
	}()
	if _, err := copyPooled(draft, content); err != nil {
		return u.failure(err)
	}
	return u.during.admit(func() error {
		if replaceable {
			err := u.replace(draft, existing)
			refused := errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EBUSY)
			if renamed = err == nil; existing == nil || !refused {
				return u.failure(err)
			}
		}
		return u.failure(u.overwrite(draft.Name()))
	})
}

func (u upload) newDraft() (draft *os.File, err error) {
	folder := parentOf(u.path)
	err = u.during.admit(func() error {
		if err := os.MkdirAll(folder, 0o755); err != nil {
			return err
		}
		draft, err = os.CreateTemp(folder, draftPrefix)
		return u.failure(err)
	})
	return draft, err
}

// parentOf does not clean the path, since ".." may follow a link.
func parentOf(path string) string {
	folder, _ := filepath.Split(path)
	return cmp.Or(strings.TrimRight(folder, "/"), folder, ".")
}

func newScratchFile() (*os.File, error) {
	file, err := os.CreateTemp("", draftPrefix)
	if err != nil {
		return os.CreateTemp("/dev/shm", draftPrefix)
	}
	return file, nil
}

func (u upload) replace(draft *os.File, existing *syscall.Stat_t) error {
	fd, mode := int(draft.Fd()), u.mode
	if existing != nil && !u.modeGiven {
		mode = existing.Mode & 0o7777
		if err := syscall.Fchown(fd, int(existing.Uid), int(existing.Gid)); err != nil {
			return err
		}
	}
	if err := cmp.Or(syscall.Fchmod(fd, mode), draft.Close()); err != nil {
		return err
	}
	return syscall.Rename(draft.Name(), u.path)
}

// overwrite serves a file that may be written but not replaced: one of another owner, in a closed
// folder, or mounted on its own like /etc/hosts.
func (u upload) overwrite(draftPath string) error {
	draft, err := openRegular(draftPath, syscall.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer draft.Close()
	file, err := openRegular(u.path, os.O_WRONLY|syscall.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer file.Close()
	if u.modeGiven {
		if err := syscall.Fchmod(int(file.Fd()), u.mode); err != nil {
			return err
		}
	}
	size, err := copyPooled(file, draft)
	if err != nil {
		return err
	}
	return file.Truncate(size)
}

// failure names the path that was asked for, not the draft.
func (u upload) failure(err error) error {
	if err == nil {
		return nil
	}
	if about, ok := err.(*fs.PathError); ok {
		err = about.Err
	}
	return &fs.PathError{Op: "write", Path: u.path, Err: err}
}

// findWritable follows links, dangling ones too, and describes the file at their end, if any.
func findWritable(path string) (string, *syscall.Stat_t, error) {
	for range maxLinkHops {
		info, err := os.Lstat(path)
		switch {
		case err != nil || info.IsDir(): // the write will say what is wrong, if anything is
			return path, nil, nil
		case info.Mode().IsRegular():
			if err := syscall.Faccessat(atWorkingFolder, path, accessWrite, atEffectiveIDs); err != nil {
				return "", nil, &fs.PathError{Op: "write", Path: path, Err: err}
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
	return "", nil, &fs.PathError{Op: "write", Path: path, Err: syscall.ELOOP}
}

func refuseDirectory(path string) error {
	if path == "" {
		return badRequest("path is required")
	}
	if info, err := os.Lstat(path); strings.HasSuffix(path, "/") || err == nil && info.IsDir() {
		return &fs.PathError{Op: "write", Path: path, Err: syscall.EISDIR}
	}
	return nil
}
