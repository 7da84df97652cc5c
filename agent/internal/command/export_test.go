package command

const (
	MaxRunning          = maxRunning
	MaxIDs              = maxIDs
	MaxJournalEntries   = maxJournalEntries
	JournalCommandBytes = journalCommandBytes
	JournalBriefBytes   = journalBriefBytes
)

type JournalLine = journalLine

func (reg *Registry) CountIDs() int { return len(reg.byID) }

func (reg *Registry) LeaveJournalRoom(bytes int) { reg.journal.size = maxJournalBytes - bytes }

// IsBlocked says whether a request is in the middle of a write.
func (f *Stdin) IsBlocked() bool { return f.delivered.Load() > 0 && len(f.turn) > 0 }
