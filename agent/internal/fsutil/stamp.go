package fsutil

import (
	"io/fs"
	"syscall"
	"time"
)

const (
	// The kernel stamps files by a clock that can lag by nearly this much.
	ClockTick = 12 * time.Millisecond
	// gVisor's clock and its host's differ by less than this.
	clockSkew = time.Millisecond
)

// Fence returns a time that is after every earlier change to a file, and before every later one.
func Fence() time.Time {
	defer time.Sleep(ClockTick)
	return time.Now().Add(clockSkew)
}

// ChangedAfter goes by the time that no program can set back.
func ChangedAfter(info fs.FileInfo, since time.Time) bool {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix()).After(since)
}

// Stamp stands for a file's content, which would take too long to read.
type Stamp struct {
	Mode     fs.FileMode
	Size     int64
	Inode    uint64
	Modified int64
	// No change that it had seen is dated later than this.
	NotAfter int64
}

func StampOf(info fs.FileInfo) Stamp {
	system := info.Sys().(*syscall.Stat_t)
	notAfter := max(time.Now().Add(clockSkew).UnixNano(), system.Ctim.Nano())
	return Stamp{info.Mode(), info.Size(), system.Ino, info.ModTime().UnixNano(), notAfter}
}

// Matches says whether the file is unchanged. It does not ask for equal times: gVisor swaps its
// own for the host's as its cache fills.
func (s Stamp) Matches(info fs.FileInfo) bool {
	system := info.Sys().(*syscall.Stat_t)
	return s.Mode == info.Mode() &&
		(info.IsDir() || s.Size == info.Size() && s.Inode == system.Ino && system.Ctim.Nano() <= s.NotAfter)
}
