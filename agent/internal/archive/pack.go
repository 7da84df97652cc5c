// Package archive packs files into a tar, and unpacks one without letting it write where it
// should not.
package archive

import (
	"archive/tar"
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/fsutil"
	"rollcage.dev/agent/internal/glob"
)

const (
	maxArchiveEntries = 100_000
	// The last entry of an archive that is not whole. The record tells it from a file of that name.
	errorEntryName   = ".rollcage-error"
	errorEntryRecord = "ROLLCAGE.error"
)

// Packer writes a tar that stays well-formed whatever happens to the files.
type Packer struct {
	buffered    *bufio.Writer
	tar         *tar.Writer
	count       int
	size, limit int64 // of the files' contents
	WithOwners  bool
}

func NewPacker(to io.Writer, limit int64) *Packer {
	buffered := bufio.NewWriterSize(to, 2*bounded.BufferSize)
	return &Packer{buffered: buffered, tar: tar.NewWriter(buffered), limit: limit}
}

// Add skips sockets, FIFOs and devices.
func (p *Packer) Add(at glob.Entry, info fs.FileInfo) error {
	switch {
	case fsutil.IsSpecial(info):
		return nil
	case info.Mode().IsRegular():
		return p.addFile(at)
	}
	header, err := headerOf(at, info, p.WithOwners)
	if err != nil {
		return err
	}
	return p.writeHeader(header)
}

// AddRecord adds an empty entry that carries a PAX record. It describes info, unless that is nil.
func (p *Packer) AddRecord(name string, info fs.FileInfo, record, value string) error {
	header := newHeader(name, info)
	header.PAXRecords = map[string]string{record: value}
	return p.writeHeader(header)
}

func newHeader(name string, info fs.FileInfo) *tar.Header {
	header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Format: tar.FormatPAX}
	if info != nil {
		header.Mode, header.ModTime = int64(info.Sys().(*syscall.Stat_t).Mode&0o7777), info.ModTime()
	}
	return header
}

func headerOf(at glob.Entry, info fs.FileInfo, withOwner bool) (header *tar.Header, err error) {
	header = newHeader(at.Name, info)
	if owner := info.Sys().(*syscall.Stat_t); withOwner {
		header.Uid, header.Gid = int(owner.Uid), int(owner.Gid)
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, at.Name+"/"
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(at.Path)
	default:
		header.Size = info.Size()
	}
	return header, err
}

func (p *Packer) writeHeader(header *tar.Header) error {
	if p.count == maxArchiveEntries {
		return fmt.Errorf("%w: more than %d entries", apierror.ErrTooLarge, maxArchiveEntries)
	}
	if header.Size > p.limit-p.size {
		return fmt.Errorf("%w: more than %d bytes, at %s", apierror.ErrTooLarge, p.limit, header.Name)
	}
	p.count++
	p.size += header.Size
	return p.tar.WriteHeader(header)
}

// addFile sends as many bytes as the file had when it was opened, with zeros for any it has lost.
func (p *Packer) addFile(at glob.Entry) error {
	file, err := fsutil.OpenRegular(at.Path, syscall.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	header, _ := headerOf(at, info, p.WithOwners) // only a link can fail
	if err := p.writeHeader(header); err != nil {
		return err
	}
	sent, err := bounded.Copy(p.tar, io.LimitReader(file, header.Size))
	if _, err := bounded.Copy(p.tar, io.LimitReader(zeros{}, header.Size-sent)); err != nil {
		return err
	}
	return err
}

type zeros struct{}

func (zeros) Read(into []byte) (int, error) {
	clear(into)
	return len(into), nil
}

// Finish ends the tar properly even after a failure, since callers retry a broken connection.
func (p *Packer) Finish(failure error) error {
	if failure != nil {
		_, reason := apierror.Classify(failure)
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
