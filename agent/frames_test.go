package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func TestHeadAndTailHaveTheirTrueOffsets(t *testing.T) {
	c := newCaller(t)
	for limit, want := range map[int64]string{0: "0123456789", 1: "[9]9", 5: "01[7]789", 10: "0123456789", 11: "0123456789"} {
		spec := script("printf 0123456789")
		spec.OutputLimit = limit
		equal(t, c.exec(fmt.Sprint(limit), spec).stdout, want)
	}
	for offset, want := range map[string]string{"1": "[1]1[7]789", "4": "[7]789", "8": "[8]89", "10": "", "9223372036854775807": ""} {
		equal(t, c.exec("5?stdout="+offset, script("echo again")).stdout, want)
	}
}

func TestLongOutputArrivesWhole(t *testing.T) {
	var want strings.Builder
	for i := range 100_000 {
		fmt.Fprintln(&want, i+1)
	}
	spec := script("seq 100000 & seq 100000 >&2; wait")
	spec.Separate, spec.OutputLimit = true, int64(want.Len())
	got := newCaller(t).exec("a", spec)
	equal(t, got.stdout, want.String())
	equal(t, got.stderr, want.String())
}

func TestTheHeadStreamsLiveAndADroppedCallerReattaches(t *testing.T) {
	c := newCaller(t)
	spec := script("mkfifo go; echo ran >> count; echo first; read x < go; echo second")
	response := c.attach("a", spec)
	first, err := readFrame(response.Body)
	check(t, err)
	equal(t, string(first.payload), "first\n")
	response.Body.Close()
	c.sh("echo > go")
	equal(t, c.exec("a?stdout=6", spec).stdout, "[6]second\n")
	equal(t, contentOf("count"), "ran\n")
}

func TestACommandThatHasEndedIsOneResponse(t *testing.T) {
	c := newCaller(t)
	c.exec("a", script("echo hi"))
	if response := c.attach("a", script("echo hi")); response.ContentLength <= 0 {
		t.Errorf("got %+v", response)
	}
}

func TestSilenceBringsAHeartbeat(t *testing.T) {
	t.Parallel()
	c := startAgent(t, nil, "serve")
	got, err := readFrame(c.attach("a", script("exec sleep 600")).Body)
	check(t, err)
	equal(t, got.kind, frameHeartbeat)
	equal(t, c.cancel("a").Cancelled, true)
}

func TestAnEndFrameFitsWhateverTheResult(t *testing.T) {
	hidePythons(t)
	spec := script("head -c 65536 /dev/zero > $R")
	spec.ResultVariable = "R"
	got := newCaller(t).exec("a", spec)
	os.RemoveAll(filepath.Dir(got.Grading.Evidence))
	equal(t, got.ResultError, "too large for a frame")
}

func TestHeadTailAgainstTheWholeStream(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	sizes := rand.New(random)
	for range 200 {
		head, tail := sizes.IntN(3*pageBytes), sizes.IntN(3*pageBytes)
		whole := make([]byte, sizes.IntN(10*pageBytes))
		random.Read(whole)
		kept := newHeadTail(int64(head), int64(tail))
		for rest := whole; len(rest) > 0; {
			n := min(len(rest), sizes.IntN(2*pageBytes))
			kept.write(rest[:n], nil)
			rest = rest[n:]
		}
		if len(whole) > head+tail {
			whole = append(whole[:head], whole[len(whole)-tail:]...)
		}
		equal(t, bytes.Equal(kept.joined(), whole), true)
	}
}

func TestRetentionDropsWhatWasDeliveredFirst(t *testing.T) {
	c := newCaller(t)
	const size = 24 << 20
	spec := script("echo ran >> count; head -c " + strconv.Itoa(size) + " /dev/zero")
	spec.OutputLimit = maxOutputLimit
	c.start("unread", spec)
	c.await("unread")
	c.exec("old", spec)
	c.exec("new", spec)
	eventually(t, "nothing is held", func() bool { return c.all.retention.held.Load() == 0 })
	for id, want := range map[string]int{"unread": size, "old": 0, "new": size} {
		got := c.exec(id, spec)
		equal(t, len(got.stdout), want)
		equal(t, got.StdoutBytes, size)
	}
	equal(t, contentOf("count"), "ran\nran\nran\n")
	equal(t, len(c.await("old").Output), tailBytes)
}

func TestPastTheBudgetAPolicyKeepsLessButItsGraderDoesNot(t *testing.T) {
	c := newCaller(t)
	c.all.retention.held.Store(maxHeldBytes)
	spec := script("head -c 500000 /dev/zero; echo end")
	got := c.drive(commandSpec{}).exec("policy's", spec)
	if len(got.stdout) > 100_000 || !strings.Contains(got.stdout, "[") || !strings.HasSuffix(got.stdout, "end\n") {
		t.Errorf("kept %d bytes", len(got.stdout))
	}
	equal(t, len(c.exec("grader", spec).stdout), 500_004)
}
