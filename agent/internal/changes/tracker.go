// Package changes tracks how files differ from the baseline that was taken after setup. It packs
// that difference, applies it in a grader's sandbox, and restores snapshots.
package changes

import (
	"cmp"
	"context"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/fsutil"
	"rollcage.dev/agent/internal/glob"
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
