package ratelimit

import (
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/rebound/rebound/internal/evidence"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/retryafter"
	"github.com/rebound/rebound/internal/timing"
	"github.com/rebound/rebound/internal/waitline"
)

// lateness is how late a timer may be without costing a turn.
const lateness = 20 * time.Millisecond

type entry = hostkey.Entry[quota]

// A quota is the rate and the pause of one host, or of one key at a host. A token is
// taken only as an attempt goes, since the bucket cannot take back one that was promised.
type quota struct {
	entry *entry // its lock
	judge evidence.Judge

	bucket   *rate.Limiter
	lastTurn time.Time
	line     waitline.Line
	timer    *time.Timer // for the next turn, while there is a line

	resumeAt time.Time
	paused   bool // as far as the listeners know
	sleepers int  // who wait for the pause to end, with no rate and so no line
}

func (q *quota) unlimited() bool { return q.bucket.Limit() == rate.Inf }

// turn returns when an attempt may go that has so many ahead of it, at from or later.
func (q *quota) turn(from time.Time, ahead int) time.Time {
	// The bucket is given no earlier time than before, or it would gain tokens twice.
	from = later(from, later(q.lastTurn, q.resumeAt))
	if q.unlimited() {
		return from
	}
	missing := float64(ahead+1) - q.bucket.TokensAt(from)
	return from.Add(timing.Scale(time.Second, missing/float64(q.bucket.Limit())))
}

// goNow takes a turn if there is one for an attempt that has just come.
func (q *quota) goNow() bool {
	now := time.Now()
	if q.line.Len() > 0 {
		q.serve(now)
	}
	if q.line.Len() > 0 || q.resumeAt.After(now) || !q.bucket.AllowN(now, 1) {
		return false
	}
	q.lastTurn = now
	return true
}

// untilTurn is the wait of an attempt that joins the line now.
func (q *quota) untilTurn() time.Duration { return time.Until(q.turn(time.Now(), q.line.Len())) }

// await reports whether req got a turn. It does not wait for one that patience will not
// last for. The entry is locked, except during the wait.
func (q *quota) await(req *http.Request, patience time.Duration) bool {
	if q.unlimited() {
		return q.sleepThroughPause(req, patience)
	}
	if patience <= 0 || q.untilTurn() > patience {
		return false
	}
	if q.line.Len() == 0 {
		q.timer = time.AfterFunc(q.untilTurn(), q.tick)
	}
	served := q.line.Wait(req, q.entry, timing.Add(patience, lateness))
	q.serve(time.Now())
	return served
}

// sleepThroughPause ends at a random time soon after the pause, so that the calls which it
// has gathered do not earn another.
func (q *quota) sleepThroughPause(req *http.Request, patience time.Duration) bool {
	q.sleepers++
	defer func() { q.sleepers-- }()
	for began := time.Now(); !q.goNow(); {
		wait := q.untilTurn()
		slack := patience - time.Since(began) - wait
		if slack < 0 {
			return false
		}
		q.entry.Unlock()
		slept := timing.Sleep(req, retryafter.Spread(wait, slack), nil)
		q.entry.Lock()
		if !slept {
			return false
		}
	}
	return true
}

// serve gives out the turns that are due, and sets the timer for the next.
func (q *quota) serve(now time.Time) {
	for q.line.Len() > 0 {
		turn := q.turn(now.Add(-lateness), 0)
		if turn.After(now) {
			q.timer.Reset(turn.Sub(now))
			return
		}
		q.lastTurn = turn
		q.bucket.ReserveN(turn, 1) // not AllowN, which rounding could fail
		q.line.Serve(q.judge.Needed())
	}
	timing.Stop(q.timer)
}

func (q *quota) tick() {
	q.entry.Lock()
	defer q.entry.Unlock()
	q.serve(time.Now())
}

// pause never shortens a pause.
func (q *quota) pause(d time.Duration) {
	now := time.Now()
	q.resumeAt, q.paused = later(q.resumeAt, now.Add(d)), true
	q.line.Dismiss(func(ahead int) time.Duration { return q.turn(now, ahead).Sub(now) })
}

func (q *quota) waiting() int { return q.line.Len() + q.sleepers }

func (q *quota) worth() hostkey.Worth {
	now := time.Now()
	switch {
	case q.waiting() > 0:
		return hostkey.Held
	case q.resumeAt.After(now), q.bucket.TokensAt(now) < float64(q.bucket.Burst()):
		return hostkey.Wanted
	}
	return hostkey.Spare
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
