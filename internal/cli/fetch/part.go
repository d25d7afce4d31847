package fetch

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const (
	partSuffix = ".part"
	lockSuffix = ".lock"

	// knownNames is how many runs can write one file at once under names that a later run
	// looks for. Any more take a random name, which nothing removes if they are killed.
	knownNames = 8

	// Linux gives a larger write larger pages, which in a virtual machine can cost more than
	// all the rest of a download.
	maxWrite = 64 << 10
)

var errTaken = errors.New("the name is taken")

// A part is a download on its way to a regular file: a hidden file beside that, and a lock
// file by which other runs tell it from one that a dead process has left.
type part struct {
	file, lock *os.File
	target     string
	old        fs.FileInfo // of target, if that exists
	journal    *journal    // nil unless a later run may go on with the part
}

// openPart takes over from a run that was killed, if there was one. Unless resume is set,
// the part is empty.
func openPart(target string, old fs.FileInfo, resume bool) (*part, error) {
	lock, err := claimName(target)
	if err != nil {
		return nil, err
	}
	p := &part{lock: lock, target: target, old: old}
	if resume {
		p.file, _ = openOwn(partName(lock), old) // without it there is nothing to go on from
	}
	if p.file == nil {
		perm := fs.FileMode(0o666) // less the umask
		if old != nil {
			perm = 0o600
		}
		_ = os.Remove(partName(lock))
		if p.file, err = os.OpenFile(partName(lock), os.O_RDWR|os.O_CREATE|os.O_EXCL, perm); err != nil {
			release(lock)
			return nil, err
		}
	}
	if old != nil {
		// Some file systems have neither, and only root may give a file away.
		copyOwner(p.file, old)
		_ = p.file.Chmod(old.Mode().Perm())
	}
	if resume {
		p.journal = &journal{file: lock}
	}
	return p, nil
}

func partName(lock *os.File) string { return strings.TrimSuffix(lock.Name(), lockSuffix) + partSuffix }

// claimName returns a locked lock file for target. It prefers one that was abandoned, and
// removes any other such.
func claimName(target string) (lock *os.File, err error) {
	dir, base := filepath.Split(target)
	digest := sha256.Sum256([]byte(base)) // the name itself may leave no room for more
	name := func(id string) string { return fmt.Sprintf("%s.rebound-%x-%s%s", dir, digest[:6], id, lockSuffix) }

	for i := range knownNames {
		if abandoned, err := lockAbandoned(name(fmt.Sprint(i))); err == nil && lock == nil {
			lock = abandoned
		} else if err == nil {
			release(abandoned)
		}
	}
	for i := 0; lock == nil && i < knownNames; i++ {
		lock, _ = lockNew(name(fmt.Sprint(i))) // the last try reports the error
	}
	if lock == nil {
		return lockNew(name(rand.Text()[:10]))
	}
	return lock, nil
}

func lockAbandoned(path string) (*os.File, error) {
	file, err := openOwn(path, nil)
	if err != nil {
		return nil, err
	}
	if tryLock(file) != nil || !isAt(file, path) {
		_ = file.Close()
		return nil, errTaken
	}
	return file, nil
}

// lockNew also succeeds on a file system with no locks, where no other run can lock the file either.
func lockNew(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if errors.Is(tryLock(file), errTaken) || !isAt(file, path) {
		_ = file.Close()
		return nil, errTaken
	}
	if err := os.Remove(partName(file)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		release(file)
		return nil, err
	}
	return file, nil
}

// openOwn opens only what an earlier run could have left. The names can be foreseen, so in
// a shared directory another user may have put a link or a file there.
func openOwn(path string, old fs.FileInfo) (*os.File, error) {
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() || !isOwn(info, old) {
		return nil, cmp.Or(err, errTaken)
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	if opened, err := file.Stat(); err != nil || !os.SameFile(info, opened) {
		_ = file.Close()
		return nil, errTaken
	}
	return file, nil
}

// isAt reports whether path still names file. A lock on a file that its last holder has
// removed keeps nobody out.
func isAt(file *os.File, path string) bool {
	opened, err := file.Stat()
	named, nameErr := os.Lstat(path)
	return err == nil && nameErr == nil && os.SameFile(opened, named)
}

// release removes a lock file and its part.
func release(lock *os.File) {
	_ = os.Remove(partName(lock))
	err := os.Remove(lock.Name())
	_ = lock.Close()
	if err != nil {
		_ = os.Remove(lock.Name()) // Windows removes no file that is open
	}
}

func (p *part) Write(data []byte) (n int, err error) {
	for piece := range slices.Chunk(data, maxWrite) {
		written, err := p.file.Write(piece)
		if n += written; err != nil {
			return n, cannotWrite(p.target, err)
		}
	}
	if p.journal == nil {
		return n, nil
	}
	return n, cannotWrite(p.target, p.journal.add(data))
}

// cut drops what follows the first size bytes, and goes on from there.
func (p *part) cut(size int64) error {
	_, err := p.file.Seek(size, io.SeekStart)
	return cannotWrite(p.target, cmp.Or(err, p.file.Truncate(size)))
}

// kept returns how many bytes of p a later run could go on from. p may be nil.
func (p *part) kept() int64 {
	if p == nil || p.journal == nil {
		return 0
	}
	return p.journal.length.Load()
}

// disown makes sure that no later run goes on from p, which may be nil.
func (p *part) disown() {
	if p.kept() > 0 {
		p.journal.length.Store(0)
	}
}

// replacesContent reports whether a commit would lose anything. An empty file, as mktemp
// makes, only holds the name. p may be nil.
func (p *part) replacesContent() bool { return p != nil && p.old != nil && p.old.Size() > 0 }

func (p *part) commit() error {
	var err error
	if p.replacesContent() {
		err = p.file.Sync() // or a crash could lose the old file and the new one
	}
	if err = cmp.Or(err, p.file.Close()); err == nil {
		err = os.Rename(p.file.Name(), p.target)
	}
	if errors.Is(err, syscall.EBUSY) { // mounted by itself, as into a container
		err = copyOver(p.file.Name(), p.target)
	}
	if err == nil {
		p.disown()
	}
	return cannotWrite(p.target, err)
}

// copyOver gives the file at target the content of that at source.
func copyOver(source, target string) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close() //nolint:errcheck // It is only read.
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return cmp.Or(err, to.Sync(), to.Close())
}

// close leaves p on the disk only if a later run could go on from it.
func (p *part) close() {
	_ = p.file.Close()
	if p.kept() > 0 {
		unlock(p.lock)
		_ = p.lock.Close()
	} else {
		release(p.lock)
	}
}
