package flow

import (
	"container/list"
	"time"

	"github.com/rebound/rebound/internal/method"
)

// A check tests the word that nothing is left of a quota. That word may be wrong, or
// be about another path or a credential that cannot be seen here. So it can make a call
// wait, but refuses one only when probes confirm it.
type check struct {
	next      time.Duration // when another probe may go
	confirmed bool
}

func (q *quota) checkFor(w *waiter) *check {
	if q.covers(w.call.req.URL.Path) {
		return &q.checks[0]
	}
	return &q.checks[1]
}

// outlasts reports whether w will have left before there is a request for it.
func (q *quota) outlasts(w *waiter, now time.Duration) bool {
	return q.spentUntil() > max(w.until, now)
}

// refuses reports whether w has no reason to stay in line.
func (q *quota) refuses(w *waiter, now time.Duration) bool {
	return q.outlasts(w, now) && q.checkFor(w).confirmed
}

// probeDue returns when w may go although nothing is said to be left. That is for a
// call that loses nothing by trying: one that cannot wait for the reset, or a read of
// a section that may have its own quota.
func (q *quota) probeDue(w *waiter, now time.Duration) time.Duration {
	if q.spentUntil() <= now {
		return never
	}
	req, check := w.call.req, q.checkFor(w)
	if q.outlasts(w, now) || !check.confirmed && !q.covers(req.URL.Path) && method.Safe(req.Method) {
		return check.next
	}
	return never
}

// spend returns the check that the attempt of w is a probe for, or nil.
func (q *quota) spend(w *waiter, now time.Duration) *check {
	if q.spentUntil() <= now {
		return nil
	}
	check := q.checkFor(w)
	check.next = now + longestHold
	return check
}

// judgeQuota takes in the result of a probe. A figure that it contradicts would soon be
// heard again from the same path or credential, so none is taken until its reset.
func (l *lane) judgeQuota(check *check, r Result, now time.Duration) {
	q := &l.quota
	switch until := q.spentUntil(); {
	case until <= now:
	case r.Outcome == TooMany, r.Quota.Reset > 0 && r.Quota.Remaining == 0:
		check.confirmed = true
		l.dismissRefused(&l.firsts, now)
		l.dismissRefused(&l.repeats, now)
	case r.Outcome == Answered:
		*q = quota{distrustUntil: min(until, now+quotaMemory)}
	}
}

func (l *lane) dismissRefused(part *list.List, now time.Duration) {
	for place := part.Front(); place != nil; {
		w, _ := place.Value.(*waiter)
		if place = place.Next(); l.quota.refuses(w, now) {
			l.remove(w)
		}
	}
}
