package main

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

type member struct {
	tar.Header
	content string
}

func plain(name, content string) member {
	return member{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(content))}, content}
}

func folder(name string, mode int64) member {
	return member{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}}
}

func link(name, target string) member {
	return member{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

func tarOf(members ...member) string {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, m := range members {
		writer.WriteHeader(&m.Header)
		io.WriteString(writer, m.content)
	}
	writer.Close()
	return archive.String()
}

// listing gives the sorted names in a whole tar, and the code of its error entry, if any.
func listing(t *testing.T, archive string) (string, string) {
	t.Helper()
	var names []string
	var failure refusal
	check(t, entriesOf(strings.NewReader(archive))(func(header *tar.Header, content io.Reader) error {
		equal(t, failure.Code, "")
		if header.PAXRecords[errorEntryRecord] == "1" && header.Name == errorEntryName {
			return json.NewDecoder(content).Decode(&failure)
		}
		names = append(names, header.Name)
		return nil
	}))
	slices.Sort(names)
	return strings.Join(names, " "), failure.Code
}

func (c caller) expectArchive(query, names, code string) {
	c.Helper()
	gotNames, gotCode := listing(c.T, c.ok("GET", "/v1/archive?"+query, ""))
	if gotNames != names || gotCode != code {
		c.Errorf("%s: got %q %s, want %q %s", query, gotNames, gotCode, names, code)
	}
}

func TestAFolderRoundTrips(t *testing.T) {
	c := newCaller(t)
	c.sh(`mkdir -p from/empty from/locked; ln -s from alias; cd from; printf '\0\377' > locked/data; ln locked/data hard
		printf x > "$(printf 'odd\377')"; echo run > tool; chmod 4751 tool; ln -s missing dangling; mkfifo fifo
		touch -d @1500000000 tool locked; chmod 555 locked`)
	archive := c.ok("GET", "/v1/archive?path=alias", "")
	names, _ := listing(t, archive)
	equal(t, names, "dangling empty/ hard locked/ locked/data odd\xff tool")
	for range 2 {
		c.ok("PUT", "/v1/archive?path=new/to", archive)
		equal(t, c.sh("cd new/to; stat -c '%a %Y' tool locked; readlink dangling; stat -c %h hard; cat hard; ls -A .. empty"),
			"751 1500000000\n555 1500000000\nmissing\n1\n\x00\xff..:\nto\n\nempty:\n")
	}
	c.refused(404, "NotFound", "GET", "/v1/archive?path=missing", "")
	c.refused(409, "NotADirectory", "GET", "/v1/archive?path=from/fifo", "")
	c.refused(409, "NotADirectory", "PUT", "/v1/archive?path=from/tool", archive)
	for _, query := range []string{"", "path=a&include=b", "include=[", "path=from&exclude=", "path=from&limit=x"} {
		c.refused(400, "BadRequest", "GET", "/v1/archive?"+query, "")
	}
	c.sh("chmod -R u+w .")
}

func TestGlobs(t *testing.T) {
	c := newCaller(t)
	c.sh("mkdir -p src/pkg/cache; touch a.py src/b.py src/pkg/c.py src/pkg/cache/d; ln -s src alias; ln -s /proc kernel")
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
		c.expectArchive(query, names, "")
	}
}

func TestAnArchiveThatIsNotWholeSaysSo(t *testing.T) {
	c := newCaller(t)
	c.sh("printf 123 > a; printf 456 > b")
	c.expectArchive("path=.&limit=6", "a b", "")
	c.expectArchive("path=.&limit=5", "a", "TooLarge")
	c.refused(400, "BadRequest", "PUT", "/v1/archive?path=to", c.ok("GET", "/v1/archive?path=.&limit=5", ""))

	archive := newPacker(io.Discard, 0)
	for i := range maxArchiveEntries {
		archive.names[digestOf(strconv.Itoa(i))] = struct{}{}
	}
	_, reason := classify(archive.begin("more", &tar.Header{Name: "more"}))
	equal(t, reason.Code, "TooLarge")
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
		check(t, os.WriteFile("a", make([]byte, 1<<20), 0o644))
		check(t, os.WriteFile("b", nil, 0o644))
		sent := &resizingWriter{size: size}
		archive := newPacker(sent, 1<<30)
		check(t, archive.finish(walker{t.Context(), nil, archive}.walk(selection{folder: "."})))
		names, code := listing(t, sent.String())
		equal(t, names+code, "a b")
	}
}

