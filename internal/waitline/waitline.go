// Package waitline is the line in which attempts wait at the rate limiter and the
// bulkhead. A waiter holds nothing but its place, so one who leaves costs the others nothing.
package waitline

import (
	"container/list"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/rebound/rebound/internal/timing"
)

// A Line is guarded by a lock of its owner's. The zero Line is empty.
type Line struct {
	waiters   list.List
	hangsUpAt time.Duration // how long the caller had waited who last hung up
}

type waiter struct {
	joined, until time.Duration
	place         *list.Element // nil once it has left
	woken         chan struct{}
	served        bool
}

// Len returns the number of waiters.
func (l *Line) Len() int { return l.waiters.Len() }

// Wait joins the line, and reports whether req was served within patience and before its
// caller left. It is called with lock held, and releases it while it waits.
func (l *Line) Wait(req *http.Request, lock sync.Locker, patience time.Duration) (served bool) {
	if l.Len() == 0 {
		l.hangsUpAt = 0
	}
	w := &waiter{joined: timing.Now(), woken: make(chan struct{})}
	w.until, w.place = w.joined+min(patience, timing.Forever/2), l.waiters.PushBack(w)

	lock.Unlock()
	timing.Sleep(req, patience, w.woken)
	lock.Lock()

	if w.place != nil {
		l.remove(w)
		if now := timing.Now(); now < w.until {
			l.hangsUpAt = now - w.joined
		}
	}
	return w.served
}

// Serve lets one waiter go, of a line that is not empty. needed is how long its caller
// must stay to get an answer.
//
// That is the one who has waited longest, unless callers have been hanging up after about
// so long a wait. In a line that is too long every turn would then go to a caller about to
// leave, so the newest goes. One who outstays the others is next again.
func (l *Line) Serve(needed time.Duration) {
	w := waiterAt(l.waiters.Front())
	if left, leeway := l.hangsUpAt-(timing.Now()-w.joined), l.hangsUpAt/10; -leeway < left && left < needed+leeway {
		w = waiterAt(l.waiters.Back())
	}
	w.served = true
	l.remove(w)
}

// Abandoned is for an attempt that got no answer, having waited in line and then been under way
// for so long. A line could otherwise serve each caller just before it hung up, and never learn.
func (l *Line) Abandoned(req *http.Request, waited, underWay time.Duration) {
	if waited > underWay && errors.Is(req.Context().Err(), context.Canceled) {
		l.hangsUpAt = waited + underWay
	}
}

// Pressed reports whether the oldest waiter has used up half of its patience.
func (l *Line) Pressed() bool {
	if l.Len() == 0 {
		return false
	}
	w, now := waiterAt(l.waiters.Front()), timing.Now()
	return now-w.joined > w.until-now || l.hangsUpAt > 0 && now-w.joined > l.hangsUpAt/2
}

// Dismiss ends the wait of those whose patience will not last. wait says how long it
// is from now for a waiter with so many ahead.
func (l *Line) Dismiss(wait func(ahead int) time.Duration) {
	now, ahead := timing.Now(), 0
	for place := l.waiters.Front(); place != nil; {
		w := waiterAt(place)
		if place = place.Next(); wait(ahead) > w.until-now {
			l.remove(w)
		} else {
			ahead++
		}
	}
}

func (l *Line) remove(w *waiter) {
	l.waiters.Remove(w.place)
	w.place = nil
	close(w.woken)
}

func waiterAt(place *list.Element) *waiter {
	w, _ := place.Value.(*waiter)
	return w
}
