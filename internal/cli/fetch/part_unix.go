//go:build unix

package fetch

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// tryLock returns errTaken if another has the lock. It lasts until file is closed, or the
// process dies.
func tryLock(file *os.File) error {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return errTaken
	}
	return err
}

// unlock frees the lock at once. After only a Close, a child process that is being
// started would hold it a while longer.
func unlock(file *os.File) { _ = unix.Flock(int(file.Fd()), unix.LOCK_UN) }

// isOwn reports whether a file has one name, and belongs to this user or to the owner of
// old, which may be nil.
func isOwn(info, old fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok || stat.Nlink != 1 {
		return false
	}
	if old != nil {
		if theirs, ok := old.Sys().(*syscall.Stat_t); ok && theirs.Uid == stat.Uid {
			return true
		}
	}
	return int(stat.Uid) == os.Geteuid()
}

// copyOwner gives file the group and the owner of old, as far as it may.
func copyOwner(file *os.File, old fs.FileInfo) {
	if stat, ok := old.Sys().(*syscall.Stat_t); ok {
		_ = file.Chown(-1, int(stat.Gid))
		_ = file.Chown(int(stat.Uid), -1)
	}
}
