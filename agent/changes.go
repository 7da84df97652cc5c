package main

import (
	"archive/tar"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"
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

// changeFinder passes on to an archive only what differs from the index.
type changeFinder struct {
	before    *fileIndex
	inherited *inheritance
	archive   *packer
	seen      map[string]bool // whether each is a folder
	// Large files that are new under their names, and may be old ones that were moved.
	large []found
}

type found struct {
	at   place
	info fs.FileInfo
}

// packChanges sends everything if there is no index to compare with.
func (all *commands) packChanges(ctx context.Context, wanted selection, archive *packer) error {
	f := &changeFinder{before: &fileIndex{}, inherited: &all.inherited, archive: archive, seen: map[string]bool{}}
	if b := all.baseline.Load(); b != nil && b.files != nil {
		f.before = b.files
	}
	f.before.mu.Lock()
	defer f.before.mu.Unlock()
	if err := (walker{ctx, wanted.exclude, f}).walk(wanted); err != nil {
		return err
	}
	if err := f.packLarge(); err != nil {
		return err
	}
	if err := f.packDeletions(wanted); err != nil {
		return err
	}
	if len(f.seen) == 0 && len(archive.names) == 0 {
		return fmt.Errorf("nothing matches: %w", fs.ErrNotExist)
	}
	return nil
}

func (f *changeFinder) has(name string) bool {
	_, found := f.seen[name]
	return found
}

func (f *changeFinder) add(at place, info fs.FileInfo) error {
	if info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 { // no archive holds a socket or a FIFO
		if f.before.stamps[at.name].mode.Type() == info.Mode().Type() {
			f.seen[at.name] = false
		}
		return nil
	}
	f.seen[at.name] = info.IsDir()
	old, existed := f.before.stamps[at.name]
	switch {
	case f.inherited.wrote(at.real):
	case existed && old.holdsFor(info):
		return nil
	case info.Mode().IsRegular() && info.Size() >= leastMovedBytes:
		f.large = append(f.large, found{at, info})
		return nil
	}
	return f.archive.add(at, info)
}

// packLarge names the source of each file that was only renamed, or given another mode.
func (f *changeFinder) packLarge() error {
	bySize := map[int64][]string{}
	for name, old := range f.before.stamps {
		if old.mode.IsRegular() && old.size >= leastMovedBytes {
			bySize[old.size] = append(bySize[old.size], name)
		}
	}
	for _, file := range f.large {
		sources := f.sourcesOf(file, bySize[file.info.Size()])
		var err error
		if len(sources) == 1 && f.canBeSource(sources[0], file.at.name) {
			err = f.addRecord(headerOf(file.at.name, file.info), movedRecord, sources[0])
		} else {
			err = f.archive.add(file.at, file.info)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sourcesOf knows a file by its inode. A move between layers of the root makes a copy, which has
// only the time of its source, and often its last name.
func (f *changeFinder) sourcesOf(file found, sameSize []string) []string {
	now := stampOf(file.info)
	var copied []string
	for _, name := range sameSize {
		old := f.before.stamps[name]
		if old.inode == now.inode && now.modified <= old.settled && time.Duration(now.modified-old.modified).Abs() < maxDrift {
			return []string{name}
		}
		if old.modified == now.modified {
			copied = append(copied, name)
		}
	}
	return slices.DeleteFunc(copied, func(name string) bool {
		return len(copied) > 1 && path.Base(name) != path.Base(file.at.name)
	})
}

// canBeSource refuses a name that other content will take, and one that only a fork has.
func (f *changeFinder) canBeSource(source, target string) bool {
	isFolder, isThere := f.seen[source]
	return (source == target || !isThere || isFolder) && !f.inherited.wrote(absolute(source))
}

func (f *changeFinder) packDeletions(wanted selection) error {
	gone := f.inherited.removedAmong(wanted)
	maps.Copy(gone, f.before.stamps)
	maps.DeleteFunc(gone, func(name string, _ stamp) bool { return f.has(name) })
	for _, name := range slices.Sorted(maps.Keys(gone)) {
		_, isParentGone := gone[path.Dir(name)]
		if isFolder, isThere := f.seen[path.Dir(name)]; isParentGone || isThere && !isFolder {
			continue // it goes with its folder
		}
		header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Format: tar.FormatPAX}
		if err := f.addRecord(header, deletedRecord, "1"); err != nil {
			return err
		}
	}
	return nil
}

func (f *changeFinder) addRecord(header *tar.Header, record, value string) error {
	header.PAXRecords = map[string]string{record: value}
	return f.archive.begin(header.Name, header)
}
