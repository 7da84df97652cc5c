package main

import (
	"archive/tar"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// carried puts a policy's changes in place, in the sandbox of its grader.
type carried struct {
	mu    sync.Mutex
	links []string
}

func (all *commands) applyChanges(archive io.Reader, during *scope) error {
	working, err := syscall.Getwd()
	if err != nil {
		return err
	}
	if b := all.baseline.Load(); b != nil && b.HadSetup {
		// Python's cache, for one, takes a file of the same size and second for the same file.
		time.Sleep(time.Until(b.takenAt.Truncate(time.Second).Add(time.Second + clockTick)))
	}
	return unpack("/", working, during, all.carried.applying(entriesOf(archive), during))
}

// applying makes each entry newer than all that setup built. The entries come in the order of
// their old times, and keep it, so that a build tool decides as it would have in place.
func (c *carried) applying(each entries, during *scope) entries {
	return func(add func(*tar.Header, io.Reader) error) error {
		var oldTime, newTime time.Time
		return each(func(header *tar.Header, content io.Reader) error {
			name := path.Clean(header.Name)
			if slices.Contains(strings.Split(header.Name, "/"), "..") {
				return badRequest("a name cannot contain ..")
			}
			if _, isDeleted := header.PAXRecords[deletedRecord]; isDeleted {
				return during.admit(func() error { removeTree(name); return nil })
			}
			if source, isMoved := header.PAXRecords[movedRecord]; isMoved {
				file, err := openRegular(source, syscall.O_NOFOLLOW)
				if err != nil {
					_, err = os.Lstat(name) // an earlier copy of this request has moved it
					return err
				}
				defer file.Close()
				if content = file; source == name {
					return os.Chmod(name, os.FileMode(header.Mode).Perm())
				}
			}
			if newTime.IsZero() || !header.ModTime.Equal(oldTime) {
				oldTime, newTime = header.ModTime, time.Now()
			}
			header.ModTime = newTime
			if header.Typeflag == tar.TypeSymlink {
				c.mu.Lock()
				c.links = append(c.links, name)
				c.mu.Unlock()
			}
			if err := during.admit(func() error { makeRoom(name, header.Typeflag == tar.TypeDir); return nil }); err != nil {
				return err
			}
			return add(header, content)
		})
	}
}

// makeRoom removes what is of another kind: in the entry's place, or in that of one of its folders.
func makeRoom(name string, isFolder bool) {
	old, err := os.Lstat(name)
	if err == nil && old.IsDir() != isFolder {
		removeTree(name)
	}
	for folder := path.Dir(name); err != nil && folder != path.Dir(folder); folder = path.Dir(folder) {
		if old, err = os.Stat(folder); err == nil && !old.IsDir() {
			os.Remove(folder)
		}
	}
}

// removeLinksTo keeps a link from passing off the grader's answers as the policy's: one that leads
// to a file of the grader's, or to what only the grader's run could put there.
func (c *carried) removeLinksTo(gradersFiles []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for removed := true; removed; { // one link may lead through another
		removed = false
		for _, link := range c.links {
			target, err := os.Readlink(link)
			if err != nil {
				continue
			}
			if !filepath.IsAbs(target) {
				target = filepath.Join(filepath.Dir(absolute(link)), target)
			}
			real, err := realPath(link)
			holds := func(file string) bool { return strings.HasPrefix(file+"/", strings.TrimSuffix(real, "/")+"/") }
			isPerProcess := real != os.DevNull && (inKernelFolder(filepath.Clean(target)) || inKernelFolder(real))
			if err != nil || isPerProcess || slices.ContainsFunc(gradersFiles, holds) {
				removed = os.Remove(link) == nil || removed
			}
		}
	}
}
