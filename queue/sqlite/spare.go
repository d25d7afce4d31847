package sqlite

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"

	codes "modernc.org/sqlite/lib"
)

const (
	// workingRoom is what the log and its index need for a worker to go on.
	workingRoom = 1 << 20

	// The spare file grows and shrinks by so much, or by multiples of it.
	roomStep = 256 << 10

	// lastRoom is kept from the log even when all else is borrowed.
	lastRoom = 64 << 10
)

var errNoRoom = errors.New("the disk is too full to keep room for the workers")

// isFull reports whether err may come from a lack of room, and left nothing changed.
// SQLite takes a spent quota for a failed write.
func isFull(err error) bool {
	switch extendedCodeOf(err) {
	case codes.SQLITE_FULL, codes.SQLITE_IOERR_WRITE, codes.SQLITE_IOERR_SHMSIZE:
		return true
	}
	return errors.Is(err, errNoRoom)
}

// A spare is the path of a file that only takes up room. Even to delete a request
// SQLite has to write, so on a full disk workers could never free any. They borrow
// from this file, and nothing more is added until it has its size again.
type spare string

func spareOf(database string) spare { return spare(database + "-spare") }

func (s spare) size() int64 { return sizeOf(string(s)) }

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// release gives up n bytes, or all that are left, and reports whether there were any.
func (s spare) release(n int64) bool {
	size := s.size()
	return size > 0 && os.Truncate(string(s), max(size-n, 0)) == nil
}

// grow makes the file size bytes at least, or as large as the disk allows.
func (s spare) grow(size int64) error {
	missing := size - s.size()
	if missing <= 0 {
		return nil
	}
	f, err := os.OpenFile(string(s), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err == nil {
		_, err = io.CopyN(f, rand.Reader, missing) // zeros would take no room on a disk that compresses
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errNoRoom, err)
	}
	return nil
}

// roomNeeded returns the size that the spare file should have.
//
// The log can be used again only once its pages are in the database, so what the
// database has yet to grow by is kept too. So is a share for entries, which grow a
// little when they are claimed and tried.
func (w *writer) roomNeeded() int64 {
	size := w.pragma("page_count") * w.pageSize
	return workingRoom + (max(size-sizeOf(w.file), 0)+size/16)/roomStep*roomStep
}

// keepRoom ends a transaction that changed something. One that adds requests fails
// unless the spare file has its size. Any other goes on with what there is.
func (w *writer) keepRoom(adds bool) {
	size := w.roomNeeded()
	switch {
	case w.err != nil:
	case adds:
		w.err = w.spare.grow(size)
	case w.full:
		_ = w.spare.grow(lastRoom)
	default:
		_ = w.spare.grow(size)
	}
}

// applyAlone applies c in a transaction of its own, and makes room for it if need be.
func (w *writer) applyAlone(c change) error {
	try := func() error { return w.transact(func() bool { c.apply(w); return c.adds }) }
	err := try()
	for room := int64(roomStep); isFull(err); room *= 2 {
		w.untidy = true
		w.emptyLog()
		// The log must not get all of it: to be emptied, it needs room in the database.
		most := w.spare.size() / 2
		last := c.adds || room >= most
		if !c.adds {
			w.spare.release(min(room, most))
		}
		if err = try(); last {
			break
		}
	}
	return err
}

// emptyLog moves the log into the database and cuts it to nothing, and then sets
// the spare file to its size. It reports whether all of that could be done.
func (w *writer) emptyLog() bool {
	busy, err := w.checkpoint()
	for room := int64(roomStep); isFull(err) && w.spare.release(room); room *= 2 {
		busy, err = w.checkpoint()
	}
	size := w.roomNeeded()
	if surplus := w.spare.size() - size; surplus > 0 && w.err == nil {
		w.spare.release(surplus)
	}
	return w.spare.grow(size) == nil && err == nil && !busy
}
