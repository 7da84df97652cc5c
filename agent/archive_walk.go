package main

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// A folder may have millions of entries.
const listingBatch = 256

var kernelFolders = []string{"/proc", "/sys", "/dev"}

// place is a file's name in the archive, and its absolute path, with no link on the way.
type place struct{ name, real string }

func (p place) child(segment string) place {
	return place{path.Join(p.name, segment), path.Join(p.real, segment)}
}

// walker finds what a selection holds.
type walker struct {
	ctx     context.Context
	exclude []glob
	archive collector
}

type collector interface {
	has(name string) bool
	add(at place, info fs.FileInfo) error
}

func checkListable(folder string) error {
	file, err := os.OpenFile(folder+"/.", syscall.O_DIRECTORY, 0)
	if err != nil {
		return &fs.PathError{Op: "list", Path: folder, Err: errors.Unwrap(err)}
	}
	return file.Close()
}

func (w walker) walk(wanted selection) error {
	if wanted.folder != "" {
		real, err := realPath(wanted.folder)
		if err != nil {
			return err
		}
		return w.addContents(place{".", real})
	}
	for _, pattern := range wanted.include {
		if err := w.addMatches(pattern); err != nil {
			return err
		}
	}
	return nil
}

func realPath(name string) (string, error) {
	if !filepath.IsAbs(name) {
		working, err := syscall.Getwd()
		if err != nil {
			return "", err
		}
		name = working + "/" + name
	}
	return filepath.EvalSymlinks(name)
}

func (w walker) addMatches(pattern glob) error {
	folder, below := pattern.split()
	real, err := realPath(folder)
	if err != nil || checkSearchable(real) != nil || inKernelFolder(real) {
		return nil
	}
	start := place{folder, real}
	if (folder == "." || folder == "/") && below.matched(below.begin()) {
		return w.addContents(start)
	}
	return w.search(start, below, below.begin())
}

func checkSearchable(folder string) error {
	return syscall.Stat(folder+"/.", new(syscall.Stat_t))
}

func inKernelFolder(real string) bool {
	return slices.ContainsFunc(kernelFolders, func(folder string) bool { return strings.HasPrefix(real+"/", folder+"/") })
}

// search passes over what it cannot look into, as a shell's globs do.
func (w walker) search(at place, pattern glob, reached progress) error {
	switch {
	case len(reached) == 0:
		return nil
	case pattern.matched(reached):
		return w.addTree(at)
	case w.skips(at):
		return nil
	}
	if info, err := os.Lstat(at.real); err != nil || !info.IsDir() {
		return nil
	}
	visit := func(segment string) error {
		return w.search(at.child(segment), pattern, pattern.step(reached, segment))
	}
	if next := pattern.segments[reached[0]]; len(reached) == 1 && !isWild(next) {
		return visit(next)
	}
	folder, err := openFolder(at.real)
	if isGone(err) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	if err != nil {
		return err
	}
	return w.eachEntry(folder, visit)
}

func (w walker) skips(at place) bool {
	return slices.Contains(kernelFolders, at.real) ||
		at.name != "." && slices.ContainsFunc(w.exclude, func(g glob) bool { return g.excludes(at.name) })
}

func (w walker) addTree(at place) error {
	if w.skips(at) || w.archive.has(at.name) {
		return nil
	}
	info, err := os.Lstat(at.real)
	if err == nil {
		err = w.archive.add(at, info)
	}
	if err == nil && info.IsDir() {
		err = w.addContents(at)
	}
	if isGone(err) {
		return nil
	}
	return err
}

func (w walker) addContents(at place) error {
	folder, err := openFolder(at.real)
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
