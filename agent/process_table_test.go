package main

import (
	"os"
	"slices"
	"testing"
)

func TestAProcessKeepsItsMarkerWhileItChangesProgram(t *testing.T) {
	c := newCaller(t)
	check(t, os.WriteFile("again", []byte("exec sh again"), 0o644))
	c.start("a", script("echo $$ > pid; exec sh again"))
	pid := pidIn(t, "pid")
	for range 200 {
		all := readProcesses()
		p := all[slices.IndexFunc(all, func(p processInfo) bool { return p.pid == pid })]
		equal(t, p.marker, c.all.killer.rootMarker+".1")
	}
}
