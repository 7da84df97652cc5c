package main

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
)

func (c caller) journal() (text string, lines []journalLine) {
	text = c.ok("GET", "/v1/journal", "")
	for line := range strings.Lines(text) {
		lines = append(lines, journalLine{})
		check(c, json.Unmarshal([]byte(line), &lines[len(lines)-1]))
	}
	return text, lines
}

func TestTheJournalTellsWhatRan(t *testing.T) {
	c := newCaller(t)
	policy := c.drive(commandSpec{})
	policy.start("running", script("echo so far; echo $$ > pid; sleep 600"))
	eventually(t, "it has printed", func() bool { return c.report("GET", "running", "").StdoutBytes > 0 })
	policy.exec("long", commandSpec{
		Argv: []string{"sh", "-c", "seq 100000; echo oops >&2; exit 2", strings.Repeat("é", 10_000)}, Separate: true,
		Cwd: ".", Env: map[string]string{"KEY": "secret"}, Stdin: []byte("secret"),
	})
	policy.exec("labelled", commandSpec{Argv: []string{"true", "secret"}, Label: "shown"})
	text, lines := c.journal()
	if len(lines) != 3 || strings.Contains(text, "secret") || strings.Contains(text, "c2VjcmV0") || strings.Contains(text, "null") {
		t.Fatalf("got %.500s", text)
	}
	running, long, labelled := lines[0], lines[1], lines[2]
	equal(t, running.ID+" "+string(running.Stdout), "running so far\n")
	equal(t, [...]bool{running.Ended, long.Ended, long.StartedAt.After(running.StartedAt)}, [...]bool{false, true, true})
	equal(t, [...]int{long.ExitCode, len(long.Stdout), int(long.StdoutBytes)}, [...]int{2, 2 * journalExcerptBytes, 588895})
	equal(t, string(long.Stdout[:2])+string(long.Stdout[len(long.Stdout)-7:])+string(long.Stderr), "1\n100000\noops\n")
	equal(t, len(strings.Join(long.Argv, " ")), journalCommandBytes)
	equal(t, *labelled.Script+asJSON(labelled.Argv), "shownnull")
}

func TestAFullJournalKeepsLessButAlwaysTheGrader(t *testing.T) {
	c := newCaller(t)
	policy := c.drive(commandSpec{})
	c.all.journal.size = maxJournalBytes - 100
	long := script("echo hi #" + strings.Repeat("x", 1000))
	policy.exec("brief", long)
	for i := range maxJournalEntries + 2 {
		_, held, err := c.all.startOnce(strconv.Itoa(i), "policy", &commandSpec{Argv: []string{"\x00"}})
		check(t, err)
		c.all.retention.release(held, false)
	}
	c.exec("grader", long)
	text, lines := c.journal()
	equal(t, len(lines), maxJournalEntries+2)
	brief, grader := lines[0], lines[maxJournalEntries]
	equal(t, [...]int{len(*brief.Script), len(brief.Stdout), int(brief.StdoutBytes)}, [...]int{journalBriefBytes, 0, 3})
	equal(t, *grader.Script+string(grader.Stdout), *long.Script+"hi\n")
	equal(t, strings.HasSuffix(text, "\n{\"omitted\":3}\n"), true)
}
