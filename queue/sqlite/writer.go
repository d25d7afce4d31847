package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/rebound/rebound/queue"
)

// maxBatch bounds how long one transaction keeps other processes waiting.
const maxBatch = 256

var errClosed = errors.New("the store is closed")

// A writer makes all the changes of one Store. Those that arrive during a commit
// share the next, so that many callers pay for one sync of the disk.
type writer struct {
	path     string // as the user gave it, for errors
	file     string
	spare    spare
	pageSize int64
	conn     *sql.Conn
	changes  chan change
	closing  context.Context
	stop     context.CancelFunc
	stopped  chan struct{}

	statements map[string]*sql.Stmt
	clock      clock
	hasClock   bool  // the file is known to have that table
	full       bool  // the spare file lacks some of its size
	changed    bool  // by the transaction under way
	err        error // the first failure of that transaction
	damage     error // once this is met, nothing more is written

	untidy    bool // tidy has work to do
	deleted   bool // since the last rewrite
	shrinking bool
	rewritten time.Time
}

// A change may be applied again, if its transaction failed for lack of room.
type change struct {
	apply func(*writer)
	adds  bool // it must leave the spare room to the workers
	done  chan error
}

func newWriter(path, file string, conn *sql.Conn) *writer {
	w := &writer{
		path: path, file: file, spare: spareOf(file), conn: conn, changes: make(chan change), stopped: make(chan struct{}),
		statements: map[string]*sql.Stmt{},
	}
	w.closing, w.stop = context.WithCancel(context.Background())
	w.pageSize = w.pragma("page_size")
	w.setPatience(briefly)                            // what a lock prevents here is done later
	_ = w.applyAlone(change{apply: func(*writer) {}}) // notices a clock that was set back
	w.tidy()                                          // after a crash, or an older program
	w.setPatience(lockPatience)
	go w.run()
	return w
}

// write applies c in a transaction, and returns nil once that is on disk. If
// ctx ends first, c may yet run, so what it touches must not be read.
func (w *writer) write(ctx context.Context, c change) error {
	done, err := w.submit(ctx, c)
	if err != nil {
		return err
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// writeThrough is write for a change whose results must not go astray. Once the
// change has its place in a transaction, ctx no longer matters.
func (w *writer) writeThrough(ctx context.Context, apply func(*writer)) error {
	done, err := w.submit(ctx, change{apply: apply})
	if err != nil {
		return err
	}
	return <-done
}

func (w *writer) submit(ctx context.Context, c change) (<-chan error, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c.done = make(chan error, 1)
	select {
	case w.changes <- c:
		return c.done, nil
	case <-w.closing.Done():
		return nil, explain(w.path, errClosed)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (w *writer) run() {
	defer close(w.stopped)
	var tidyTime <-chan time.Time
	for wait := tidyDelay; ; {
		if w.untidy && tidyTime == nil {
			tidyTime = time.After(wait)
		}
		select {
		case first := <-w.changes:
			w.commit(first)
		case <-tidyTime:
			tidyTime = nil
			wait = w.tidy()
		case <-w.closing.Done():
			for wait = 0; w.untidy && wait == 0; {
				wait = w.tidy()
			}
			return
		}
	}
}

// commit applies first and whatever else is waiting. They fail or succeed together,
// unless the disk is full.
func (w *writer) commit(first change) {
	batch := []change{first}
	err := w.transact(func() (adds bool) {
		first.apply(w)
		for adds = first.adds; w.err == nil && len(batch) < maxBatch; {
			select {
			case c := <-w.changes:
				c.apply(w)
				batch, adds = append(batch, c), adds || c.adds
			default:
				return adds
			}
		}
		return adds
	})
	for _, c := range batch {
		if isFull(err) {
			c.done <- w.applyAlone(c)
		} else {
			c.done <- err
		}
	}
}

// transact runs apply, which reports whether it added requests, in a transaction.
func (w *writer) transact(apply func() (adds bool)) error {
	w.err = w.damage
	w.exec("BEGIN IMMEDIATE")
	if !w.hasClock {
		w.command(addClock)
	}
	if full := w.spare.size() < w.roomNeeded(); full != w.full && w.err == nil {
		// The zeros over a large request would need as much room in the log. FAST
		// leaves its pages to tidy, which cuts them off.
		w.command("PRAGMA secure_delete = " + map[bool]string{false: "ON", true: "FAST"}[full])
		w.full = full
	}
	w.changed = false // BEGIN repeats the count of the statement before it
	w.readClock()
	if adds := apply(); w.changed {
		w.markTime()
		w.untidy = w.untidy || w.full
		w.keepRoom(adds)
	}
	w.exec("COMMIT")

	err := explain(w.path, w.err)
	if errors.Is(err, queue.ErrFormat) {
		w.damage = w.err
	}
	if err != nil {
		_, _ = w.conn.ExecContext(context.Background(), "ROLLBACK") // SQLite may have done so already
	}
	w.hasClock = w.hasClock || err == nil
	return err
}

func (w *writer) close() error {
	w.stop()
	<-w.stopped
	var errs []error
	for _, stmt := range w.statements {
		if stmt != nil {
			errs = append(errs, stmt.Close())
		}
	}
	return errors.Join(append(errs, w.conn.Close())...)
}
