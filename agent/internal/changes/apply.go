package changes

import (
	"archive/tar"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/archive"
	"rollcage.dev/agent/internal/fsutil"
	"rollcage.dev/agent/internal/scope"
)

// Apply puts what Pack packed in place, in the sandbox of the policy's grader.
func (t *Tracker) Apply(each archive.Entries, during *scope.Scope) error {
	if index := t.current(); index.hadSetup {
		// Python's cache, for one, takes a file of the same size and second for the same file.
		time.Sleep(time.Until(index.takenAt.Truncate(time.Second).Add(time.Second + fsutil.ClockTick)))
	}
	return archive.Unpack(t.applying(each, during), during)
}

// applying makes each entry newer than all that setup built. The entries come in the order of
// their old times, and keep it, so that a build tool decides as it would have in place.
func (t *Tracker) applying(each archive.Entries, during *scope.Scope) archive.Entries {
	return func(add archive.AddFunc) error {
		var oldTime, newTime time.Time
		return each(func(header *tar.Header, content io.Reader) error {
			name := path.Clean(header.Name)
			if slices.Contains(strings.Split(header.Name, "/"), "..") {
				return apierror.BadRequest("a name cannot contain ..")
			}
			if _, isDeleted := header.PAXRecords[deletedRecord]; isDeleted {
				return during.Admit(func() error { fsutil.RemoveAll(name); return nil })
			}
			if source, isMoved := header.PAXRecords[movedRecord]; isMoved {
				file, err := fsutil.OpenRegular(source, syscall.O_NOFOLLOW)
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
				t.mu.Lock()
				t.links = append(t.links, name)
				t.mu.Unlock()
			}
			if err := during.Admit(func() error { removeConflicts(name, header.Typeflag == tar.TypeDir); return nil }); err != nil {
				return err
			}
			return add(header, content)
		})
	}
}

// removeConflicts removes what is of another kind, at the entry's path or at one of its folders.
func removeConflicts(name string, isFolder bool) {
	old, err := os.Lstat(name)
	if err == nil && old.IsDir() != isFolder {
		fsutil.RemoveAll(name)
	}
	for folder := path.Dir(name); err != nil && folder != path.Dir(folder); folder = path.Dir(folder) {
		if old, err = os.Stat(folder); err == nil && !old.IsDir() {
			os.Remove(folder)
		}
	}
}

// RemoveLinksTo keeps a link from passing off the grader's answers as the policy's: one that leads
// to a file of the grader's, or to what only the grader's run could put there.
func (t *Tracker) RemoveLinksTo(gradersFiles []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for removed := true; removed; { // one link may lead through another
		removed = false
		for _, link := range t.links {
			target, err := os.Readlink(link)
			if err != nil {
				continue
			}
			if !filepath.IsAbs(target) {
				target = filepath.Join(filepath.Dir(fsutil.ResolveParent(link)), target)
			}
			real, err := fsutil.RealPath(link)
			holds := func(file string) bool { return strings.HasPrefix(file+"/", strings.TrimSuffix(real, "/")+"/") }
			isPerProcess := real != os.DevNull && (fsutil.InKernelFolder(filepath.Clean(target)) || fsutil.InKernelFolder(real))
			if err != nil || isPerProcess || slices.ContainsFunc(gradersFiles, holds) {
				removed = os.Remove(link) == nil || removed
			}
		}
	}
}
