// Package linux has the system calls and constants that package syscall lacks.
package linux

import (
	"cmp"
	"os"
	"runtime"
	"syscall"
	"time"
	"unsafe"
)

// The values are the same on amd64 and arm64.
const (
	AccessExecute       = 0o1
	AccessWrite         = 0o2
	AccessRead          = 0o4
	AtFDCWD             = -100
	atSymlinkNoFollow   = 0x100
	AtEAccess           = 0x200
	OPath               = 0x200000
	PrSetChildSubreaper = 36
	memfdCloseOnExec    = 1
)

// RawCall acts on the calling thread only, where package syscall would act on all of them.
func RawCall(number, a, b, c uintptr) error {
	_, _, errno := syscall.RawSyscall(number, a, b, c)
	return asError(errno)
}

func asError(errno syscall.Errno) error {
	if errno != 0 {
		return errno
	}
	return nil
}

func SetThreadGroups(groups []uint32) error {
	_, _, errno := syscall.RawSyscall(syscall.SYS_SETGROUPS, uintptr(len(groups)), uintptr(unsafe.Pointer(unsafe.SliceData(groups))), 0)
	return asError(errno)
}

func MemfdCreate(name string) (*os.File, error) {
	number := uintptr(319)
	if runtime.GOARCH == "arm64" {
		number = 279
	}
	text, err := syscall.BytePtrFromString(name)
	if err != nil {
		return nil, err
	}
	fd, _, errno := syscall.Syscall(number, uintptr(unsafe.Pointer(text)), memfdCloseOnExec, 0)
	if errno != 0 {
		return nil, os.NewSyscallError("memfd_create", errno)
	}
	return os.NewFile(fd, name), nil
}

func SymlinkAt(target string, folder int, name string) error {
	from, badTarget := syscall.BytePtrFromString(target)
	to, badName := syscall.BytePtrFromString(name)
	if err := cmp.Or(badTarget, badName); err != nil {
		return err
	}
	_, _, errno := syscall.Syscall(syscall.SYS_SYMLINKAT, uintptr(unsafe.Pointer(from)), uintptr(folder), uintptr(unsafe.Pointer(to)))
	return asError(errno)
}

func ReadlinkAt(folder int, name string) (string, error) {
	text, err := syscall.BytePtrFromString(name)
	if err != nil {
		return "", err
	}
	target := make([]byte, syscall.PathMax)
	n, _, errno := syscall.Syscall6(syscall.SYS_READLINKAT, uintptr(folder), uintptr(unsafe.Pointer(text)), uintptr(unsafe.Pointer(&target[0])), uintptr(len(target)), 0, 0)
	if errno != 0 {
		return "", errno
	}
	return string(target[:n]), nil
}

// SetTimeAt sets the time of a symlink itself, not of its target.
func SetTimeAt(folder int, name string, modified time.Time) error {
	text, err := syscall.BytePtrFromString(name)
	if err != nil {
		return err
	}
	moment := syscall.Timespec{Sec: modified.Unix(), Nsec: int64(modified.Nanosecond())}
	times := [2]syscall.Timespec{moment, moment}
	_, _, errno := syscall.Syscall6(syscall.SYS_UTIMENSAT, uintptr(folder), uintptr(unsafe.Pointer(text)), uintptr(unsafe.Pointer(&times)), atSymlinkNoFollow, 0, 0)
	return asError(errno)
}

// ForbidTracing closes ptrace and /proc/1/mem to the policy, though it has the same user.
func ForbidTracing() error {
	return RawCall(syscall.SYS_PRCTL, syscall.PR_SET_DUMPABLE, 0, 0)
}
