package main

import (
	"context"
	"io/fs"
	"sync"
	"syscall"
	"time"
)

// gVisor's clock and its host's differ by less than this.
const clockSkew = time.Millisecond

// stamp stands for a file's content, which would take too long to read.
type stamp struct {
	mode     fs.FileMode
	size     int64
	inode    uint64
	modified int64
	// No change that it had seen is dated later than this.
	settled int64
}

func stampOf(info fs.FileInfo) stamp {
	system := info.Sys().(*syscall.Stat_t)
	settled := max(time.Now().Add(clockSkew).UnixNano(), system.Ctim.Nano())
	return stamp{info.Mode(), info.Size(), system.Ino, info.ModTime().UnixNano(), settled}
}

// holdsFor does not ask for equal times: gVisor swaps its own for the host's as its cache fills.
func (s stamp) holdsFor(info fs.FileInfo) bool {
	system := info.Sys().(*syscall.Stat_t)
	return s.mode == info.Mode() &&
		(info.IsDir() || s.size == info.Size() && s.inode == system.Ino && system.Ctim.Nano() <= s.settled)
}

// fileIndex holds what a selection matched, by name.
type fileIndex struct {
	mu     sync.Mutex
	stamps map[string]stamp
	real   map[digest]string // the names, by their real paths
}

func indexFiles(ctx context.Context, wanted selection) (*fileIndex, error) {
	index := &fileIndex{stamps: map[string]stamp{}, real: map[digest]string{}}
	return index, walker{ctx, wanted.exclude, index}.walk(wanted)
}

func (index *fileIndex) has(name string) bool {
	_, found := index.stamps[name]
	return found
}

func (index *fileIndex) add(at place, info fs.FileInfo) error {
	index.stamps[at.name], index.real[digestOf(at.real)] = stampOf(info), at.name
	return nil
}

// renew is for a file that was written again with the content that it had.
func (index *fileIndex) renew(real string, info fs.FileInfo) {
	index.mu.Lock()
	defer index.mu.Unlock()
	if name, found := index.real[digestOf(real)]; found {
		index.stamps[name] = stampOf(info)
	}
}
