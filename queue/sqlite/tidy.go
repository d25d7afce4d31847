package sqlite

import (
	"database/sql"
	"fmt"
	"time"
)

const (
	// tidyDelay is how long a deleted request stays in the log.
	tidyDelay = time.Second

	// Other writers wait for each of these.
	maxRewritten = 32 << 20
	pagesPerStep = 2048
	briefly      = 100 * time.Millisecond

	rewriteRate          = 256 << 10 // bytes a second, on average
	pagesPerStepWhenFull = 32        // each may put several pages in the log
	incrementalVacuum    = 2         // a value of PRAGMA auto_vacuum
)

// tidy rids the files of what has been deleted. SQLite overwrites that with zeros,
// but the log keeps the pages as they were, and the database its size. Tidy takes
// one step, and returns the wait before the next, which is due if w is still untidy.
//
// Nobody is told of a failure. The step is tried again, and a write that meets the
// same trouble reports it.
func (w *writer) tidy() (wait time.Duration) {
	if w.err = w.damage; w.err != nil {
		w.untidy = false
		return 0
	}
	pages, free := w.pragma("page_count"), w.pragma("freelist_count")
	canShrink := w.pragma("auto_vacuum") == incrementalVacuum
	live := (pages - free) * w.pageSize
	wantsRewrite := (w.deleted || !canShrink) && live <= maxRewritten
	rested := time.Since(w.rewritten) >= time.Duration(live)*time.Second/rewriteRate
	if wantsRewrite && (rested || w.closing.Err() != nil) && w.rewrite(live) {
		wantsRewrite, free = false, 0
	}
	// A few free pages are soon used again.
	if w.shrinking = canShrink && free > 0 && (w.shrinking || w.full || free > pages/4) && w.shrink(free); w.shrinking {
		return 0
	}
	w.untidy = !w.emptyLog() || wantsRewrite
	return tidyDelay
}

// rewrite builds the database anew from what it holds. Only that removes the copy
// which SQLite now and then leaves of a row that it moves to another page. It also
// clears a file of a program that did not erase, and makes it one that can shrink.
func (w *writer) rewrite(live int64) bool {
	w.rewritten = time.Now()
	if w.full && !w.emptyLog() {
		// A failure may leave the log with all the room, so the database must need none.
		if busy, err := w.checkpoint(); busy || err != nil || live > workingRoom/2 {
			return false
		}
		w.spare.release(live + roomStep)
	}
	w.command(fmt.Sprintf("PRAGMA auto_vacuum = %d; VACUUM", incrementalVacuum))
	w.deleted = w.deleted && w.err != nil
	return w.err == nil
}

// shrink cuts some of the free pages off the database, and reports whether to go on.
func (w *writer) shrink(free int64) (more bool) {
	var step int64
	err := w.applyAlone(change{apply: func(w *writer) {
		if step = pagesPerStep; w.full { // as it may be only on a second try
			step = pagesPerStepWhenFull
		}
		w.command(fmt.Sprintf("PRAGMA incremental_vacuum(%d)", step))
	}})
	return err == nil && free > step
}

// checkpoint waits only briefly for a reader, which may be a backup of minutes.
func (w *writer) checkpoint() (busy bool, err error) {
	w.setPatience(briefly)
	defer w.setPatience(lockPatience)
	w.query(func(rows *sql.Rows) error { return rows.Scan(&busy, new(int), new(int)) }, "PRAGMA wal_checkpoint(TRUNCATE)")
	return busy, w.err
}

// setPatience sets how long a lock is waited for, and forgets the last failure.
func (w *writer) setPatience(d time.Duration) {
	w.err = w.damage
	w.command(fmt.Sprintf("PRAGMA busy_timeout = %d", d.Milliseconds()))
}

func (w *writer) noteDeletion() {
	w.deleted, w.untidy = true, true
	w.shrinking = w.shrinking || w.full // the pages that it frees are then not zeroed
}
