package queue

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rebound/rebound"
)

const (
	pollInterval  = 100 * time.Millisecond
	shutdownGrace = 5 * time.Second
	storeTimeout  = 30 * time.Second // for a write that must outlast its caller's context
)

var reconnectBackoff = rebound.Exponential(100*time.Millisecond, 2).Cap(5 * time.Second).Jitter(0.2)

// Work delivers requests until ctx ends, and then returns its error. Deliveries
// under way get five more seconds; those cut off go back to the store uncounted.
//
// It rides out a store that is full, locked or out of reach, and gives up only on
// [ErrFormat]. Any number of workers may share a store.
func (q *Queue) Work(ctx context.Context) error { return q.work(ctx, false) }

// Drain is like [Queue.Work], but returns nil once nothing is pending. It waits
// for requests that are due later. Dead letters do not hold it up.
func (q *Queue) Drain(ctx context.Context) error { return q.work(ctx, true) }

func (q *Queue) work(ctx context.Context, untilEmpty bool) error {
	slots := newSlots(q.cfg) // what they know of hosts outlasts a lost connection
	for failures := 1; ; failures++ {
		began := time.Now()
		err := q.consume(ctx, slots, untilEmpty)
		switch {
		case err == nil, errors.Is(err, ErrFormat):
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		case time.Since(began) > time.Minute:
			failures = 1
		}
		wait := reconnectBackoff(failures)
		q.cfg.Logger.WarnContext(ctx, "the store failed", "error", errorText(err), "wait", wait.Round(time.Millisecond))
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// consume works through one consumer, until it fails or the work is over.
func (q *Queue) consume(ctx context.Context, slots *slots, untilEmpty bool) error {
	consumer, err := q.store.Consume(ctx, q.cfg.Concurrency)
	if err != nil {
		return err
	}
	defer consumer.Close()
	w := newWorker(ctx, q, slots)
	defer w.stop()

	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	for ctx.Err() == nil {
		if err := w.fill(ctx, consumer); err != nil {
			return err
		}
		if untilEmpty && len(slots.taken) == 0 {
			if empty, err := consumer.Empty(ctx); empty || err != nil {
				return err
			}
		}
		select {
		case done := <-w.done:
			slots.release(done)
		case <-consumer.Ready():
		case <-poll.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// A worker runs the deliveries of one consumer.
type worker struct {
	queue   *Queue
	ctx     context.Context // outlasts the caller's by the grace period
	abort   context.CancelFunc
	slots   *slots
	done    chan *slot
	running sync.WaitGroup
}

func newWorker(ctx context.Context, q *Queue, slots *slots) *worker {
	w := &worker{queue: q, slots: slots, done: make(chan *slot, slots.total)}
	w.ctx, w.abort = context.WithCancel(context.WithoutCancel(ctx))
	return w
}

// fill starts the deliveries that are due and have room.
func (w *worker) fill(ctx context.Context, consumer Consumer) error {
	for ctx.Err() == nil {
		w.releaseDone()
		round := w.slots.newRound()
		if round.free == 0 {
			break
		}
		claims, err := consumer.Claim(ctx, round.admit)
		if err != nil {
			return err
		}
		for _, c := range claims {
			w.start(c)
		}
		if len(claims) == 0 || !round.shortOfBytes {
			break
		}
	}
	return nil
}

func (w *worker) releaseDone() {
	for len(w.done) > 0 {
		w.slots.release(<-w.done)
	}
}

func (w *worker) start(c Claim) {
	slot := w.slots.take(c.Entry)
	w.running.Go(func() {
		defer func() { w.done <- slot }()
		held, cancel := context.WithCancel(w.ctx)
		defer cancel()
		defer context.AfterFunc(c.Held, cancel)()
		next, answered := w.queue.deliver(held, c.Entry)
		slot.ended, slot.answered = time.Now(), answered

		ctx, cancel := context.WithTimeout(context.WithoutCancel(w.ctx), storeTimeout)
		defer cancel()
		if err := c.Settle(ctx, next); err != nil {
			w.queue.cfg.Logger.WarnContext(ctx, "an outcome was not stored, so the request may be sent again",
				"id", c.ID, "error", errorText(err))
		}
	})
}

func (w *worker) stop() {
	defer w.abort()
	defer time.AfterFunc(shutdownGrace, w.abort).Stop()
	w.running.Wait()
	w.releaseDone()
}
