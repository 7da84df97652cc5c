package command_test

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/command"
)

func journal(c agenttest.Client) (text string, lines []command.JournalLine) {
	text = c.OK("GET", "/v1/journal", "")
	for line := range strings.Lines(text) {
		lines = append(lines, command.JournalLine{})
		assert.NoError(c, json.Unmarshal([]byte(line), &lines[len(lines)-1]))
	}
	return text, lines
}

func TestTheJournalTellsWhatRan(t *testing.T) {
	c := agenttest.New(t)
	policy := c.Drive(command.Spec{})
	policy.Start("running", agenttest.Script("echo so far; echo $$ > pid; sleep 600"))
	assert.Eventually(t, "it has printed", func() bool { return c.Report("GET", "running", "").StdoutBytes > 0 })
	policy.Exec("long", command.Spec{
		Argv: []string{"sh", "-c", "seq 100000; echo oops >&2; exit 2", strings.Repeat("é", 10_000)}, Separate: true,
		Cwd: ".", Env: map[string]string{"KEY": "secret"}, Stdin: []byte("secret"),
	})
	policy.Exec("labelled", command.Spec{Argv: []string{"true", "secret"}, Label: "shown"})
	text, lines := journal(c)
	if len(lines) != 3 || strings.Contains(text, "secret") || strings.Contains(text, "c2VjcmV0") || strings.Contains(text, "null") {
		t.Fatalf("got %.500s", text)
	}
	running, long, labelled := lines[0], lines[1], lines[2]
	assert.Equal(t, running.ID+" "+string(running.Stdout), "running so far\n")
	assert.Equal(t, [...]bool{running.Ended, long.Ended, long.StartedAt.After(running.StartedAt)}, [...]bool{false, true, true})
	assert.Equal(t, [...]int{long.ExitCode, len(long.Stdout), int(long.StdoutBytes)}, [...]int{2, 2 * (16 << 10), 588895})
	assert.Equal(t, string(long.Stdout[:2])+string(long.Stdout[len(long.Stdout)-7:])+string(long.Stderr), "1\n100000\noops\n")
	assert.Equal(t, len(strings.Join(long.Argv, " ")), command.JournalCommandBytes)
	assert.Equal(t, *labelled.Script+agenttest.JSON(labelled.Argv), "shownnull")
}

func TestAFullJournalKeepsLessButAlwaysTheGrader(t *testing.T) {
	c := agenttest.New(t)
	policy := c.Drive(command.Spec{})
	c.API.Commands.LeaveJournalRoom(100)
	long := agenttest.Script("echo hi #" + strings.Repeat("x", 1000))
	policy.Exec("brief", long)
	for i := range command.MaxJournalEntries + 2 {
		_, held, err := c.API.Commands.Start(strconv.Itoa(i), "policy", &command.Spec{Argv: []string{"\x00"}})
		assert.NoError(t, err)
		c.API.Retention.Release(held, false)
	}
	c.Exec("grader", long)
	text, lines := journal(c)
	assert.Equal(t, len(lines), command.MaxJournalEntries+2)
	brief, grader := lines[0], lines[command.MaxJournalEntries]
	assert.Equal(t, [...]int{len(*brief.Script), len(brief.Stdout), int(brief.StdoutBytes)}, [...]int{command.JournalBriefBytes, 0, 3})
	assert.Equal(t, *grader.Script+string(grader.Stdout), *long.Script+"hi\n")
	assert.Equal(t, strings.HasSuffix(text, "\n{\"omitted\":3}\n"), true)
}
