package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const (
	maxAccountFileBytes = 8 << 20
	maxAccountLineBytes = 64 << 10
	maxGroups           = 1024
)

// account is a user of the sandbox. A nil account is the agent's, with its environment unchanged.
type account struct {
	name, home string
	uid, gid   uint32
	groups     []uint32
}

// accountFiles are the policy's to change, so they are read within bounds, and only if regular.
type accountFiles struct{ passwd, group string }

var systemAccounts = accountFiles{"/etc/passwd", "/etc/group"}

// ownAccount is remembered, so that it can be asked for whatever becomes of the files.
var ownAccount = sync.OnceValue(func() account {
	own, _ := systemAccounts.findUser(strconv.Itoa(os.Geteuid()))
	own.gid = uint32(os.Getegid())
	return own
})

func findAccount(text string) (*account, error) {
	if text == "" {
		return nil, nil
	}
	return systemAccounts.find(text)
}

// find resolves "user" or "user:group", each a name or a number.
func (files accountFiles) find(text string) (*account, error) {
	user, group, hasGroup := strings.Cut(text, ":")
	who := ownAccount()
	if id, numeric := parseID(user); user != who.name && !(numeric && id == who.uid) {
		var found bool
		if who, found = files.findUser(user); !found {
			return nil, fmt.Errorf("user %q is not in %s", user, files.passwd)
		}
	}
	if hasGroup {
		var found bool
		if who.gid, found = files.findGroup(group); !found {
			return nil, fmt.Errorf("group %q is not in %s", group, files.group)
		}
	}
	if who.credential() != nil {
		who.groups = files.groupsOf(who)
	}
	return &who, nil
}

func (files accountFiles) findUser(user string) (account, bool) {
	id, numeric := parseID(user)
	for fields := range rows(files.passwd, 6) {
		uid, uidValid := parseID(fields[2])
		gid, gidValid := parseID(fields[3])
		if uidValid && gidValid && (numeric && uid == id || !numeric && fields[0] == user) {
			return account{name: fields[0], home: cmp.Or(fields[5], "/"), uid: uid, gid: gid}, true
		}
	}
	if user == "root" || numeric && id == 0 {
		return account{name: "root", home: "/root"}, true
	}
	return account{name: user, home: "/", uid: id, gid: id}, numeric
}

func (files accountFiles) findGroup(group string) (uint32, bool) {
	if id, numeric := parseID(group); numeric {
		return id, true
	}
	for fields := range rows(files.group, 3) {
		if id, valid := parseID(fields[2]); valid && fields[0] == group {
			return id, true
		}
	}
	return 0, group == "root"
}

func (files accountFiles) groupsOf(who account) []uint32 {
	groups := []uint32{who.gid}
	for fields := range rows(files.group, 4) {
		id, valid := parseID(fields[2])
		if valid && len(groups) < maxGroups && slices.Contains(strings.Split(fields[3], ","), who.name) && !slices.Contains(groups, id) {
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
		file, err := openRegular(path, 0)
		if err != nil {
			return
		}
		defer file.Close()
		for line := range records(bufio.NewReaderSize(io.LimitReader(file, maxAccountFileBytes), maxAccountLineBytes), '\n') {
			if fields := strings.SplitN(string(line), ":", 8); len(fields) >= leastFields && fields[0] != "" && !yield(fields) {
				return
			}
		}
	}
}
