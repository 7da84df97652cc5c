package archive_test

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/archive"
	"rollcage.dev/agent/internal/glob"
)

// listing gives the sorted names in a whole tar, and the code of its error entry, if any.
func listing(t *testing.T, packed string) (string, string) {
	t.Helper()
	var names []string
	var failure apierror.Body
	assert.NoError(t, archive.Read(strings.NewReader(packed))(func(header *tar.Header, content io.Reader) error {
		assert.Equal(t, failure.Code, "")
		if header.PAXRecords[archive.ErrorEntryRecord] == "1" && header.Name == archive.ErrorEntryName {
			return json.NewDecoder(content).Decode(&failure)
		}
		names = append(names, header.Name)
		return nil
	}))
	slices.Sort(names)
	return strings.Join(names, " "), failure.Code
}

func expectArchive(c agenttest.Client, query, names, code string) {
	c.Helper()
	gotNames, gotCode := listing(c.T, c.OK("GET", "/v1/archive?"+query, ""))
	if gotNames != names || gotCode != code {
		c.Errorf("%s: got %q %s, want %q %s", query, gotNames, gotCode, names, code)
	}
}

func TestAFolderRoundTrips(t *testing.T) {
	c := agenttest.New(t)
	c.Sh(`mkdir -p from/empty from/locked; ln -s from alias; cd from; printf '\0\377' > locked/data; ln locked/data hard
		printf x > "$(printf 'odd\377')"; echo run > tool; chmod 4751 tool; ln -s missing dangling; mkfifo fifo
		touch -d @1500000000 tool locked; chmod 555 locked`)
	archive := c.OK("GET", "/v1/archive?path=alias", "")
	names, _ := listing(t, archive)
	assert.Equal(t, names, "dangling empty/ hard locked/ locked/data odd\xff tool")
	for range 2 {
		c.OK("PUT", "/v1/archive?path=new/to", archive)
		assert.Equal(t, c.Sh("cd new/to; stat -c '%a %Y' tool locked; readlink dangling; stat -c %h hard; cat hard; ls -A .. empty"),
			"751 1500000000\n555 1500000000\nmissing\n1\n\x00\xff..:\nto\n\nempty:\n")
	}
	c.Refused(404, "NotFound", "GET", "/v1/archive?path=missing", "")
	c.Refused(409, "NotADirectory", "GET", "/v1/archive?path=from/fifo", "")
	c.Refused(409, "NotADirectory", "PUT", "/v1/archive?path=from/tool", archive)
	for _, query := range []string{"", "path=a&include=b", "include=[", "path=from&exclude=", "path=from&limit=x"} {
		c.Refused(400, "BadRequest", "GET", "/v1/archive?"+query, "")
	}
	c.Sh("chmod -R u+w .")
}

func TestGlobs(t *testing.T) {
	c := agenttest.New(t)
	c.Sh("mkdir -p src/pkg/cache; touch a.py src/b.py src/pkg/c.py src/pkg/cache/d; ln -s src alias; ln -s /proc kernel")
	here, _ := os.Getwd()
	for query, names := range map[string]string{
		"include=*.py":       "a.py",
		"include=**/*.py":    "a.py src/b.py src/pkg/c.py",
		"include=**/**/c.py": "src/pkg/c.py",
		"include=*/b.py":     "src/b.py",
		"include=alias":      "alias",
		"include=alias/*.py&include=alias/pkg/c.py": "alias/b.py alias/pkg/c.py",
		"include=./src//pkg/&include=src/**/c.py":   "src/pkg/ src/pkg/c.py src/pkg/cache/ src/pkg/cache/d",
		"include=src/**&exclude=cache&exclude=b.*":  "src/ src/pkg/ src/pkg/c.py",
		"include=src/pkg/c.py&exclude=src/p*":       "",
		"include=.&exclude=src/&exclude=./kernel":   "a.py alias",
		"path=src&exclude=**/c.py&exclude=pkg/ca*":  "b.py pkg/",
		"path=src&exclude=./c.py&exclude=cache":     "b.py pkg/ pkg/c.py",
		"include=missing/*&include=a.py/x":          "",
		"include=kernel/self/status&include=/proc":  "",
		"include=" + url.QueryEscape(here+"/*.py"):  here + "/a.py",
	} {
		expectArchive(c, query, names, "")
	}
}

func TestAnArchiveThatIsNotWholeSaysSo(t *testing.T) {
	c := agenttest.New(t)
	c.Sh("printf 123 > a; printf 456 > b")
	expectArchive(c, "path=.&limit=6", "a b", "")
	expectArchive(c, "path=.&limit=5", "a", "TooLarge")
	c.Refused(400, "BadRequest", "PUT", "/v1/archive?path=to", c.OK("GET", "/v1/archive?path=.&limit=5", ""))

	packer := archive.NewPacker(io.Discard, 0)
	packer.UseUpEntries()
	_, reason := apierror.Classify(packer.AddRecord("more", nil, "record", "1"))
	assert.Equal(t, reason.Code, "TooLarge")
}

type resizingWriter struct {
	bytes.Buffer
	size int64
}

func (w *resizingWriter) Write(data []byte) (int, error) {
	os.Truncate("a", w.size)
	return w.Buffer.Write(data)
}

func TestAFileThatChangesSizeDoesNotCorruptTheArchive(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, size := range []int64{0, 2 << 20} {
		assert.NoError(t, os.WriteFile("a", make([]byte, 1<<20), 0o644))
		assert.NoError(t, os.WriteFile("b", nil, 0o644))
		sent := &resizingWriter{size: size}
		packer := archive.NewPacker(sent, 1<<30)
		assert.NoError(t, packer.Finish(glob.Selection{Folder: "."}.Walk(t.Context(), packer.Add)))
		names, code := listing(t, sent.String())
		assert.Equal(t, names+code, "a b")
	}
}

func TestArchivesAsAUser(t *testing.T) {
	agenttest.NeedRoot(t)
	c := agenttest.New(t)
	const as = "&user=" + agenttest.OtherUser
	c.Sh("mkdir -m 777 open; mkdir -m 700 closed; touch open/a open/b; chmod 600 open/b")
	c.Refused(403, "PermissionDenied", "GET", "/v1/archive?path=closed"+as, "")
	c.Refused(403, "PermissionDenied", "PUT", "/v1/archive?path=closed"+as, agenttest.Tar(agenttest.File("x", "")))
	expectArchive(c, "path=open"+as, "a", "PermissionDenied")
	expectArchive(c, "include=**/a"+as, "open/a", "")
	archive := agenttest.Tar(agenttest.Folder("locked", 0o555), agenttest.Folder("locked/shut", 0), agenttest.File("locked/shut/x", "x"), agenttest.Link("locked/y", "../.."))
	c.Refused(400, "BadRequest", "PUT", "/v1/archive?path=open/to"+as, archive[:len(archive)-1024])
	assert.Equal(t, agenttest.NamesIn("open"), "a b")
	for range 2 {
		c.OK("PUT", "/v1/archive?path=open/to"+as, archive)
		assert.Equal(t, c.Sh("cd open/to/locked; stat -c '%u %a' . shut shut/x"), "54321 555\n54321 0\n54321 644\n")
	}
}
