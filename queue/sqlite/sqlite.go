// Package sqlite keeps a queue in one SQLite file, without cgo.
//
// Any number of processes on one machine may use the file at once. It must be on
// a local file system, because they share the index of its write-ahead log in
// memory. Every change is synced to disk before it is reported done, and callers
// that write at the same time share one sync.
//
// A worker holds each request under a lease of ten seconds, which it renews. If
// the worker dies, another takes the request when the lease runs out.
//
// A request that is delivered or dropped is erased from the file and its log within
// seconds, and the file shrinks. A file beside it keeps room on the disk, so that
// workers can go on when that is full. It takes 1 MiB plus a sixteenth of the store.
// While the disk is full, the error of a failed delivery is stored only if it makes
// a dead letter.
//
// If the clock is set back while no process has the store open, waits go on from the
// last write. While a request is being delivered, its Due is the end of the lease.
package sqlite

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/rebound/rebound/queue"
)

// Long scans go page by page, so that they hold up no writer and no checkpoint.
const (
	pageRows  = 500
	pageBytes = 8 << 20
)

// A Store is a [queue.Store] in a file.
type Store struct {
	path   string
	db     *sql.DB
	writer *writer
	ready  chan struct{} // wakes a consumer of this process; others poll
	close  func() error
}

// Open opens the store at path, and creates it with mode 0600 if the file is
// missing or empty. Any other file that is not a sound store of a known version is
// refused with [queue.ErrFormat], and left as it is. Damage deep inside a store of
// more than 32 MiB is reported in the same way when it is met.
func Open(ctx context.Context, path string) (*Store, error) {
	file, err := locate(path)
	if err != nil {
		return nil, explain(path, err)
	}
	db, err := openDatabase(ctx, file)
	if isFull(err) { // even reading takes room, for the index of the log
		spareOf(file).release(roomStep)
		db, err = openDatabase(ctx, file)
	}
	if err != nil {
		return nil, explain(path, err)
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, explain(path, errors.Join(err, db.Close()))
	}
	s := &Store{path: path, db: db, writer: newWriter(path, file, conn), ready: make(chan struct{}, 1)}
	s.close = sync.OnceValue(func() error {
		err := errors.Join(s.writer.close(), db.Close())
		_ = spareOf(file).grow(workingRoom) // on a full disk, takes back what the index of the log held
		return explain(path, err)
	})
	return s, nil
}

// Close closes the file. Stop the workers first.
func (s *Store) Close() error { return s.close() }

// Add implements [queue.Store].
func (s *Store) Add(ctx context.Context, e queue.Entry) error { return s.AddAll(ctx, []queue.Entry{e}) }

// AddAll implements [queue.BatchAdder]. It adds all of the entries or none.
func (s *Store) AddAll(ctx context.Context, entries []queue.Entry) error {
	defer s.wake()
	return s.writer.write(ctx, change{adds: true, apply: func(w *writer) {
		for _, e := range entries {
			w.exec(`INSERT INTO entries (id, host, added, due, deliveries, status, error) VALUES (?, ?, ?, ?, ?, ?, ?)`,
				e.ID, e.Host, e.Added.UnixMicro(), w.clock.dueOf(e.Progress), e.Deliveries, e.Status, e.Error)
			w.exec(`INSERT INTO requests VALUES (last_insert_rowid(), ?)`, e.Request)
		}
	}})
}

