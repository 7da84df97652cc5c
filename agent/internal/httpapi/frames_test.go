package httpapi_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/httpapi"
	"rollcage.dev/agent/internal/output"
	"rollcage.dev/agent/internal/proc"
)

func TestHeadAndTailHaveTheirTrueOffsets(t *testing.T) {
	c := agenttest.New(t)
	for limit, want := range map[int64]string{0: "0123456789", 1: "[9]9", 5: "01[7]789", 10: "0123456789", 11: "0123456789"} {
		spec := agenttest.Script("printf 0123456789")
		spec.OutputLimit = limit
		assert.Equal(t, c.Exec(fmt.Sprint(limit), spec).Stdout, want)
	}
	for offset, want := range map[string]string{"1": "[1]1[7]789", "4": "[7]789", "8": "[8]89", "10": "", "9223372036854775807": ""} {
		assert.Equal(t, c.Exec("5?stdout="+offset, agenttest.Script("echo again")).Stdout, want)
	}
}

func TestLongOutputArrivesWhole(t *testing.T) {
	var want strings.Builder
	for i := range 100_000 {
		fmt.Fprintln(&want, i+1)
	}
	spec := agenttest.Script("seq 100000 & seq 100000 >&2; wait")
	spec.Separate, spec.OutputLimit = true, int64(want.Len())
	got := agenttest.New(t).Exec("a", spec)
	assert.Equal(t, got.Stdout, want.String())
	assert.Equal(t, got.Stderr, want.String())
}

func TestTheHeadStreamsLiveAndADroppedCallerReattaches(t *testing.T) {
	c := agenttest.New(t)
	spec := agenttest.Script("mkfifo go; echo ran >> count; echo first; read x < go; echo second")
	response := c.Attach("a", spec)
	first, err := agenttest.ReadFrame(response.Body)
	assert.NoError(t, err)
	assert.Equal(t, string(first.Payload), "first\n")
	response.Body.Close()
	c.Sh("echo > go")
	assert.Equal(t, c.Exec("a?stdout=6", spec).Stdout, "[6]second\n")
	assert.Equal(t, agenttest.ContentOf("count"), "ran\n")
}

func TestACommandThatHasEndedIsOneResponse(t *testing.T) {
	c := agenttest.New(t)
	c.Exec("a", agenttest.Script("echo hi"))
	if response := c.Attach("a", agenttest.Script("echo hi")); response.ContentLength <= 0 {
		t.Errorf("got %+v", response)
	}
}

func TestSilenceBringsAHeartbeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // in which time is simulated
		hash := sha256.Sum256([]byte(agenttest.Token))
		api := httpapi.New(proc.NewKiller(false), &output.Retention{}, io.Discard)
		request := httptest.NewRequest("POST", "/v1/commands/a", strings.NewReader(`{"driven": true, "timeoutSeconds": 11}`))
		request.Header.Set("X-Rollcage-Token", agenttest.Token)
		response := httptest.NewRecorder()
		api.Handler(hash[:]).ServeHTTP(response, request)
		for _, isHeartbeat := range []bool{true, true, false} {
			got, err := agenttest.ReadFrame(response.Body)
			assert.NoError(t, err)
			assert.Equal(t, got.Kind == agenttest.FrameHeartbeat, isHeartbeat)
		}
	})
}

func TestAnEndFrameFitsWhateverTheResult(t *testing.T) {
	agenttest.HidePythons(t)
	spec := agenttest.Script("head -c 65536 /dev/zero > $R")
	spec.ResultVariable = "R"
	got := agenttest.New(t).Exec("a", spec)
	os.RemoveAll(filepath.Dir(got.Grading.Evidence))
	assert.Equal(t, got.ResultError, "too large for a frame")
}
