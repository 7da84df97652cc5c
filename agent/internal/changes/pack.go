package changes

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	"rollcage.dev/agent/internal/archive"
	"rollcage.dev/agent/internal/fsutil"
	"rollcage.dev/agent/internal/glob"
)

const (
	// PAX records on an empty entry: it is gone, or it has the content of another name.
	deletedRecord = "ROLLCAGE.deleted"
	movedRecord   = "ROLLCAGE.from"
	// A smaller file is cheaper to send than to be wrong about.
	leastMovedBytes = 32 << 10
	// Between the times that gVisor and its host give to one write.
	maxDrift = 250 * time.Millisecond
)

// differ passes on to an archive only what differs from the baseline.
type differ struct {
	before  *Baseline
	tracker *Tracker
	packer  *archive.Packer
	seen    map[string]bool // whether each is a folder
	// Large files that are new under their names, and may be old ones that were moved.
	large []foundFile
}

type foundFile struct {
	at   glob.Entry
	info fs.FileInfo
}

// Pack packs what differs from the baseline, or everything if there is none.
func (t *Tracker) Pack(ctx context.Context, wanted glob.Selection, packer *archive.Packer) error {
	d := &differ{before: t.current(), tracker: t, packer: packer, seen: map[string]bool{}}
	d.before.mu.Lock()
	defer d.before.mu.Unlock()
	if err := wanted.Walk(ctx, d.add); err != nil {
		return err
	}
	if err := d.packLarge(); err != nil {
		return err
	}
	return d.packDeletions(wanted)
}

func (d *differ) add(at glob.Entry, info fs.FileInfo) error {
	if fsutil.IsSpecial(info) { // no archive holds a socket or a FIFO
		if d.before.stamps[at.Name].Mode.Type() == info.Mode().Type() {
			d.seen[at.Name] = false
		}
		return nil
	}
	d.seen[at.Name] = info.IsDir()
	old, existed := d.before.stamps[at.Name]
	switch {
	case d.tracker.WasRestored(at.Path):
	case existed && old.Matches(info):
		return nil
	case info.Mode().IsRegular() && info.Size() >= leastMovedBytes:
		d.large = append(d.large, foundFile{at, info})
		return nil
	}
	return d.packer.Add(at, info)
}

// packLarge names the source of each file that was only renamed, or given another mode.
func (d *differ) packLarge() error {
	bySize := map[int64][]string{}
	for name, old := range d.before.stamps {
		if old.Mode.IsRegular() && old.Size >= leastMovedBytes {
			bySize[old.Size] = append(bySize[old.Size], name)
		}
	}
	for _, file := range d.large {
		sources := d.sourcesOf(file, bySize[file.info.Size()])
		var err error
		if len(sources) == 1 && d.canBeSource(sources[0], file.at.Name) {
			err = d.packer.AddRecord(file.at.Name, file.info, movedRecord, sources[0])
		} else {
			err = d.packer.Add(file.at, file.info)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sourcesOf knows a file by its inode. A move between layers of the root makes a copy, which has
// only the time of its source, and often its last name.
func (d *differ) sourcesOf(file foundFile, sameSize []string) []string {
	now := fsutil.StampOf(file.info)
	var copied []string
	for _, name := range sameSize {
		old := d.before.stamps[name]
		if old.Inode == now.Inode && now.Modified <= old.NotAfter && time.Duration(now.Modified-old.Modified).Abs() < maxDrift {
			return []string{name}
		}
		if old.Modified == now.Modified {
			copied = append(copied, name)
		}
	}
	return slices.DeleteFunc(copied, func(name string) bool {
		return len(copied) > 1 && path.Base(name) != path.Base(file.at.Name)
	})
}

// canBeSource refuses a name that other content will take, and one that only a fork has.
func (d *differ) canBeSource(source, target string) bool {
	isFolder, isThere := d.seen[source]
	return (source == target || !isThere || isFolder) && !d.tracker.WasRestored(fsutil.ResolveParent(source))
}

func (d *differ) packDeletions(wanted glob.Selection) error {
	d.tracker.mu.Lock()
	removed := wanted.NamesOf(d.tracker.removed)
	d.tracker.mu.Unlock()
	gone := map[string]bool{}
	for _, name := range slices.AppendSeq(removed, maps.Keys(d.before.stamps)) {
		if _, isThere := d.seen[name]; !isThere {
			gone[name] = true
		}
	}
	if len(d.seen) == 0 && len(gone) == 0 {
		return fmt.Errorf("nothing matches: %w", fs.ErrNotExist)
	}
	for _, name := range slices.Sorted(maps.Keys(gone)) {
		if isFolder, isThere := d.seen[path.Dir(name)]; gone[path.Dir(name)] || isThere && !isFolder {
			continue // it goes with its folder
		}
		if err := d.packer.AddRecord(name, nil, deletedRecord, "1"); err != nil {
			return err
		}
	}
	return nil
}
