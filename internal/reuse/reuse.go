// Package reuse keeps an attempt off a pooled connection that is likely to fail it: one
// that leads to a broken replica, that a NAT has forgotten, that the server is about to
// close, or that has outlived its lifetime.
//
// It needs no access to the pool. A trace shows each connection before anything is written
// to it, and the attempt then passes it up and is handed another.
package reuse

import (
	"net/http"
	"net/url"
	"time"

	"github.com/rebound/rebound/internal/dial"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/method"
	"github.com/rebound/rebound/internal/timing"
)

// A Result is what an attempt says about the connections to its host.
type Result uint8

// The results of attempts.
const (
	Nothing  Result = iota
	Answered        // in any way but the next
	Failed          // with a 5xx that is worth a retry
	Broke           // the connection or the stream did
	Silent          // until the attempt's or the caller's time ran out
)

const (
	// So many results in a row lead to new connections. One is not enough for HTTP/1, since
	// it would empty a healthy pool. HTTP/2 goes on using the very connection that was silent.
	failuresToRenew = 3
	lossesToRenew   = 2

	// When new connections do not help, as in an outage, they are made ever more rarely.
	freeRenewals     = 3
	firstRenewalGap  = 250 * time.Millisecond
	mostGapDoublings = 5

	// calm is how long a host must go without a failure to be forgotten.
	calm = 10 * time.Second

	never = -timing.Forever
)

// A Tracker knows the hosts of one base transport that have failed lately.
type Tracker struct {
	memo  hostkey.Memo
	hosts *hostkey.Table[host]
}

type host struct {
	failures, losses int // in a row; losses are those that Broke or were Silent
	lastFailure      time.Duration

	renewals    int
	lastRenewal time.Duration
	retireHTTP2 bool // the next attempt passes up the HTTP/2 connection
	retireHTTP1 bool // and every idle HTTP/1 connection

	// Later attempts pass up those that a busy connection kept it from reaching.
	staleBefore time.Duration
}

// NewTracker returns a tracker for the base that has this memo.
func NewTracker(memo hostkey.Memo) *Tracker {
	return &Tracker{memo, hostkey.NewTable(func(e *hostkey.Entry[host]) { e.State.staleBefore = never }, func(*host) hostkey.Worth { return hostkey.Spare })}
}

// Wary reports whether req needs a [Plan]. For a healthy host it takes no lock.
func (t *Tracker) Wary(req *http.Request) bool {
	if e := t.hosts.LockIfKnown(req.URL); e != nil {
		e.Unlock()
		return true
	}
	return dial.Overdue(req.URL) || t.idleLimit(req) > 0
}

// idleLimit is a little under the time for which the host says that it keeps a connection.
// Only a request that may not be repeated needs to keep to it.
func (t *Tracker) idleLimit(req *http.Request) time.Duration {
	if method.Idempotent(req.Method) {
		return 0
	}
	kept := t.memo.KeepAlive(req.URL)
	return kept - min(kept/2, time.Second)
}

// Plan returns which connections req is to pass up, or nil if any will do. maxIdle is the
// user's own limit, or zero. precious says that it is worth a system call not to lose req
// to a connection that the server has just closed.
func (t *Tracker) Plan(req *http.Request, maxIdle time.Duration, precious bool) *Plan {
	if maxIdle == 0 && !precious && !t.Wary(req) {
		return nil
	}
	version, _ := t.memo.Version(req.URL)
	p := &Plan{maxIdle: timing.Forever, staleBefore: never, overdue: dial.TakeOverdue(req.URL), version: version, precious: precious}
	for _, limit := range [...]time.Duration{maxIdle, t.idleLimit(req)} {
		if limit > 0 {
			p.maxIdle = min(p.maxIdle, limit)
		}
	}
	if e := t.hosts.LockIfKnown(req.URL); e != nil {
		defer e.Unlock()
		h := &e.State
		p.staleBefore, p.retireHTTP2 = h.staleBefore, h.retireHTTP2
		if h.retireHTTP1 {
			p.staleBefore, h.staleBefore = timing.Forever, timing.Now()
		}
		h.retireHTTP1, h.retireHTTP2 = false, false
	}
	return p
}

// Note learns from an attempt to the host of u. plan is its own, or nil. inRow is how many
// attempts of its call have now failed there in a row, which the answers to others hide.
func (t *Tracker) Note(u *url.URL, plan *Plan, result Result, inRow int) {
	switch version, answered := t.memo.Version(u); {
	case result == Nothing, answered && version == 0: // a mock has no connections
	case result == Answered:
		t.noteAnswer(u)
	default:
		if plan != nil {
			plan.used.Load().Failed()
		}
		e := t.hosts.Lock(u)
		defer e.Unlock()
		e.State.noteFailure(result, inRow)
	}
}

func (t *Tracker) noteAnswer(u *url.URL) {
	if e := t.hosts.LockIfKnown(u); e != nil {
		defer e.Unlock()
		e.State.failures, e.State.losses = 0, 0
		if timing.Now()-e.State.lastFailure > calm {
			t.hosts.Forget(e)
		}
	}
}

func (h *host) noteFailure(result Result, inRow int) {
	now := timing.Now()
	h.failures, h.lastFailure = h.failures+1, now
	if result != Failed {
		h.losses++
	}
	all := h.failures >= failuresToRenew || inRow%failuresToRenew == 0 || h.losses >= lossesToRenew
	tooSoon := h.renewals >= freeRenewals && now-h.lastRenewal < firstRenewalGap<<min(h.renewals-freeRenewals, mostGapDoublings)
	if tooSoon || !all && result != Silent {
		return
	}
	h.renewals, h.lastRenewal, h.retireHTTP2 = h.renewals+1, now, true
	if all {
		h.retireHTTP1, h.failures, h.losses = true, 0, 0
	}
}
