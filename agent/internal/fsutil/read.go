// Package fsutil reads, writes and fingerprints files in a file system that the policy controls,
// where any path may be a link, a FIFO or a device.
package fsutil

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// For "regular" files under /proc that wait for data. Files on a disk ignore deadlines.
const blockedReadWait = 5 * time.Second

// OpenRegular refuses FIFOs and devices, which could block a reader or never end.
func OpenRegular(path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, flags|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = &fs.PathError{Op: "read", Path: path, Err: syscall.EISDIR}
	case !info.Mode().IsRegular():
		err = fmt.Errorf("read %s: not a regular file", path)
	default:
		file.SetReadDeadline(time.Now().Add(blockedReadWait))
		return file, nil
	}
	file.Close()
	return nil, err
}

// ReadHead reads up to limit bytes of a regular file.
func ReadHead(path string, limit int64) ([]byte, error) {
	file, err := OpenRegular(path, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}

// RealPath makes a path absolute and resolves every link in it.
func RealPath(name string) (string, error) {
	if !filepath.IsAbs(name) {
		working, err := syscall.Getwd()
		if err != nil {
			return "", err
		}
		name = working + "/" + name
	}
	return filepath.EvalSymlinks(name)
}

// ResolveParent resolves the links in a path's folders, as far as those exist.
func ResolveParent(name string) string {
	if folder, err := RealPath(filepath.Dir(name)); err == nil {
		return filepath.Join(folder, filepath.Base(name))
	}
	whole, _ := filepath.Abs(name)
	return whole
}

var kernelFolders = []string{"/proc", "/sys", "/dev"}

func InKernelFolder(real string) bool {
	return slices.ContainsFunc(kernelFolders, func(folder string) bool { return strings.HasPrefix(real+"/", folder+"/") })
}

// CheckSearchable fails unless folder is one, and can be entered.
func CheckSearchable(folder string) error {
	return syscall.Stat(folder+"/.", new(syscall.Stat_t))
}

// IsSpecial says whether a file is a socket, a FIFO or a device.
func IsSpecial(info fs.FileInfo) bool {
	return info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0
}
