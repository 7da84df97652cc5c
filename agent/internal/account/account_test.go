package account

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"rollcage.dev/agent/internal/agenttest/assert"
)

func TestAccounts(t *testing.T) {
	t.Chdir(t.TempDir())
	Self() // before the files are swapped
	defer func(passwd, group string) { passwdFile, groupFile = passwd, group }(passwdFile, groupFile)
	passwdFile, groupFile = "passwd", "group"
	noise := strings.Repeat("x", 3*maxAccountLineBytes) + "\nbroken\n"
	assert.NoError(t, os.WriteFile("passwd", []byte(noise+"ann:x:4001:4002::/home/ann:/bin/sh"), 0o644))
	assert.NoError(t, os.WriteFile("group", []byte(noise+"dev:x:50:bo,ann\nops:x:60:anna\n"), 0o644))
	assert.NoError(t, syscall.Mkfifo("fifo", 0o644))
	assert.NoError(t, os.WriteFile("huge", nil, 0o644))
	assert.NoError(t, os.Truncate("huge", 1<<40))
	for text, want := range map[string]string{"ann": "[4002 50]", "4001": "[4002 50]", "ann:ops": "[60 50]", "4001:9": "[9 50]"} {
		who, err := Lookup(text)
		assert.NoError(t, err)
		assert.Equal(t, who.Name+who.Home+fmt.Sprint(who.groups), "ann/home/ann"+want)
	}
	for _, name := range []string{"fifo", "huge", "missing"} {
		passwdFile, groupFile = name, name
		for text, known := range map[string]bool{Self().Name: true, strconv.Itoa(os.Geteuid()): true, "ann": false, "4294967295": false, ":1": false} {
			who, err := Lookup(text)
			if (err == nil) != known || who.Credential() != nil {
				t.Errorf("%s in %s: got %+v, %v", text, name, who, err)
			}
		}
	}
}
