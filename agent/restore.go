package main

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"syscall"
)

// serveRestore makes what the globs match the same as in a snapshot. Folders that are in both
// stay the same folders, since a process or a mount may be on one.
func (all *commands) serveRestore(_ http.ResponseWriter, r *http.Request, during *scope) error {
	wanted, err := parseSnapshotPaths(r)
	if err != nil {
		return err
	}
	working, err := syscall.Getwd()
	if err != nil {
		return err
	}
	defer all.inherited.end()
	return during.receive(r.Body, func(body io.Reader) error {
		archive, err := gzip.NewReader(body)
		if err != nil {
			return badRequest("%v", err)
		}
		return unpack("/", working, during, all.replacing(r.Context(), wanted, entriesOf(archive)))
	})
}

func (all *commands) replacing(ctx context.Context, wanted selection, each entries) entries {
	return func(add func(*tar.Header, io.Reader) error) error {
		kept := pruner{map[digest]struct{}{}, &all.inherited}
		err := each(func(header *tar.Header, content io.Reader) error {
			name := path.Clean(header.Name)
			kept.names[digestOf(name)] = struct{}{}
			return all.inherited.around(name, header, content, all.baseline.Load(), func(content io.Reader) error {
				makeRoom(name, header.Typeflag == tar.TypeDir)
				if err := add(header, content); err != nil {
					return err
				}
				os.Lchown(name, header.Uid, header.Gid) // only root may, and only root could have needed to
				return nil
			})
		})
		if err != nil {
			return err
		}
		return walker{ctx, wanted.exclude, kept}.walk(wanted)
	}
}

// pruner removes whatever a walk finds and it does not hold.
type pruner struct {
	names     map[digest]struct{}
	inherited *inheritance
}

func (pruner) has(string) bool { return false }

func (kept pruner) add(at place, info fs.FileInfo) error {
	_, isKept := kept.names[digestOf(at.name)]
	// No snapshot holds a socket or a FIFO, and one that setup made may be in use.
	if isKept || info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
		return nil
	}
	kept.inherited.noteRemoval(at.real)
	removeTree(at.real)
	if _, err := os.Lstat(at.real); !errors.Is(err, fs.ErrNotExist) {
		return &fs.PathError{Op: "remove", Path: at.name, Err: fs.ErrPermission}
	}
	return nil
}
