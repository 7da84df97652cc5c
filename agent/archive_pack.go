package main

import (
	"archive/tar"
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

const (
	maxArchiveEntries = 100_000
	// The last entry of an archive that is not whole. The record tells it from a file of that name.
	errorEntryName   = ".rollcage-error"
	errorEntryRecord = "ROLLCAGE.error"
)

// packer writes a tar that stays well-formed whatever happens to the files.
type packer struct {
	buffered    *bufio.Writer
	tar         *tar.Writer
	names       map[digest]struct{}
	size, limit int64 // of the files' contents
	withOwners  bool
}

func newPacker(to io.Writer, limit int64) *packer {
	buffered := bufio.NewWriterSize(to, 2*bufferBytes)
	return &packer{buffered: buffered, tar: tar.NewWriter(buffered), names: map[digest]struct{}{}, limit: limit}
}

func (p *packer) has(name string) bool {
	_, found := p.names[digestOf(name)]
	return found
}

// add skips sockets, FIFOs and devices.
func (p *packer) add(at place, info fs.FileInfo) (err error) {
	header := p.headerOf(at.name, info)
	switch info.Mode().Type() {
	case 0:
		return p.addFile(at)
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, at.name+"/"
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(at.real); err != nil {
			return err
		}
	default:
		return nil
	}
	return p.begin(at.name, header)
}

func (p *packer) headerOf(name string, info fs.FileInfo) *tar.Header {
	header := headerOf(name, info)
	if owner := info.Sys().(*syscall.Stat_t); p.withOwners {
		header.Uid, header.Gid = int(owner.Uid), int(owner.Gid)
	}
	return header
}

func headerOf(name string, info fs.FileInfo) *tar.Header {
	return &tar.Header{
		Typeflag: tar.TypeReg, Name: name, Format: tar.FormatPAX,
		Mode: int64(info.Sys().(*syscall.Stat_t).Mode & 0o7777), ModTime: info.ModTime(),
	}
}

func (p *packer) begin(name string, header *tar.Header) error {
	if len(p.names) == maxArchiveEntries {
		return fmt.Errorf("%w: more than %d entries", errTooLarge, maxArchiveEntries)
	}
	if header.Size > p.limit-p.size {
		return fmt.Errorf("%w: more than %d bytes, at %s", errTooLarge, p.limit, name)
	}
	p.names[digestOf(name)] = struct{}{}
	p.size += header.Size
	return p.tar.WriteHeader(header)
}

// addFile sends as many bytes as the file had when it was opened, with zeros for any it has lost.
func (p *packer) addFile(at place) error {
	file, err := openRegular(at.real, syscall.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	header := p.headerOf(at.name, info)
	header.Size = info.Size()
	if err := p.begin(at.name, header); err != nil {
		return err
	}
	sent, err := copyPooled(p.tar, io.LimitReader(file, header.Size))
	if _, err := copyPooled(p.tar, io.LimitReader(zeros{}, header.Size-sent)); err != nil {
		return err
	}
	return err
}

type zeros struct{}

func (zeros) Read(into []byte) (int, error) {
	clear(into)
	return len(into), nil
}

// finish ends the tar properly even after a failure, since callers retry a broken connection.
func (p *packer) finish(failure error) error {
	if failure != nil {
		_, reason := classify(failure)
		content, _ := json.Marshal(reason)
		err := p.tar.WriteHeader(&tar.Header{
			Typeflag: tar.TypeReg, Name: errorEntryName, Mode: 0o644, Size: int64(len(content)),
			PAXRecords: map[string]string{errorEntryRecord: "1"},
		})
		if err != nil {
			return err
		}
		p.tar.Write(content) // Close reports a failure
	}
	if err := p.tar.Close(); err != nil {
		return err
	}
	return p.buffered.Flush()
}
