package hedge

import (
	"context"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/method"
	"github.com/rebound/rebound/internal/respbody"
)

// A race is an attempt and its copy. The first runs on the caller's goroutine and
// the copy on a timer's, so an attempt that is answered in time starts none.
type race struct {
	next  rebound.Next
	host  *entry
	first leg

	winner   atomic.Pointer[leg]
	finished atomic.Int32 // legs
	copying  sync.WaitGroup
	panicked any // what the copy panicked with

	mu     sync.Mutex
	second *leg // nil unless a copy was sent
	closed bool // to a copy that has not started
}

// A leg is one of the two attempts. Its request shares nothing that the caller
// may change later, because net/http can go on reading one that it has given up.
type leg struct {
	req    http.Request
	url    url.URL
	cancel context.CancelFunc

	result rebound.Attempt
	place  int32 // 1 or 2 once it has returned
}

func (l *leg) panicked() bool { return l.place == 0 }

func (l *leg) reachedHost() bool {
	return l.result.Outcome != rebound.OutcomeRefused && l.result.Outcome != rebound.OutcomeAborted
}

func (l *leg) prepare(req *http.Request) {
	var ctx context.Context
	ctx, l.cancel = context.WithCancel(req.Context())
	l.req, l.url = *req.WithContext(ctx), *req.URL
	l.req.URL, l.req.Header = &l.url, req.Header.Clone()
}

// run sends req, and a copy if there is a delay and it passes with no result.
func run(req *http.Request, next rebound.Next, host *entry, delay time.Duration) (a rebound.Attempt) {
	if delay == 0 {
		return next.Send(req)
	}
	r := &race{next: next, host: host}
	r.first.prepare(req)
	timer := time.AfterFunc(delay, func() { r.sendCopy(req) })
	defer func() { // also in a panic, which must not leave a copy behind
		timer.Stop()
		a = r.finish()
	}()
	r.send(&r.first, next)
	return a
}

func (r *race) send(l *leg, next rebound.Next) {
	l.result = next.Send(&l.req)
	l.place = r.finished.Add(1)
	if good(&l.result) {
		r.winner.CompareAndSwap(nil, l)
	}
}

// finish follows the first leg. It waits for the copy, if there is one, and
// returns the result that stands.
func (r *race) finish() rebound.Attempt {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()

	kept := &r.first
	if r.second != nil {
		if r.winner.Load() == kept || kept.panicked() {
			r.second.cancel()
		}
		r.copying.Wait()
		var lost *leg
		kept, lost = r.settle()
		respbody.Discard(lost.result.Response)
		lost.cancel()
	}
	respbody.OnDone(kept.result.Response, kept.cancel) // the context governs the body too
	if r.panicked != nil {
		panic(r.panicked)
	}
	return kept.result
}

func (r *race) sendCopy(req *http.Request) {
	next, ok := r.startCopy(req)
	if !ok {
		return
	}
	defer r.copying.Done()
	defer func() {
		// Nothing could recover it on this goroutine, so it goes to the caller's.
		if r.panicked = recover(); r.panicked != nil {
			r.first.cancel()
		}
	}()
	r.send(r.second, next)
	won := r.winner.Load() == r.second
	if won {
		r.first.cancel()
	}

	r.host.Lock()
	defer r.host.Unlock()
	s := &r.host.State
	if r.second.result.Outcome == rebound.OutcomeRefused {
		next.GiveBack()
		s.tokens++
		return
	}
	s.hedges++
	if won {
		s.wins++
	}
}

// startCopy pays for a copy, if the first attempt is still under way.
func (r *race) startCopy(req *http.Request) (next rebound.Next, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed || req.Context().Err() != nil {
		return next, false
	}
	r.host.Lock()
	defer r.host.Unlock()
	if r.host.State.tokens < 1 {
		return next, false
	}
	if next, ok = r.next.Hedge(); ok {
		r.host.State.tokens--
		r.second = new(leg)
		r.second.prepare(req)
		r.copying.Add(1)
	}
	return next, ok
}

// settle says whose result stands, once both legs have ended. Without a winner it
// is the later, of those that reached the host. But a write that may have been applied
// comes before its twin's answer, which it may have caused.
func (r *race) settle() (kept, lost *leg) {
	kept, lost = &r.first, r.second
	switch winner := r.winner.Load(); {
	case kept.panicked():
	case lost.panicked(), winner == lost:
		return lost, kept
	case winner == nil && lost.reachedHost():
		if !kept.reachedHost() || lost.place > kept.place {
			kept, lost = lost, kept
		}
		if lost.reachedHost() && lost.result.MaybeApplied && !kept.result.MaybeApplied {
			kept, lost = lost, kept
		}
		if lost.reachedHost() {
			kept.result.RetryAfter = max(kept.result.RetryAfter, lost.result.RetryAfter)
		}
	}
	return kept, lost
}

// good reports whether a is a result that the other attempt is unlikely to better.
func good(a *rebound.Attempt) bool {
	switch {
	case a.Outcome != rebound.OutcomeAnswered, a.StatusCode >= 500, a.StatusCode == http.StatusTooManyRequests:
		return false
	case a.StatusCode >= 400:
		return method.Safe(a.Request.Method)
	}
	return true
}
