package layer

import (
	"archive/tar"
	"cmp"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"syscall"

	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/archive"
	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/linux"
)

// PAX records on the empty entries that begin the archive. They say what the sandbox must be like.
const (
	machineRecord = "ROLLCAGE.machine"
	keptRecord    = "ROLLCAGE.kept"
)

// Pack writes a tar. Each entry's mode includes its kind.
func (l *Layer) Pack(to io.Writer) error {
	out := tar.NewWriter(to)
	require := func(name, record, value string) error {
		return out.WriteHeader(&tar.Header{Name: name, PAXRecords: map[string]string{record: value}})
	}
	err := require("machine", machineRecord, machine())
	for _, e := range l.kept {
		err = cmp.Or(err, require(e.name, keptRecord, e.likeness()))
	}
	for _, e := range l.changed {
		if err != nil {
			break
		}
		header := &tar.Header{
			Format: tar.FormatPAX, Typeflag: tar.TypeReg, Name: "/." + e.name, Linkname: e.target,
			Mode: int64(e.mode), Uid: e.uid, Gid: e.gid, Size: e.size, ModTime: e.modified,
		}
		if e.is(syscall.S_IFDIR) {
			header.Typeflag = tar.TypeDir
		}
		err = cmp.Or(out.WriteHeader(header), l.copyContent(out, e))
	}
	return cmp.Or(err, out.Close())
}

// likeness leaves out the time of a folder, which may be when the node unpacked the image.
func (e entry) likeness() string {
	if !e.is(syscall.S_IFREG) {
		return fmt.Sprintf("%o", e.mode)
	}
	return fmt.Sprintf("%o %d %d", e.mode, e.size, e.modified.Unix())
}

// Apply can be repeated. If it fails with ErrUnlike, it has changed nothing.
func (t Tree) Apply(each archive.Entries) error {
	root, listed := t.Root, map[string]bool{}
	for _, name := range slices.Concat(skipped, t.Mounts) {
		listed[name] = true
	}
	var folders []*tar.Header
	err := each(func(header *tar.Header, content io.Reader) error {
		header.Name = path.Clean(header.Name)
		listed[header.Name] = true
		if wanted, isFound := header.PAXRecords[machineRecord]; isFound {
			return requireAlike("the processor", wanted == machine())
		}
		if wanted, isFound := header.PAXRecords[keptRecord]; isFound {
			// This also catches a folder that was moved, whose files then show no change.
			info, err := os.Lstat(root + header.Name)
			return requireAlike(header.Name, err == nil && entryOf("", info).likeness() == wanted)
		}
		if header.Typeflag == tar.TypeDir {
			folders = append(folders, header)
			return makeFolder(root + header.Name)
		}
		return makeFile(root+header.Name, header, content)
	})
	// Children first, since each change gives its folder a new time.
	for _, folder := range slices.Backward(folders) {
		if err == nil {
			err = cmp.Or(removeUnlisted(root, folder.Name, listed), setMetadata(root+folder.Name, folder))
		}
	}
	return err
}

func requireAlike(what string, isAlike bool) error {
	if isAlike {
		return nil
	}
	return fmt.Errorf("%w: %s", apierror.ErrUnlike, what)
}

func makeFolder(real string) error {
	if old, err := os.Lstat(real); err == nil && old.IsDir() {
		return nil
	}
	return cmp.Or(os.RemoveAll(real), os.Mkdir(real, 0o700))
}

func makeFile(real string, header *tar.Header, content io.Reader) error {
	// A file that setup edited is edited here too, which leaves the time of its folder alone.
	if old, err := os.Lstat(real); err == nil && (header.Linkname != "" || !old.Mode().IsRegular() || isHardLink(old)) {
		if err := os.RemoveAll(real); err != nil {
			return err
		}
	}
	if header.Linkname != "" {
		return cmp.Or(os.Symlink(header.Linkname, real), setMetadata(real, header))
	}
	file, err := os.OpenFile(real, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = bounded.Copy(file, content)
	return cmp.Or(err, file.Close(), setMetadata(real, header))
}

// setMetadata sets the owner first, since that clears setuid.
func setMetadata(real string, header *tar.Header) error {
	err := os.Lchown(real, header.Uid, header.Gid)
	if header.Linkname != "" {
		linux.SetTimeAt(linux.AtFDCWD, real, header.ModTime) // not every file system can
		return err
	}
	return cmp.Or(err, syscall.Chmod(real, uint32(header.Mode&0o7777)), linux.SetTimeAt(linux.AtFDCWD, real, header.ModTime))
}

func removeUnlisted(root, folder string, listed map[string]bool) error {
	children, err := os.ReadDir(root + folder)
	for _, child := range children {
		name := path.Join(folder, child.Name())
		if !listed[name] {
			err = cmp.Or(err, os.RemoveAll(root+name))
		}
	}
	return err
}
