package changes

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"rollcage.dev/agent/internal/archive"
	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/fsutil"
	"rollcage.dev/agent/internal/glob"
	"rollcage.dev/agent/internal/linux"
	"rollcage.dev/agent/internal/scope"
)

// Snapshot packs the selected files, less those that the next pod gets for itself: what is
// read-only, and each file that is mounted on its own, like /etc/hostname, unless it was written to.
func Snapshot(ctx context.Context, wanted glob.Selection, podBegan time.Time, packer *archive.Packer) error {
	mounts, err := linux.OwnMounts()
	if err != nil {
		return err
	}
	return wanted.Walk(ctx, func(at glob.Entry, info fs.FileInfo) error {
		if mounts.IsReadOnly(at.Path) || mounts.Has(at.Path) && !info.IsDir() && !fsutil.ChangedAfter(info, podBegan) {
			return nil
		}
		return packer.Add(at, info)
	})
}

// Restore makes the selected files the same as in a snapshot. Folders that are in both stay
// the same folders, since a process or a mount may be on one.
func (t *Tracker) Restore(ctx context.Context, wanted glob.Selection, each archive.Entries, during *scope.Scope) error {
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.restoredAt = fsutil.Fence()
	}()
	return archive.Unpack(func(add archive.AddFunc) error {
		kept := map[bounded.Digest]bool{}
		err := each(func(header *tar.Header, content io.Reader) error {
			kept[bounded.DigestOf(path.Clean(header.Name))] = true
			return t.restoreEntry(header, content, add)
		})
		if err != nil {
			return err
		}
		return t.removeAllBut(ctx, wanted, kept)
	}, during)
}

func (t *Tracker) removeAllBut(ctx context.Context, wanted glob.Selection, kept map[bounded.Digest]bool) error {
	mounts, err := linux.OwnMounts()
	if err != nil {
		return err
	}
	return wanted.Walk(ctx, func(at glob.Entry, info fs.FileInfo) error {
		// No snapshot holds a socket or a FIFO, and one that setup made may be in use.
		if kept[bounded.DigestOf(at.Name)] || fsutil.IsSpecial(info) || mounts.Has(at.Path) || mounts.IsReadOnly(at.Path) {
			return nil
		}
		t.mu.Lock()
		filepath.WalkDir(at.Path, func(path string, _ fs.DirEntry, _ error) error {
			t.removed = append(t.removed, path)
			return nil
		})
		t.mu.Unlock()
		fsutil.RemoveAll(at.Path)
		if _, err := os.Lstat(at.Path); !errors.Is(err, fs.ErrNotExist) {
			return &fs.PathError{Op: "remove", Path: at.Name, Err: fs.ErrPermission}
		}
		return nil
	})
}

// restoreEntry has add put an entry in place, and notes whether that changed anything. A
// snapshot also holds all that no policy touched, which must not count against the submission.
func (t *Tracker) restoreEntry(header *tar.Header, content io.Reader, add archive.AddFunc) error {
	name := path.Clean(header.Name)
	old, err := os.Lstat(name)
	existed := err == nil
	before, after := sha256.New(), sha256.New()
	if existed && old.Mode().IsRegular() && old.Size() == header.Size {
		if file, err := fsutil.OpenRegular(name, 0); err == nil {
			bounded.Copy(before, file)
			file.Close()
		}
		content = io.TeeReader(content, after)
	}
	target, _ := os.Readlink(name)
	removeConflicts(name, header.Typeflag == tar.TypeDir)
	if err := add(header, content); err != nil {
		return err
	}
	os.Lchown(name, header.Uid, header.Gid) // only root may, and only root could have needed to
	now, err := os.Lstat(name)
	if err != nil {
		return nil
	}
	newTarget, _ := os.Readlink(name)
	// A folder gets its mode later.
	isSame := existed && old.Mode().Type() == now.Mode().Type() && int64(old.Mode().Perm()) == header.Mode&0o777 &&
		(now.IsDir() || old.Size() == now.Size()) &&
		target == newTarget && slices.Equal(before.Sum(nil), after.Sum(nil))
	if isSame {
		t.current().renew(fsutil.ResolveParent(name), now)
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.written[fsutil.ResolveParent(name)] = true
	return nil
}
