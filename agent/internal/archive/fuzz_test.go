package archive_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/archive"
	"rollcage.dev/agent/internal/fsutil"
)

const fuzzDepth = 4

// staysInTestFolder picks archives that could not leave the test's folder even if every guard failed.
func staysInTestFolder(archive []byte) bool {
	climbs := 0
	for reader := tar.NewReader(bytes.NewReader(archive)); ; {
		header, err := reader.Next()
		if err != nil {
			return true
		}
		climbs += strings.Count(header.Name+"/"+header.Linkname, "..")
		if climbs >= fuzzDepth || filepath.IsAbs(header.Name) || filepath.IsAbs(header.Linkname) {
			return false
		}
	}
}

func describeAllBut(t *testing.T, top, skipped string) string {
	var all strings.Builder
	assert.NoError(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if path == skipped {
			return filepath.SkipDir
		}
		if err == nil {
			fmt.Fprintln(&all, path, info.Mode(), agenttest.ContentOf(path))
		}
		if err == nil && path != filepath.Dir(skipped) {
			fmt.Fprintln(&all, info.ModTime())
		}
		return err
	}))
	return all.String()
}

func FuzzArchive(f *testing.F) {
	for _, members := range [][]agenttest.Member{
		{agenttest.Folder("a", 0o555), agenttest.File("a/b", "content"), agenttest.Link("c", "a/b")},
		{agenttest.Link("a", "../outside"), agenttest.File("a/file", "x")},
		{agenttest.Link("a", "."), agenttest.Link("b", "a/.."), agenttest.Folder("b/outside", 0)},
		{agenttest.File("../outside/file", "x")},
		{agenttest.Folder("up", 0o700)},
		{agenttest.File("absolute/file", "x")},
		{agenttest.File("up", "x"), agenttest.File(strings.Repeat("é", 60), "")},
	} {
		f.Add([]byte(agenttest.Tar(members...)), true)
		f.Add([]byte(agenttest.Tar(members...)), false)
	}
	f.Fuzz(func(t *testing.T, packed []byte, exists bool) {
		if !staysInTestFolder(packed) {
			return
		}
		top := t.TempDir()
		defer fsutil.RemoveAll(top)
		parent := top + strings.Repeat("/in", fuzzDepth)
		target, outside := parent+"/target", parent+"/outside"
		assert.NoError(t, os.MkdirAll(outside, 0o755))
		assert.NoError(t, os.WriteFile(outside+"/file", []byte("kept"), 0o644))
		if exists {
			assert.NoError(t, os.Mkdir(target, 0o755))
			assert.NoError(t, os.Symlink("../outside", target+"/up"))
			assert.NoError(t, os.Symlink(outside, target+"/absolute"))
		}
		before := describeAllBut(t, top, target)
		err := archive.UnpackInto(target, archive.Read(bytes.NewReader(packed)), nil)
		assert.Equal(t, describeAllBut(t, top, target), before)
		_, missing := os.Lstat(target)
		assert.Equal(t, missing == nil, exists || err == nil)
	})
}
