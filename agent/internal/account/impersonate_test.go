package account_test

import (
	"os"
	"strings"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/proc"
)

func TestACommandRunsAsAUser(t *testing.T) {
	agenttest.NeedRoot(t)
	c := agenttest.New(t)
	spec := agenttest.Script(`echo $(id -u) $(id -G) $HOME $USER $LOGNAME > /dev/stdout #` + strings.Repeat("x", proc.MaxArgumentBytes))
	spec.User, spec.Env = agenttest.OtherUser+":7", map[string]string{"LOGNAME": "given"}
	got := c.Exec("a", spec)
	assert.Equal(t, got.Stdout, "54321 7 / 54321 given\n")
}

func TestFilesAsAUser(t *testing.T) {
	agenttest.NeedRoot(t)
	c := agenttest.New(t)
	c.Sh("mkdir -m 777 open; echo long old text | tee open/private open/shared shared; chmod 600 open/private; chmod 666 open/shared shared")
	const as = "&user=" + agenttest.OtherUser
	c.OK("PUT", "/v1/files?path=open/new/file"+as, "mine")
	assert.Equal(t, c.OK("GET", "/v1/files?path=open/new/file"+as, ""), "mine")
	c.OK("PUT", "/v1/files?path=open/new/file&follow=1", "by root")
	assert.Equal(t, c.Sh("stat -c %u:%g open/new open/new/file"), "54321:54321\n54321:54321\n")
	c.Refused(403, "PermissionDenied", "PUT", "/v1/files?path=closed"+as, "x")
	c.Refused(403, "PermissionDenied", "GET", "/v1/files?path=open/private"+as, "")
	c.Refused(403, "PermissionDenied", "PUT", "/v1/files?path=open/private&follow=1"+as, "x")
	c.Refused(400, "BadRequest", "GET", "/v1/files?path=shared&user=no-such-user", "")
	for _, path := range []string{"open/shared", "shared"} {
		c.OK("PUT", "/v1/files?follow=1&path="+path+as, "new")
		assert.Equal(t, c.Sh("cat "+path+"; stat -c ' %u %a' "+path), "new 0 666\n")
	}
	assert.Equal(t, agenttest.HasTempFile("open"), false)
	assert.Equal(t, os.Geteuid(), 0)
}
