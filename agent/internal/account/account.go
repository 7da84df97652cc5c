// Package account resolves the sandbox's users and runs work with one user's rights.
package account

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"rollcage.dev/agent/internal/bounded"
	"rollcage.dev/agent/internal/fsutil"
	"rollcage.dev/agent/internal/linux"
)

const (
	maxAccountFileBytes = 8 << 20
	maxAccountLineBytes = 64 << 10
	maxGroups           = 1024
)

// User is a user of the sandbox. A nil one is the agent's, with its environment unchanged.
type User struct {
	Name, Home string
	Uid, Gid   uint32
	groups     []uint32
}

// These are the policy's to change, so they are read within bounds, and only if regular.
var passwdFile, groupFile = "/etc/passwd", "/etc/group"

// Self is remembered, so that it can be asked for whatever becomes of the files.
var Self = sync.OnceValue(func() User {
	own, _ := findUser(strconv.Itoa(os.Geteuid()))
	own.Gid = uint32(os.Getegid())
	return own
})

// Lookup resolves "user" or "user:group", each a name or a number. An empty text gives nil.
func Lookup(text string) (*User, error) {
	if text == "" {
		return nil, nil
	}
	user, group, hasGroup := strings.Cut(text, ":")
	acct := Self()
	if id, numeric := parseID(user); user != acct.Name && !(numeric && id == acct.Uid) {
		var found bool
		if acct, found = findUser(user); !found {
			return nil, fmt.Errorf("user %q is not in %s", user, passwdFile)
		}
	}
	if hasGroup {
		var found bool
		if acct.Gid, found = findGroup(group); !found {
			return nil, fmt.Errorf("group %q is not in %s", group, groupFile)
		}
	}
	if acct.Credential() != nil {
		acct.groups = groupsOf(acct)
	}
	return &acct, nil
}

func findUser(user string) (User, bool) {
	id, numeric := parseID(user)
	for fields := range rows(passwdFile, 6) {
		uid, uidValid := parseID(fields[2])
		gid, gidValid := parseID(fields[3])
		if uidValid && gidValid && (numeric && uid == id || !numeric && fields[0] == user) {
			return User{Name: fields[0], Home: cmp.Or(fields[5], "/"), Uid: uid, Gid: gid}, true
		}
	}
	if user == "root" || numeric && id == 0 {
		return User{Name: "root", Home: "/root"}, true
	}
	return User{Name: user, Home: "/", Uid: id, Gid: id}, numeric
}

func findGroup(group string) (uint32, bool) {
	if id, numeric := parseID(group); numeric {
		return id, true
	}
	for fields := range rows(groupFile, 3) {
		if id, valid := parseID(fields[2]); valid && fields[0] == group {
			return id, true
		}
	}
	return 0, group == "root"
}

// UserName is the number itself, if the id has no name.
func UserName(id uint32) string {
	found, _ := findUser(fmt.Sprint(id))
	return found.Name
}

// GroupName is the same for a group.
func GroupName(id uint32) string {
	for fields := range rows(groupFile, 3) {
		if fields[2] == fmt.Sprint(id) {
			return fields[0]
		}
	}
	return fmt.Sprint(id)
}

func groupsOf(acct User) []uint32 {
	groups := []uint32{acct.Gid}
	for fields := range rows(groupFile, 4) {
		id, valid := parseID(fields[2])
		if valid && len(groups) < maxGroups && slices.Contains(strings.Split(fields[3], ","), acct.Name) && !slices.Contains(groups, id) {
			groups = append(groups, id)
		}
	}
	return groups
}

// parseID refuses the largest value, which the kernel takes for "leave unchanged".
func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil && id != math.MaxUint32
}

func rows(path string, leastFields int) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		file, err := fsutil.OpenRegular(path, 0)
		if err != nil {
			return
		}
		defer file.Close()
		for line := range bounded.Split(bufio.NewReaderSize(io.LimitReader(file, maxAccountFileBytes), maxAccountLineBytes), '\n') {
			if fields := strings.SplitN(string(line), ":", 8); len(fields) >= leastFields && fields[0] != "" && !yield(fields) {
				return
			}
		}
	}
}

const unchangedID = ^uintptr(0)

var agentUID, agentGID = uint32(os.Geteuid()), uint32(os.Getegid())

// The runtime never discards the main thread, so no other goroutine may get it.
func init() { runtime.LockOSThread() }

// Credential is nil when the agent is that user already, and so needs no privilege to act as it.
func (acct *User) Credential() *syscall.Credential {
	if acct == nil || acct.Uid == agentUID && acct.Gid == agentGID {
		return nil
	}
	return &syscall.Credential{Uid: acct.Uid, Gid: acct.Gid, Groups: acct.groups}
}

// Do runs work with the user's rights, on a thread that is discarded afterwards. Goroutines
// that work starts have the agent's rights.
func (acct *User) Do(work func() error) error {
	if acct.Credential() == nil {
		return work()
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		defer func() {
			if problem := recover(); problem != nil { // the server recovers only its own goroutines
				result <- fmt.Errorf("%v", problem)
			}
		}()
		if err := acct.takeOverThread(); err != nil {
			result <- fmt.Errorf("cannot act as user %s: %w", acct.Name, err)
			return
		}
		result <- work()
	}()
	return <-result
}

// takeOverThread leaves the real and saved ids alone, or the user could signal the agent.
func (acct *User) takeOverThread() error {
	defer linux.ForbidTracing() // a change of ids resets it to the machine's default
	if err := linux.SetThreadGroups(acct.groups); err != nil {
		return err
	}
	if err := linux.RawCall(syscall.SYS_SETRESGID, unchangedID, uintptr(acct.Gid), unchangedID); err != nil {
		return err
	}
	return linux.RawCall(syscall.SYS_SETRESUID, unchangedID, uintptr(acct.Uid), unchangedID)
}
