// Package changes tracks how files differ from the baseline that was taken after setup. It packs
// that difference, applies it in a grader's sandbox, and restores snapshots.
package changes

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"rollcage.dev/agent/internal/archive"
	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/fsutil"
	"rollcage.dev/agent/internal/glob"
	"rollcage.dev/agent/internal/scope"
)

// Tracker holds what a sandbox's changes are measured against.
type Tracker struct {
	baseline atomic.Pointer[Baseline]

	mu    sync.Mutex
	links []string // that Apply made
	// What Restore changed, by real path. A fork's snapshot is restored before the baseline is
	// taken, and the sandbox of its grader never gets it.
	written    map[string]bool
	removed    []string
	restoredAt time.Time // when the last file was touched, whether or not it was changed
}

func NewTracker() *Tracker {
	return &Tracker{written: map[string]bool{}}
}

// Baseline is how the files of a selection stood when setup had ended.
type Baseline struct {
	takenAt  time.Time
	hadSetup bool

	mu     sync.Mutex
	stamps map[string]fsutil.Stamp
	names  map[bounded.Digest]string // by real path
}

func NewBaseline(ctx context.Context, wanted glob.Selection, hadSetup bool) (*Baseline, error) {
	index := &Baseline{hadSetup: hadSetup, stamps: map[string]fsutil.Stamp{}, names: map[bounded.Digest]string{}}
	err := wanted.Walk(ctx, func(at glob.Entry, info fs.FileInfo) error {
		index.stamps[at.Name], index.names[bounded.DigestOf(at.Path)] = fsutil.StampOf(info), at.Name
		return nil
	})
	index.takenAt = fsutil.Fence()
	return index, err
}

// renew is for a file that was written again with the content that it had.
func (index *Baseline) renew(real string, info fs.FileInfo) {
	index.mu.Lock()
	defer index.mu.Unlock()
	if name, found := index.names[bounded.DigestOf(real)]; found {
		index.stamps[name] = fsutil.StampOf(info)
	}
}

func (t *Tracker) SetBaseline(index *Baseline) {
	t.baseline.Store(index)
}

// current is empty until there is a baseline.
func (t *Tracker) current() *Baseline {
	return cmp.Or(t.baseline.Load(), &Baseline{takenAt: time.Now()})
}

// PolicyFiles are those that were changed after the time, and those in the list.
func (t *Tracker) PolicyFiles() (time.Time, []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	since := slices.MaxFunc([]time.Time{t.current().takenAt, t.restoredAt}, time.Time.Compare)
	return since, slices.Collect(maps.Keys(t.written))
}

// WasRestored says whether restoring a snapshot changed the file with this real path.
func (t *Tracker) WasRestored(real string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.written[real]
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
	return wanted.Walk(ctx, func(at glob.Entry, info fs.FileInfo) error {
		// No snapshot holds a socket or a FIFO, and one that setup made may be in use.
		if kept[bounded.DigestOf(at.Name)] || fsutil.IsSpecial(info) {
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
