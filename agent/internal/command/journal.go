package command

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"time"

	"rollcage.dev/agent/internal/bounded"
)

const (
	maxJournalBytes     = 8 << 20
	maxJournalEntries   = 10_000
	journalCommandBytes = 8 << 10
	// What is kept of each text once the journal is full.
	journalBriefBytes = 256
)

// journalLine has no place for env or stdin, which may hold secrets.
type journalLine struct {
	ID          string    `json:"id"`
	Argv        []string  `json:"argv,omitempty"`
	Script      *string   `json:"script,omitempty"`
	Cwd         string    `json:"cwd"`
	User        string    `json:"user"`
	StartedAt   time.Time `json:"startedAt"`
	Seconds     float64   `json:"seconds"`
	Ended       bool      `json:"ended"`
	ExitCode    int       `json:"exitCode"`
	TimedOut    bool      `json:"timedOut"`
	Cancelled   bool      `json:"cancelled"`
	StartError  string    `json:"startError"`
	Stdout      []byte    `json:"stdout"`
	Stderr      []byte    `json:"stderr"`
	StdoutBytes int64     `json:"stdoutBytes"`
	StderrBytes int64     `json:"stderrBytes"`
}

// journalEntry has a line and a run until the command ends, and from then on only its text.
type journalEntry struct {
	line *journalLine
	run  *Run
	text []byte
}

// journal records the commands in the order of their start. Its limits bind only those that belong
// to another, so that a policy cannot crowd out its grader.
type journal struct {
	mu      sync.Mutex
	entries []*journalEntry
	size    int
	full    bool
	omitted int
}

// begin is nil for a command that is only counted.
func (j *journal) begin(id string, spec *Spec, r *Run) *journalEntry {
	j.mu.Lock()
	defer j.mu.Unlock()
	if r.parent != nil && len(j.entries) >= maxJournalEntries {
		j.omitted++
		return nil
	}
	line := journalLine{ID: id, Argv: spec.Argv, Script: spec.Script, Cwd: spec.Cwd, User: spec.User, StartedAt: r.startedAt.UTC()}
	if spec.Label != "" {
		line.Script = &spec.Label
	}
	line.cutTexts(journalCommandBytes)
	entry := &journalEntry{line: &line, run: r}
	j.entries = append(j.entries, entry)
	return entry
}

func (j *journal) end(entry *journalEntry, report Report) {
	if entry == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	text := j.render(entry, report)
	if entry.run.parent != nil && !j.full && j.size+len(text) > maxJournalBytes {
		j.full = true
		text = j.render(entry, report)
	}
	j.size += len(text)
	*entry = journalEntry{text: text}
}

func (j *journal) render(entry *journalEntry, report Report) []byte {
	line := *entry.line
	line.Seconds, line.Ended, line.ExitCode = report.Seconds, report.Ended, report.ExitCode
	line.TimedOut, line.Cancelled, line.StartError = report.TimedOut, report.Cancelled, report.StartError
	line.StdoutBytes, line.StderrBytes = report.StdoutBytes, report.StderrBytes
	if j.full && entry.run.parent != nil {
		line.cutTexts(journalBriefBytes)
		line.Stdout, line.Stderr = []byte{}, []byte{}
	} else {
		line.Stdout, line.Stderr = entry.run.capture.Excerpts()
	}
	text, _ := json.Marshal(line)
	return text
}

func (line *journalLine) cutTexts(limit int) {
	line.ID, line.Cwd, line.User = bounded.Truncate(line.ID, limit), bounded.Truncate(line.Cwd, limit), bounded.Truncate(line.User, limit)
	if line.Script != nil {
		script := bounded.Truncate(*line.Script, limit)
		line.Argv, line.Script = nil, &script
	}
	var argv []string
	for _, argument := range line.Argv {
		if limit <= 0 {
			break
		}
		argv = append(argv, bounded.Truncate(argument, limit))
		limit -= len(argument) + 1
	}
	line.Argv = argv
}

// WriteJournal writes the commands so far, as JSON Lines.
func (reg *Registry) WriteJournal(w io.Writer) {
	j := &reg.journal
	j.mu.Lock()
	entries, omitted := j.entries, j.omitted
	j.mu.Unlock()
	lines := bufio.NewWriterSize(w, bounded.BufferSize)
	for _, entry := range entries {
		lines.Write(j.textOf(entry))
		lines.WriteByte('\n')
	}
	if omitted > 0 {
		fmt.Fprintf(lines, "{\"omitted\":%d}\n", omitted)
	}
	lines.Flush()
}

func (j *journal) textOf(entry *journalEntry) []byte {
	j.mu.Lock()
	defer j.mu.Unlock()
	if entry.run == nil {
		return entry.text
	}
	return j.render(entry, entry.run.progress())
}