func TestArchivesAsAUser(t *testing.T) {
	needRoot(t)
	c := newCaller(t)
	const as = "&user=" + otherUser
	c.sh("mkdir -m 777 open; mkdir -m 700 closed; touch open/a open/b; chmod 600 open/b")
	c.refused(403, "PermissionDenied", "GET", "/v1/archive?path=closed"+as, "")
	c.refused(403, "PermissionDenied", "PUT", "/v1/archive?path=closed"+as, tarOf(plain("x", "")))
	c.expectArchive("path=open"+as, "a", "PermissionDenied")
	c.expectArchive("include=**/a"+as, "open/a", "")
	archive := tarOf(folder("locked", 0o555), folder("locked/shut", 0), plain("locked/shut/x", "x"), link("locked/y", "../.."))
	c.refused(400, "BadRequest", "PUT", "/v1/archive?path=open/to"+as, archive[:len(archive)-1024])
	equal(t, namesIn("open"), "a b")
	for range 2 {
		c.ok("PUT", "/v1/archive?path=open/to"+as, archive)
		equal(t, c.sh("cd open/to/locked; stat -c '%u %a' . shut shut/x"), "54321 555\n54321 0\n54321 644\n")
	}
}

func TestUnpackingStaysInsideItsFolder(t *testing.T) {
	c := newCaller(t)
	c.sh(`mkdir -p outside to/inner; echo kept > outside/file; ln -s ../outside to/up; ln -s "$PWD/outside" to/absolute
		ln -s ../outside/file to/replaced; ln -s inner/../inner to/within`)
	outside, _ := filepath.Abs("outside")
	for _, members := range [][]member{
		{plain("../outside/x", "")},
		{plain(outside+"/x", "")},
		{plain("up/x", "")},
		{folder("absolute", 0o700)},
		{link("made", outside), plain("made/x", "")},
		{{Header: tar.Header{Typeflag: tar.TypeLink, Name: "hard", Linkname: "../outside/file"}}},
		{{Header: tar.Header{Typeflag: tar.TypeFifo, Name: "fifo"}}},
	} {
		c.refused(400, "BadRequest", "PUT", "/v1/archive?path=to", tarOf(members...))
	}
	c.ok("PUT", "/v1/archive?path=to", tarOf(plain("replaced", "new"), plain("within/x", "x")))
	equal(t, contentOf("to/replaced")+contentOf("to/inner/x"), "newx")
	equal(t, c.sh("ls outside; cat outside/file; stat -c %a outside"), "file\nkept\n755\n")
	c.refused(409, "IsADirectory", "PUT", "/v1/archive?path=to", tarOf(plain("inner", "")))
	c.refused(409, "NotADirectory", "PUT", "/v1/archive?path=to", tarOf(plain("replaced/x", "")))
	equal(t, hasDraft("to"), false)
}

func TestUnpackingAnywhereFollowsOnlyTheImagesLinks(t *testing.T) {
	c := newCaller(t)
	c.sh(`mkdir real private; ln -s "$PWD/real" image; ln -s made indirect`)
	here, _ := os.Getwd()
	c.ok("PUT", "/v1/archive", tarOf(folder("image", 0o755), plain("image/a", ""), plain(here+"/image/b", "")))
	equal(t, namesIn("real"), "a b")
	for _, members := range [][]member{
		{plain("real/../private/x", "")},
		{link("made", "private"), plain("made/x", "")},
		{link("made", "private"), plain("indirect/x", "")},
		{plain("image/x", ""), link("image", "private")},
	} {
		for range 2 {
			c.refused(400, "BadRequest", "PUT", "/v1/archive", tarOf(members...))
		}
	}
	equal(t, namesIn("private"), "")
}

func TestATarThatIsCutShortLeavesNoFolder(t *testing.T) {
	c := newCaller(t)
	archive := tarOf(plain("a", "first"), plain("b", strings.Repeat("x", 512)))
	for length := 0; length < len(archive); length += 256 {
		c.refused(400, "BadRequest", "PUT", "/v1/archive?path=to", archive[:length])
	}
	equal(t, namesIn("."), "")
}

func TestARetryMayOvertakeItsFirstCopy(t *testing.T) {
	c := newCaller(t)
	dated := plain("dir/a", "content")
	dated.ModTime = time.Unix(1500000000, 0)
	archive := tarOf(folder("dir", 0o750), dated, link("b", "dir/a"))
	first, status := c.upload("/v1/archive?path=to")
	io.WriteString(first, archive[:1024])
	eventually(t, "there is a draft", func() bool { return hasDraft(".") })
	c.ok("PUT", "/v1/archive?path=to", archive)
	io.WriteString(first, archive[1024:])
	first.Close()
	equal(t, <-status, 200)
	equal(t, c.sh("ls -A; cat to/b; stat -c ' %Y' to/dir/a"), "to\ncontent 1500000000\n")
}
