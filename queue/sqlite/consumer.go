package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/rebound/rebound/queue"
)

const (
	leaseTime     = 10 * time.Second
	renewInterval = 2 * time.Second

	maxClaimsWhenFull = 16 // so that they fit a small log
	fullPause         = 100 * time.Millisecond
)

var errLeaseLost = errors.New("the request was dropped, or another worker took it when its lease ran out")

// A lease is a claim on one entry. Every write under it names its token, so a
// worker that has slept through its lease cannot undo the work of the next.
type lease struct {
	seq, token int64
	lose       context.CancelFunc
	expiry     *time.Timer // calls lose, unless a renewal puts it off
}

type consumer struct {
	store    *Store
	sweep    int   // hosts in one claim
	swept    place // how far candidates has looked into the line
	ctx      context.Context
	stop     context.CancelFunc
	renewing sync.WaitGroup

	mu     sync.Mutex
	leases map[*lease]struct{}
}

// Consume implements [queue.Store].
func (s *Store) Consume(_ context.Context, capacity int) (queue.Consumer, error) {
	c := &consumer{store: s, sweep: min(max(capacity, minSwept), maxSwept), leases: map[*lease]struct{}{}}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.renewing.Go(func() {
		for {
			select {
			case <-time.After(renewInterval):
				c.renew()
			case <-c.ctx.Done():
				return
			}
		}
	})
	return c, nil
}

func (c *consumer) Ready() <-chan struct{} { return c.store.ready }

func (c *consumer) Claim(ctx context.Context, admit func(host string) bool) ([]queue.Claim, error) {
	var taken []row
	var until time.Time
	token, answers := rand.Int64(), admissions{admit, map[string]int{}}
	most := maxClaimsWhenFull
	err := c.store.writer.writeThrough(ctx, func(w *writer) {
		taken, until = nil, w.clock.at.Add(leaseTime)
		picked := c.pick(w, w.clock.now.UnixMicro(), answers.fromTheStart())
		if w.full {
			picked = picked[:min(len(picked), most)]
			most = max(most/2, 1) // if this runs again, that many did not fit
		}
		for _, seq := range picked {
			var r row
			w.query(func(rows *sql.Rows) error { return r.scan(rows, w.clock.ahead) }, selectRows+`WHERE seq = ?`, seq)
			w.exec(`UPDATE entries SET due = ?, lease = ? WHERE seq = ?`, w.clock.storeTime(until).UnixMicro(), token, seq)
			taken = append(taken, r)
		}
	})
	if err != nil {
		return nil, err
	}
	claims := make([]queue.Claim, len(taken))
	for i, r := range taken {
		claims[i] = c.hold(r, token, until)
	}
	return claims, nil
}

func (c *consumer) hold(r row, token int64, until time.Time) queue.Claim {
	held, lose := context.WithCancel(c.ctx)
	l := &lease{seq: r.seq, token: token, lose: lose, expiry: time.AfterFunc(time.Until(until), lose)}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leases[l] = struct{}{}
	return queue.Claim{Entry: r.Entry, Held: held, Settle: func(ctx context.Context, p queue.Progress) error {
		defer c.release(l)
		err := c.settle(ctx, l, p)
		for isFull(err) && held.Err() == nil { // another process may have taken the room for a moment
			time.Sleep(fullPause)
			err = c.settle(ctx, l, p)
		}
		return err
	}}
}

func (c *consumer) settle(ctx context.Context, l *lease, p queue.Progress) error {
	var ours bool
	err := c.store.writer.write(ctx, change{apply: func(w *writer) {
		if p.State == queue.Delivered {
			ours = w.exec(`DELETE FROM entries WHERE seq = ? AND lease = ?`, l.seq, l.token)
			w.noteDeletion()
			return
		}
		if w.full && p.State == queue.Pending {
			p.Error = "" // the texts of a whole backlog would use up the room
		}
		ours = w.exec(`UPDATE entries SET due = ?, lease = NULL, deliveries = ?, status = ?, error = ? WHERE seq = ? AND lease = ?`,
			w.clock.dueOf(p), p.Deliveries, p.Status, p.Error, l.seq, l.token)
	}})
	if err == nil && !ours {
		return errLeaseLost
	}
	return err
}

func (c *consumer) release(l *lease) {
	l.expiry.Stop()
	l.lose()
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.leases, l)
}

func (c *consumer) renew() {
	c.mu.Lock()
	leases := slices.Collect(maps.Keys(c.leases))
	c.mu.Unlock()
	if len(leases) == 0 {
		return
	}
	var until time.Time
	ours := make([]bool, len(leases))
	err := c.store.writer.write(c.ctx, change{apply: func(w *writer) {
		until = w.clock.at.Add(leaseTime)
		for i, l := range leases {
			ours[i] = w.exec(`UPDATE entries SET due = ? WHERE seq = ? AND lease = ?`, w.clock.storeTime(until).UnixMicro(), l.seq, l.token)
		}
	}})
	if err != nil {
		return // the next renewal may succeed; if none does, the leases expire
	}
	for i, l := range leases {
		if ours[i] {
			l.expiry.Reset(time.Until(until))
		} else {
			c.release(l)
		}
	}
}

func (c *consumer) Empty(ctx context.Context) (empty bool, err error) {
	err = c.store.db.QueryRowContext(ctx,
		`SELECT NOT EXISTS (SELECT 1 FROM entries INDEXED BY entries_due WHERE due IS NOT NULL)`).Scan(&empty)
	return empty, explain(c.store.path, err)
}

func (c *consumer) Close() {
	c.stop()
	c.renewing.Wait()
}
