package archive

const (
	ErrorEntryName   = errorEntryName
	ErrorEntryRecord = errorEntryRecord
)

func (p *Packer) UseUpEntries() { p.count = maxArchiveEntries }
