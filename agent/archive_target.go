package main

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// unpackAnywhere puts each entry where its name says.
func unpackAnywhere(archive io.Reader, during *scope) error {
	working, err := syscall.Getwd()
	if err != nil {
		return err
	}
	return unpack("/", working, during, entriesOf(archive))
}

// unpackInto writes nothing outside folder. A new one appears whole or not at all.
func unpackInto(folder string, archive io.Reader, during *scope) error {
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) {
		return unpack(folder, "", during, entriesOf(archive))
	}
	folder = strings.TrimRight(strings.TrimSuffix(folder, "/."), "/")
	parent := parentOf(folder)
	var draft string
	err := during.admit(func() (err error) {
		if err = os.MkdirAll(parent, 0o755); err == nil {
			draft, err = os.MkdirTemp(parent, draftPrefix)
		}
		return upload{path: folder}.failure(err)
	})
	if err != nil {
		return err
	}
	defer removeTree(draft)
	if err := os.Chmod(draft, 0o755); err != nil {
		return err
	}
	if err := unpack(draft, "", during, entriesOf(archive)); err != nil {
		return err
	}
	err = during.admit(func() error { return syscall.Rename(draft, folder) })
	if errors.Is(err, fs.ErrExist) { // an earlier copy of this request may have come first
		return unpack(folder, "", during, entriesIn(draft))
	}
	return upload{path: folder}.failure(err)
}

// removeTree opens up read-only folders first. They could not be emptied, and under old
// gVisor RemoveAll would enter a link that it failed to remove.
func removeTree(draft string) {
	filepath.WalkDir(draft, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			os.Chmod(path, 0o700)
		}
		return nil
	})
	os.RemoveAll(draft)
}

// entries gives each entry to add, and stops at the first error.
type entries func(add func(*tar.Header, io.Reader) error) error

func entriesOf(archive io.Reader) entries {
	return func(add func(*tar.Header, io.Reader) error) error {
		reader := tar.NewReader(endless{archive})
		for {
			header, err := reader.Next()
			if err == io.EOF {
				return nil
			}
			if err != nil {
				if !errors.Is(err, errBadRequest) {
					err = badRequest("%v", err)
				}
				return err
			}
			if err := add(header, reader); err != nil {
				return err
			}
		}
	}
}

// endless makes an error of any end that comes before the tar's own. Package tar accepts one
// between two entries.
type endless struct{ io.Reader }

func (e endless) Read(into []byte) (int, error) {
	n, err := e.Reader.Read(into)
	if err == io.EOF || err == io.ErrUnexpectedEOF {
		if n > 0 {
			return n, nil
		}
		err = badRequest("the tar is cut short")
	}
	return n, err
}

func entriesIn(folder string) entries {
	return func(add func(*tar.Header, io.Reader) error) error {
		folder, err := realPath(folder)
		if err != nil {
			return err
		}
		return filepath.Walk(folder, func(path string, info fs.FileInfo, err error) error {
			if err != nil || path == folder {
				return err
			}
			header := headerOf(strings.TrimPrefix(path, folder+"/"), info)
			switch info.Mode().Type() {
			case fs.ModeDir:
				header.Typeflag = tar.TypeDir
				return add(header, nil)
			case fs.ModeSymlink:
				header.Typeflag = tar.TypeSymlink
				if header.Linkname, err = os.Readlink(path); err != nil {
					return err
				}
				return add(header, nil)
			}
			file, err := openRegular(path, syscall.O_NOFOLLOW)
			if err != nil {
				return err
			}
			defer file.Close()
			return add(header, file)
		})
	}
}
