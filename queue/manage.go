package queue

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/rebound/rebound/internal/idemkey"
	"github.com/rebound/rebound/internal/redact"
)

// An Item describes a request, and is fit to print: it holds no credentials, no
// query string, no body and no header but the idempotency key.
type Item struct {
	ID     string    `json:"id"`
	Method string    `json:"method"` // empty, like URL, if the record is unreadable
	URL    string    `json:"url"`
	Key    string    `json:"key,omitzero"`
	Added  time.Time `json:"added"`
	Progress
}

// describe returns the item for e, whose request is r, or nil if it is unreadable.
func describe(e Entry, r *request) Item {
	item := Item{ID: e.ID, Added: e.Added, Progress: e.Progress}
	if r != nil {
		item.Method, item.URL = r.method, redact.URL(r.url)
		item.Key, _ = idemkey.Find(r.header)
	}
	return item
}

// List yields the requests that match f; all of them for the zero Filter. An
// error ends the sequence. A record that cannot be read is an item whose Error
// says so.
func (q *Queue) List(ctx context.Context, f Filter) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		for e, err := range q.entries(ctx, f) {
			if err != nil {
				yield(Item{}, err)
				return
			}
			r, err := decode(e.Request)
			if err != nil {
				e.Error = redact.Error(err)
			}
			if !yield(describe(e, r), nil) {
				return
			}
		}
	}
}

// entries applies the fields of f that a store does not know.
func (q *Queue) entries(ctx context.Context, f Filter) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for e, err := range q.store.Entries(ctx, Filter{IDs: f.IDs, State: f.State}) {
			if (err != nil || f.matchesHostAndStatus(e)) && !yield(e, err) {
				return
			}
		}
	}
}

// edit calls change with the ids that f stands for in a store, where none means all.
func (q *Queue) edit(ctx context.Context, f Filter, change func(context.Context, []string) ([]string, error)) ([]string, error) {
	if !f.hasHostOrStatus() {
		return change(ctx, f.IDs)
	}
	var ids []string
	for e, err := range q.entries(ctx, f) {
		if err != nil {
			return nil, err
		}
		ids = append(ids, e.ID)
	}
	if len(ids) == 0 {
		return nil, nil
	}
	return change(ctx, ids)
}

var errNoFilter = errors.New("queue: the filter is empty; give ids, a state, hosts or statuses")

// Retry makes the requests that match f due now, with the same id and key. A dead
// letter gets a new start. A pending request keeps its count of deliveries, and is
// left alone if it is being delivered or the store is no [Advancer].
//
// It returns their ids; with an error, those done so far. The zero Filter is
// refused, so that an empty list of ids does not stand for everything.
func (q *Queue) Retry(ctx context.Context, f Filter) (ids []string, err error) {
	if f.isZero() {
		return nil, errNoFilter
	}
	advancer, canAdvance := q.store.(Advancer)
	if f.State == Pending && !canAdvance {
		return nil, fmt.Errorf("queue: the store cannot bring requests forward: %w", errors.ErrUnsupported)
	}
	retry := func(state State, change func(context.Context, []string) ([]string, error)) {
		if only := f; err == nil && (f.State == "" || f.State == state) {
			var done []string
			only.State = state
			done, err = q.edit(ctx, only, change)
			ids = append(ids, done...)
		}
	}
	if canAdvance {
		retry(Pending, advancer.Advance) // first, or it would meet the revived ones
	}
	retry(Dead, q.store.Revive)
	return ids, err
}

// Drop deletes the requests that match f, pending or dead. It returns ids and
// refuses the zero Filter as [Queue.Retry] does.
func (q *Queue) Drop(ctx context.Context, f Filter) ([]string, error) {
	if f.isZero() {
		return nil, errNoFilter
	}
	return q.edit(ctx, f, func(ctx context.Context, ids []string) ([]string, error) {
		return q.store.Remove(ctx, Filter{IDs: ids, State: f.State})
	})
}

// Stats counts the requests of each host.
func (q *Queue) Stats(ctx context.Context) (Stats, error) {
	if counter, ok := q.store.(Counter); ok {
		return counter.Count(ctx)
	}
	stats := Stats{}
	for e, err := range q.store.Entries(ctx, Filter{}) {
		if err != nil {
			return nil, err
		}
		stats.Add(e)
	}
	return stats, nil
}
