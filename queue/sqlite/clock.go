package sqlite

import (
	"context"
	"database/sql"
	"time"

	"github.com/rebound/rebound/queue"
)

// minJump is the smallest change of the system's clock that is taken for a jump.
const minJump = time.Second

// A file that lacks the table starts from the last time that it can vouch for.
const addClock = `CREATE TABLE IF NOT EXISTS clock AS SELECT 0 AS ahead, coalesce(max(added), 0) AS seen FROM entries`

// systemTime is what the system's clock said at t. Tests replace it.
var systemTime = func(t time.Time) time.Time { return t.Round(0) }

// A clock tells the store's own time, in which waits, leases and turns are kept. It
// is the system's time plus an offset in the file, which absorbs the jumps of the
// system's clock, so that a wait lasts as long as it was meant to.
type clock struct {
	now   time.Time // the store's time in the transaction under way
	at    time.Time // the same moment, with its monotonic reading
	ahead time.Duration
	seen  time.Time // the time of the last change to the file, less up to minJump
}

// readClock begins a transaction. A process that was running notices a jump either
// way. One that was not can only tell that time does not run backwards.
func (w *writer) readClock() {
	c := &w.clock
	var ahead, seen int64
	w.query(func(rows *sql.Rows) error { return rows.Scan(&ahead, &seen) }, `SELECT ahead, seen FROM clock`)
	if w.err != nil {
		return
	}
	c.ahead, c.seen = time.Duration(ahead)*time.Microsecond, time.UnixMicro(seen)
	at := time.Now()
	told := systemTime(at).Add(c.ahead)
	now := told
	if counted := c.storeTime(at); !c.at.IsZero() && counted.Sub(told).Abs() > minJump {
		now = counted
	}
	if now.Before(c.seen) {
		now = c.seen
	}
	if c.now, c.at = now, at; !now.Equal(told) {
		c.ahead += now.Sub(told)
		w.saveClock()
	}
}

// markTime ends a transaction that changed something.
func (w *writer) markTime() {
	if w.clock.now.Sub(w.clock.seen) > minJump {
		w.saveClock()
	}
}

func (w *writer) saveClock() {
	w.clock.seen = w.clock.now
	w.exec(`UPDATE clock SET ahead = ?, seen = ?`, w.clock.ahead.Microseconds(), w.clock.seen.UnixMicro())
}

// storeTime converts t, by its monotonic reading if it has one.
func (c *clock) storeTime(t time.Time) time.Time { return c.now.Add(t.Sub(c.at)) }

func (c *clock) dueOf(p queue.Progress) sql.NullInt64 {
	return sql.NullInt64{Int64: c.storeTime(p.Due).UnixMicro(), Valid: p.State == queue.Pending}
}

// readOffset returns how far the store's time is ahead, without taking a lock. The
// table is missing from an older file until that can be written to.
func readOffset(ctx context.Context, db querier) time.Duration {
	var ahead int64
	_ = db.QueryRowContext(ctx, `SELECT ahead FROM clock`).Scan(&ahead)
	return time.Duration(ahead) * time.Microsecond
}
