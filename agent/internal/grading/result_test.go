package grading_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
)

func TestResultFiles(t *testing.T) {
	agenttest.HidePythons(t)
	c := agenttest.New(t)
	for i, want := range []struct{ script, result, problem string }{
		{"true", "<none>", ""},
		{"printf 0.5 > $R", "0.5", ""},
		{": > $R", "", ""},
		{"mkfifo $R", "<none>", "not a regular file"},
		{"head -c 70000 /dev/zero > $R", "<none>", "larger than"},
	} {
		spec := agenttest.Script(want.script)
		spec.ResultVariable = "R"
		got, result := c.Finish(strconv.Itoa(i), spec), "<none>"
		os.RemoveAll(filepath.Dir(got.Grading.Evidence))
		if got.Result != nil {
			result = *got.Result
		}
		if result != want.result || !strings.Contains(got.ResultError, want.problem) {
			t.Errorf("%s: got %q, %q", want.script, result, got.ResultError)
		}
	}
}