func (s *Store) wake() {
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

// Entries implements [queue.Store]. The oldest come first.
func (s *Store) Entries(ctx context.Context, f queue.Filter) iter.Seq2[queue.Entry, error] {
	return func(yield func(queue.Entry, error) bool) {
		for after := int64(0); ; {
			page, err := s.page(ctx, f, after)
			if err != nil {
				yield(queue.Entry{}, explain(s.path, err))
			}
			if err != nil || len(page) == 0 {
				return
			}
			for _, r := range page {
				if after = r.seq; !yield(r.Entry, nil) {
					return
				}
			}
		}
	}
}

func (s *Store) page(ctx context.Context, f queue.Filter, after int64) ([]row, error) {
	ahead := readOffset(ctx, s.db)
	condition, args := nextPage(f, after)
	rows, err := s.db.QueryContext(ctx, selectRows+condition, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close() //nolint:errcheck // Nothing was written.
	var page []row
	for size := 0; size < pageBytes && rows.Next(); {
		var r row
		if err := r.scan(rows, ahead); err != nil {
			return nil, err
		}
		page, size = append(page, r), size+len(r.Request)
	}
	return page, rows.Err()
}

// Revive implements [queue.Store].
func (s *Store) Revive(ctx context.Context, ids []string) ([]string, error) {
	defer s.wake()
	f := queue.Filter{IDs: ids, State: queue.Dead}
	return s.edit(ctx, f, `UPDATE entries SET due = (SELECT seen FROM clock), lease = NULL, deliveries = 0`, (*writer).saveClock)
}

// Advance implements [queue.Advancer].
func (s *Store) Advance(ctx context.Context, ids []string) ([]string, error) {
	defer s.wake()
	f := queue.Filter{IDs: ids, State: queue.Pending}
	return s.edit(ctx, f, `UPDATE entries SET due = iif(lease IS NULL, min(due, (SELECT seen FROM clock)), due)`, (*writer).saveClock)
}

// Remove implements [queue.Store]. A delivery under way is cut off within seconds.
func (s *Store) Remove(ctx context.Context, f queue.Filter) ([]string, error) {
	return s.edit(ctx, f, `DELETE FROM entries`, (*writer).noteDeletion)
}

// edit runs first and then statement on the entries that match f, and returns
// their ids.
func (s *Store) edit(ctx context.Context, f queue.Filter, statement string, first func(*writer)) (ids []string, err error) {
	if len(f.IDs) > pageRows { // each page would look all of them up
		for some := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(f.IDs))), pageRows) {
			done, err := s.edit(ctx, queue.Filter{IDs: some, State: f.State}, statement, first)
			if ids = append(ids, done...); err != nil {
				return ids, err
			}
		}
		return ids, nil
	}
	for after := int64(0); ; {
		var page []string
		condition, args := nextPage(f, after)
		err := s.writer.writeThrough(ctx, func(w *writer) {
			page = nil
			first(w)
			w.query(func(rows *sql.Rows) error {
				var r row
				err := rows.Scan(&r.seq, &r.ID)
				page, after = append(page, r.ID), max(after, r.seq)
				return err
			}, statement+` WHERE seq IN (SELECT seq FROM entries `+condition+`) RETURNING seq, id`, args...)
		})
		if err != nil || len(page) == 0 {
			return ids, err
		}
		ids = append(ids, page...)
	}
}

// nextPage returns the end of a SELECT for the entries that match f, from after on.
func nextPage(f queue.Filter, after int64) (string, []any) {
	condition := `WHERE seq > ? AND ? IN ('', iif(due IS NULL, 'dead', 'pending'))`
	args := []any{after, string(f.State)}
	if len(f.IDs) > 0 {
		ids, _ := json.Marshal(f.IDs)
		condition += ` AND id IN (SELECT value FROM json_each(?))`
		args = append(args, string(ids))
	}
	return condition + ` ORDER BY seq LIMIT ?`, append(args, pageRows)
}

// The outer join lets an entry that has lost its request become a dead letter.
const selectRows = `SELECT seq, id, host, added, due, deliveries, status, error, data
	FROM entries LEFT JOIN requests USING (seq) `

type row struct {
	seq int64
	queue.Entry
}

// scan turns the store's time, which is so far ahead, into the system's.
func (r *row) scan(rows *sql.Rows, ahead time.Duration) error {
	var added int64
	var due sql.NullInt64
	err := rows.Scan(&r.seq, &r.ID, &r.Host, &added, &due, &r.Deliveries, &r.Status, &r.Error, &r.Request)
	r.Added, r.State = time.UnixMicro(added), queue.Dead
	if due.Valid {
		r.Due, r.State = time.UnixMicro(due.Int64).Add(-ahead), queue.Pending
	}
	return err
}
