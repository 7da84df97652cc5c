package main

import (
	"io"
	"os"
	"testing"
)

func TestFollowWritesAsAProgramWould(t *testing.T) {
	c := newCaller(t)
	c.sh("mkdir -p a/b; echo old > a/real; chmod 751 a/real; ln -s ../real a/b/link; ln -s a/b short; ln -s new dangling; ln -s loop loop; mkfifo fifo")
	c.ok("PUT", "/v1/files?path=short/link&follow=1", "new")
	equal(t, c.sh("cat a/real; stat -c ' %a' a/real; readlink a/b/link"), "new 751\n../real\n")
	c.ok("PUT", "/v1/files?path=short/link&follow=1&mode=600", "")
	equal(t, c.sh("stat -c %a a/real"), "600\n")
	c.ok("PUT", "/v1/files?path=dangling&follow=1", "made")
	equal(t, contentOf("new"), "made")
	c.refused(409, "IsADirectory", "PUT", "/v1/files?path=short&follow=1", "x")
	c.refused(422, "Failed", "PUT", "/v1/files?path=loop&follow=1", "x")
	c.refused(422, "Failed", "PUT", "/v1/files?path=fifo&follow=1", "x")
	c.refused(409, "NotADirectory", "PUT", "/v1/files?path=new/below", "x")
	c.refused(409, "NotADirectory", "GET", "/v1/files?path=new/below", "")
}

func TestFilesAsAUser(t *testing.T) {
	needRoot(t)
	c := newCaller(t)
	c.sh("mkdir -m 777 open; echo long old text | tee open/private open/shared shared; chmod 600 open/private; chmod 666 open/shared shared")
	const as = "&user=" + otherUser
	c.ok("PUT", "/v1/files?path=open/new/file"+as, "mine")
	equal(t, c.ok("GET", "/v1/files?path=open/new/file"+as, ""), "mine")
	c.ok("PUT", "/v1/files?path=open/new/file&follow=1", "by root")
	equal(t, c.sh("stat -c %u:%g open/new open/new/file"), "54321:54321\n54321:54321\n")
	c.refused(403, "PermissionDenied", "PUT", "/v1/files?path=closed"+as, "x")
	c.refused(403, "PermissionDenied", "GET", "/v1/files?path=open/private"+as, "")
	c.refused(403, "PermissionDenied", "PUT", "/v1/files?path=open/private&follow=1"+as, "x")
	c.refused(400, "BadRequest", "GET", "/v1/files?path=shared&user=no-such-user", "")
	for _, path := range []string{"open/shared", "shared"} {
		c.ok("PUT", "/v1/files?follow=1&path="+path+as, "new")
		equal(t, c.sh("cat "+path+"; stat -c ' %u %a' "+path), "new 0 666\n")
	}
	equal(t, hasDraft("open"), false)
	equal(t, os.Geteuid(), 0)
}

func TestACutUploadLeavesTheOldContent(t *testing.T) {
	c := newCaller(t)
	c.ok("PUT", "/v1/files?path=file", "old")
	body, status := c.upload("/v1/files?path=file&follow=1")
	io.WriteString(body, "half")
	eventually(t, "there is a draft", func() bool { return hasDraft(".") })
	body.CloseWithError(io.ErrClosedPipe)
	equal(t, <-status, 0)
	eventually(t, "the draft is gone", func() bool { return !hasDraft(".") })
	equal(t, contentOf("file"), "old")
}
