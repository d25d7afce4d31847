// Package race sends a copy of an attempt that is late, and picks the result that
// stands. It serves hedges, and the backups of flow control.
package race

import (
	"context"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rebound/rebound/internal/respbody"
)

// A Result is an attempt of type A that has ended, and what a race must know of it.
type Result[A any] struct {
	Attempt  A
	Response *http.Response

	Good         bool // the other attempt is unlikely to do better
	Reached      bool // it got to the host, and was not cut short
	MaybeApplied bool
	RetryAfter   time.Duration
}

// Rules says how to send the two attempts.
type Rules[A any] interface {
	Send(req *http.Request) Result[A]

	// AllowCopy reports whether there is to be a copy. If so, SendCopy and CopyEnded
	// follow. All three run on another goroutine than [Run].
	AllowCopy() bool
	SendCopy(req *http.Request) Result[A]
	CopyEnded(copied A, won bool)
}

// A race is an attempt and its copy. The first runs on the caller's goroutine and
// the copy on a timer's, so an attempt that is answered in time starts none.
type race[A any] struct {
	Rules[A]
	first leg[A]

	winner   atomic.Pointer[leg[A]]
	finished atomic.Int32 // legs
	copying  sync.WaitGroup
	panicked any // what the copy panicked with

	mu     sync.Mutex
	second *leg[A] // nil unless a copy was sent
	closed bool    // to a copy that has not started
}

// A leg is one of the two attempts. Its request shares nothing that the caller
// may change later, because net/http can go on reading one that it has given up.
type leg[A any] struct {
	req    http.Request
	url    url.URL
	cancel context.CancelFunc

	Result[A]
	place int32 // 1 or 2 once it has returned
}

func (l *leg[A]) panicked() bool { return l.place == 0 }

func (l *leg[A]) prepare(req *http.Request) {
	var ctx context.Context
	ctx, l.cancel = context.WithCancel(req.Context())
	l.req, l.url = *req.WithContext(ctx), *req.URL
	l.req.URL, l.req.Header = &l.url, req.Header.Clone()
}

// Copyable reports whether two of req can be under way. A tunnel is not a
// response to race for, and trailers are set once, while one body streams.
func Copyable(req *http.Request) bool {
	return len(req.Header["Upgrade"]) == 0 && req.Method != http.MethodConnect && len(req.Trailer) == 0
}

// Run sends req, and a copy if delay passes with no result. The loser has been
// cancelled and closed when it returns.
func Run[A any](req *http.Request, delay time.Duration, rules Rules[A]) (kept Result[A]) {
	r := &race[A]{Rules: rules}
	r.first.prepare(req)
	timer := time.AfterFunc(delay, func() { r.sendCopy(req) })
	defer func() { // also in a panic, which must not leave a copy behind
		timer.Stop()
		kept = r.finish()
	}()
	r.send(&r.first, rules.Send)
	return kept
}

func (r *race[A]) send(l *leg[A], send func(*http.Request) Result[A]) {
	l.Result = send(&l.req)
	l.place = r.finished.Add(1)
	if l.Good {
		r.winner.CompareAndSwap(nil, l)
	}
}

// finish follows the first leg. It waits for the copy, if there is one, and
// returns the result that stands.
func (r *race[A]) finish() Result[A] {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()

	kept := &r.first
	if r.second != nil {
		if r.winner.Load() == kept || kept.panicked() {
			r.second.cancel()
		}
		r.copying.Wait()
		var lost *leg[A]
		kept, lost = r.settle()
		respbody.Discard(lost.Response)
		lost.cancel()
	}
	respbody.OnDone(kept.Response, kept.cancel) // the context governs the body too
	if r.panicked != nil {
		panic(r.panicked)
	}
	return kept.Result
}

func (r *race[A]) sendCopy(req *http.Request) {
	if !r.startCopy(req) {
		return
	}
	defer r.copying.Done()
	defer func() {
		// Nothing could recover it on this goroutine, so it goes to the caller's.
		if r.panicked = recover(); r.panicked != nil {
			r.first.cancel()
		}
	}()
	r.send(r.second, r.SendCopy)
	won := r.winner.Load() == r.second
	if won {
		r.first.cancel()
	}
	r.CopyEnded(r.second.Attempt, won)
}

// startCopy asks for a copy, if the first attempt is still under way.
func (r *race[A]) startCopy(req *http.Request) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed || req.Context().Err() != nil || !r.AllowCopy() {
		return false
	}
	r.second = new(leg[A])
	r.second.prepare(req)
	r.copying.Add(1)
	return true
}

// settle says whose result stands, once both legs have ended. Without a winner it
// is the later, of those that reached the host. But a write that may have been applied
// comes before its twin's answer, which it may have caused.
func (r *race[A]) settle() (kept, lost *leg[A]) {
	kept, lost = &r.first, r.second
	switch winner := r.winner.Load(); {
	case kept.panicked():
	case lost.panicked(), winner == lost:
		return lost, kept
	case winner == nil && lost.Reached:
		if !kept.Reached || lost.place > kept.place {
			kept, lost = lost, kept
		}
		if lost.Reached && lost.MaybeApplied && !kept.MaybeApplied {
			kept, lost = lost, kept
		}
		if lost.Reached {
			kept.RetryAfter = max(kept.RetryAfter, lost.RetryAfter)
		}
	}
	return kept, lost
}
