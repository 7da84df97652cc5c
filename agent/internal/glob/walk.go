package glob

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/fsutil"
)

// A folder may have millions of entries.
const listingBatch = 256

// Entry is a file's name as it was matched, and its absolute path, with no link on the way.
type Entry struct{ Name, Path string }

func (p Entry) child(segment string) Entry {
	return Entry{path.Join(p.Name, segment), path.Join(p.Path, segment)}
}

// Selection is a set of files: the contents of a folder, or what globs match.
type Selection struct {
	Folder           string
	Include, Exclude []Pattern
}

// Visitor is called once for each name, and for a folder before its contents.
type Visitor func(at Entry, info fs.FileInfo) error

type walker struct {
	Selection
	ctx     context.Context
	visit   Visitor
	visited map[bounded.Digest]bool // globs may overlap
}

// Walk passes over files that vanish meanwhile.
func (wanted Selection) Walk(ctx context.Context, visit Visitor) error {
	w := walker{wanted, ctx, visit, map[bounded.Digest]bool{}}
	if wanted.Folder != "" {
		real, err := fsutil.RealPath(wanted.Folder)
		if err != nil {
			return err
		}
		return w.addContents(Entry{".", real})
	}
	for _, pattern := range wanted.Include {
		if err := w.addMatches(pattern); err != nil {
			return err
		}
	}
	return nil
}

// NamesOf gives the names that a walk would have for these real paths, which need not exist.
func (wanted Selection) NamesOf(paths []string) (names []string) {
	for _, pattern := range wanted.Include {
		folder, _ := pattern.split()
		start, err := fsutil.RealPath(folder)
		if err != nil {
			start = fsutil.ResolveParent(folder)
		}
		for _, real := range paths {
			rest, isBelow := strings.CutPrefix(real, strings.TrimSuffix(start, "/")+"/")
			if name := path.Join(folder, rest); isBelow && pattern.covers(name) && !wanted.excludes(name) {
				names = append(names, name)
			}
		}
	}
	return names
}

func (wanted Selection) excludes(name string) bool {
	return slices.ContainsFunc(wanted.Exclude, func(g Pattern) bool { return g.excludes(name) })
}

func (w walker) addMatches(pattern Pattern) error {
	folder, below := pattern.split()
	real, err := fsutil.RealPath(folder)
	if err != nil || fsutil.CheckSearchable(real) != nil || fsutil.InKernelFolder(real) {
		return nil
	}
	start := Entry{folder, real}
	if (folder == "." || folder == "/") && below.matched(below.begin()) {
		return w.addContents(start)
	}
	return w.search(start, below, below.begin())
}

// search passes over what it cannot look into, as a shell's globs do.
func (w walker) search(at Entry, pattern Pattern, reached positions) error {
	switch {
	case len(reached) == 0:
		return nil
	case pattern.matched(reached):
		return w.addTree(at)
	case w.skips(at):
		return nil
	}
	if info, err := os.Lstat(at.Path); err != nil || !info.IsDir() {
		return nil
	}
	visit := func(segment string) error {
		return w.search(at.child(segment), pattern, pattern.step(reached, segment))
	}
	if next := pattern.segments[reached[0]]; len(reached) == 1 && !isWild(next) {
		return visit(next)
	}
	folder, err := openFolder(at.Path)
	if isGone(err) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	if err != nil {
		return err
	}
	return w.eachEntry(folder, visit)
}

func (w walker) skips(at Entry) bool {
	return fsutil.InKernelFolder(at.Path) && path.Dir(at.Path) == "/" || at.Name != "." && w.excludes(at.Name)
}

func (w walker) addTree(at Entry) error {
	key := bounded.DigestOf(at.Name)
	if w.skips(at) || w.visited[key] {
		return nil
	}
	info, err := os.Lstat(at.Path)
	if err == nil {
		err = w.visit(at, info)
	}
	if err == nil && !fsutil.IsSpecial(info) { // those count against no limit, so they must take no memory
		w.visited[key] = true
	}
	if err == nil && info.IsDir() {
		err = w.addContents(at)
	}
	if isGone(err) {
		return nil
	}
	return err
}

func (w walker) addContents(at Entry) error {
	folder, err := openFolder(at.Path)
	if err != nil {
		return err
	}
	return w.eachEntry(folder, func(segment string) error { return w.addTree(at.child(segment)) })
}

// openFolder does without O_DIRECTORY, beside which old gVisor ignores O_NOFOLLOW.
func openFolder(real string) (*os.File, error) {
	return os.OpenFile(real, syscall.O_NOFOLLOW|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
}

// isGone says whether a file is not there, or is no longer of the kind that it was.
func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP)
}

func (w walker) eachEntry(folder *os.File, visit func(segment string) error) error {
	defer folder.Close()
	for w.ctx.Err() == nil {
		segments, err := folder.Readdirnames(listingBatch)
		if err == io.EOF || isGone(err) {
			return nil
		}
		if err != nil {
			return err
		}
		slices.Sort(segments)
		for _, segment := range segments {
			if err := visit(segment); err != nil {
				return err
			}
		}
	}
	return w.ctx.Err()
}
