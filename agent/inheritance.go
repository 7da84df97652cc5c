package main

import (
	"archive/tar"
	"crypto/sha256"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// inheritance is what restoring a snapshot has changed. A fork's snapshot is restored before the
// baseline is taken, and the sandbox of its grader never gets it.
type inheritance struct {
	mu      sync.Mutex
	written map[string]bool // by real path
	endedAt time.Time
	removed []string
}

// absolute resolves the links in a path's folders, as far as those exist.
func absolute(name string) string {
	if folder, err := realPath(filepath.Dir(name)); err == nil {
		return filepath.Join(folder, filepath.Base(name))
	}
	whole, _ := filepath.Abs(name)
	return whole
}

// around has write put a snapshot's entry in place, and notes whether that changed anything. A
// snapshot also holds all that no policy touched, which must not count against the submission.
func (i *inheritance) around(name string, header *tar.Header, content io.Reader, b *baseline, write func(io.Reader) error) error {
	old, err := os.Lstat(name)
	existed := err == nil
	before, after := sha256.New(), sha256.New()
	if existed && old.Mode().IsRegular() && old.Size() == header.Size {
		if file, err := openRegular(name, 0); err == nil {
			copyPooled(before, file)
			file.Close()
		}
		content = io.TeeReader(content, after)
	}
	target, _ := os.Readlink(name)
	if err := write(content); err != nil {
		return err
	}
	now, err := os.Lstat(name)
	if err != nil {
		return nil
	}
	newTarget, _ := os.Readlink(name)
	// A folder gets its mode later.
	isSame := existed && old.Mode().Type() == now.Mode().Type() && int64(old.Mode().Perm()) == header.Mode&0o777 &&
		(now.IsDir() || old.Size() == now.Size()) &&
		target == newTarget && slices.Equal(before.Sum(nil), after.Sum(nil))
	i.note(absolute(name), now, isSame, b)
	return nil
}

func (i *inheritance) note(real string, now fs.FileInfo, isSame bool, b *baseline) {
	if isSame {
		if b != nil && b.files != nil {
			b.files.renew(real, now)
		}
		return
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.written == nil {
		i.written = map[string]bool{}
	}
	i.written[real] = true
}

func (i *inheritance) noteRemoval(real string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	filepath.WalkDir(real, func(path string, _ fs.DirEntry, _ error) error {
		i.removed = append(i.removed, path)
		return nil
	})
}

// end is when the last file was touched, whether or not it was changed.
func (i *inheritance) end() {
	i.mu.Lock()
	i.endedAt = time.Now().Add(clockSkew)
	i.mu.Unlock()
	time.Sleep(clockTick)
}

// policysFiles are those that were changed after the time, and those in the list.
func (i *inheritance) policysFiles(b *baseline) (time.Time, []string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.MaxFunc([]time.Time{b.takenAt, i.endedAt}, time.Time.Compare), slices.Collect(maps.Keys(i.written))
}

func (i *inheritance) wrote(real string) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.written[real]
}

// removedAmong gives them the names that a walk of the selection would have.
func (i *inheritance) removedAmong(wanted selection) map[string]stamp {
	i.mu.Lock()
	defer i.mu.Unlock()
	names := map[string]stamp{}
	for _, pattern := range wanted.include {
		folder, _ := pattern.split()
		start, err := realPath(folder)
		if err != nil {
			start = absolute(folder)
		}
		for _, real := range i.removed {
			if rest, isBelow := strings.CutPrefix(real, strings.TrimSuffix(start, "/")+"/"); isBelow {
				if name := filepath.Join(folder, rest); pattern.covers(name) {
					names[name] = stamp{}
				}
			}
		}
	}
	maps.DeleteFunc(names, func(name string, _ stamp) bool {
		return slices.ContainsFunc(wanted.exclude, func(g glob) bool { return g.excludes(name) })
	})
	return names
}
