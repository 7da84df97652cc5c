package layer

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/archive"
	"rollcage.dev/agent/internal/fsutil"
)

const image = `mkdir -p etc dev/shm proc opt/a/deep opt/b usr/lib work
echo old >etc/conf; echo $$ >etc/hosts; echo a >opt/a/deep/file; echo b >opt/b/file; echo l >usr/lib/l
ln -s usr/lib lib; find . -exec touch -h -d 2020-01-01 {} +`

// All but the pod's own file, and the times of folders that nothing touched.
const listing = `find . ! -name hosts -printf '%p %y %m %U:%G %T@ %l\n' | sort
find . -type f ! -name hosts -exec sha1sum {} + | sort`

func sh(t *testing.T, folder, script string) string {
	t.Helper()
	shell := exec.Command("sh", "-ec", script)
	shell.Dir = folder
	printed, err := shell.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, printed)
	}
	return string(printed)
}

func newSandbox(t *testing.T) string {
	root := t.TempDir()
	sh(t, root, image)
	return root
}

func treeAt(root string) Tree {
	return Tree{root, []string{"/dev", "/dev/shm", "/etc/hosts"}}
}

func afterSetup(t *testing.T, setup string) Question {
	asked := Question{Tree: treeAt(newSandbox(t)), Since: fsutil.Fence(), Word: "THE_", Endings: []string{"TASK"}, MaxBytes: 1 << 20}
	sh(t, asked.Root, setup)
	return asked
}

func surveyed(t *testing.T, setup string) *Layer {
	found, err := Survey(context.Background(), afterSetup(t, setup))
	assert.NoError(t, err)
	return found
}

func copyInto(t *testing.T, root string, found *Layer) error {
	var packed bytes.Buffer
	assert.NoError(t, found.Pack(&packed))
	return treeAt(root).Apply(archive.Read(&packed))
}

func TestACopyEqualsWhatSetupLeft(t *testing.T) {
	for name, setup := range map[string]string{
		"nothing":     "true",
		"new":         "mkdir -p work/x/y; echo 1 >work/x/y/z; : >empty; echo s >dev/shm/s; ln -s nowhere work/l",
		"edited":      "echo new >etc/conf; touch -d 2020-01-01 etc/conf; echo more >>lib/l",
		"deleted":     "rm -r etc/conf opt/a lib",
		"other kinds": "rm -r etc/conf opt/a lib; mkdir etc/conf lib; echo 1 >lib/l; ln -s b opt/a; rm -r opt/b; echo >opt/b",
		"made again":  "rm -r opt/a; mkdir opt/a",
		"moved":       "mv etc/conf work/; mkdir work/t; echo 1 >work/t/f; mv work/t opt/t",
		"modes":       "chmod 4751 etc/conf; chmod 3770 opt/b; chmod 711 .; chown 12:34 opt/b/file 2>/dev/null || true",
		"odd names":   `echo 1 >"$(printf 'work/\377 \n%0200d' 1)"; echo 2 >machine`,
	} {
		t.Run(name, func(t *testing.T) {
			found, other := surveyed(t, setup), newSandbox(t)
			hosts := sh(t, other, "cat etc/hosts")
			for range 2 {
				assert.NoError(t, copyInto(t, other, found))
				assert.Equal(t, sh(t, other, listing), sh(t, found.root, listing))
			}
			assert.Equal(t, sh(t, other, "cat etc/hosts"), hosts)
		})
	}
}

func TestTheDigestIsOfAllButTimes(t *testing.T) {
	const base = "echo 1 >work/f; ln -s a work/l; "
	digest := surveyed(t, base).Digest
	assert.Equal(t, surveyed(t, base+"touch -d 2001-01-01 work/f").Digest, digest)
	for _, more := range []string{"echo 2 >work/f", "chmod +x work/f", "mv work/f work/g", "ln -sf b work/l", "rm etc/conf"} {
		assert.Equal(t, surveyed(t, base+more).Digest == digest, false)
	}
	assert.Equal(t, surveyed(t, "rm -r opt/a").Digest == surveyed(t, "rm -r opt/b").Digest, false)
}

func TestWhatCannotBeCopiedIsNamed(t *testing.T) {
	for setup, why := range map[string]string{
		"echo 1 >>etc/hosts":           "it changed /etc/hosts, which belongs to the pod",
		"echo 1 >dev/x":                "it changed /dev, which belongs to the pod",
		"mkfifo work/p":                "/work/p is a socket, a pipe or a device",
		"ln etc/conf work/c":           "/etc/conf is a hard link",
		"truncate -s 1048577 work/big": "it wrote more than 1 MiB",
		"truncate -s 262142 work/x; echo THE_SEED >>work/x": "/work/x has the word THE_, and so may read the seed",
	} {
		_, err := Survey(context.Background(), afterSetup(t, setup))
		assert.Equal(t, err.Error(), why)
	}
}

func TestAWordIsFoundInAFileOfTheImage(t *testing.T) {
	asked := afterSetup(t, "echo '$THE_TASK' >opt/a/f; echo '$THE_TASK $THE_$X' >opt/b/file")
	asked.Since = time.Now().Add(time.Hour)
	_, err := Survey(context.Background(), asked)
	assert.Equal(t, err.Error(), "/opt/b/file has the word THE_, and so may read the seed")
}

func TestExtendedAttributesAreNotDropped(t *testing.T) {
	asked := afterSetup(t, "true")
	if syscall.Setxattr(asked.Root+"/etc/conf", "user.a", []byte("b"), 0) != nil {
		t.Skip("this file system has none")
	}
	_, err := Survey(context.Background(), asked)
	assert.Equal(t, err.Error(), "/etc/conf has extended attributes")
}

func TestASurveyEndsWithItsContext(t *testing.T) {
	over, cancel := context.WithCancelCause(context.Background())
	cancel(errors.New("too slow"))
	_, err := Survey(over, afterSetup(t, "true"))
	assert.Equal(t, err.Error(), "too slow")
}

func TestASandboxThatIsUnlikeIsLeftAsItWas(t *testing.T) {
	for setup, differs := range map[string]string{
		"mv opt/a opt/c":                 "true",
		"rm -r opt/b; mv usr/lib opt/b":  "true",
		"echo 1 >etc/new; echo 1 >added": "echo longer >etc/conf",
	} {
		found, other := surveyed(t, setup), newSandbox(t)
		before := sh(t, other, differs+"; "+listing)
		assert.Equal(t, errors.Is(copyInto(t, other, found), apierror.ErrUnlike), true)
		assert.Equal(t, sh(t, other, listing), before)
	}
}

func TestAnotherProcessorAndAShortArchiveAreRefused(t *testing.T) {
	var packed bytes.Buffer
	assert.NoError(t, surveyed(t, "rm etc/conf").Pack(&packed))
	root, text := newSandbox(t), packed.String()
	other := strings.Replace(text, machine(), strings.Repeat("0", len(machine())), 1)
	assert.Equal(t, errors.Is(treeAt(root).Apply(archive.Read(strings.NewReader(other))), apierror.ErrUnlike), true)
	short := strings.NewReader(text[:len(text)-1024])
	assert.Equal(t, errors.Is(treeAt(root).Apply(archive.Read(short)), apierror.ErrBadRequest), true)
	_, err := os.Stat(root + "/etc/conf")
	assert.NoError(t, err)
}
