package failover

import (
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/evidence"
)

// Bounds on how long other calls avoid an endpoint that turned one away.
const (
	minPause      = 100 * time.Millisecond
	maxPause      = time.Minute
	maxQuotaPause = time.Second // a 429 may concern only the caller who got it
)

// A pauser steers other calls away from an endpoint that has turned one away. The pool's
// lock guards it.
type pauser struct {
	roster *roster

	// The latest 429: when its Retry-After ends, and which endpoint sent it. That is nil
	// if several did, and so the quota is a caller's or the whole service's.
	throttledUntil time.Time
	throttler      *endpoint
}

func (p *pauser) learn(e *endpoint, a *rebound.Attempt, verdict evidence.Verdict, next rebound.Next, now time.Time) {
	wait := min(max(a.RetryAfter, minPause), maxPause)
	switch {
	case a.Outcome == rebound.OutcomeRefused:
		if !a.Hedge && a.Request.Context().Err() == nil { // a hedge is refused where others would only wait
			p.pause(e, wait, now)
		}
	case a.Outcome != rebound.OutcomeTransient || a.RetryAfter <= 0:
	case verdict != evidence.Throttled:
		if p.roster.canSpare(e) {
			p.pause(e, wait, now)
		}
	case next.HasStage(rebound.StageRateLimit): // which will hold up whatever is sent there
		p.pause(e, wait, now)
	default:
		p.throttled(e, wait, now)
	}
}

func (p *pauser) throttled(e *endpoint, wait time.Duration, now time.Time) {
	switch other := p.throttler; {
	case other == e || !p.throttledUntil.After(now):
		if p.throttler = e; p.roster.canSpare(e) {
			p.pause(e, min(wait, maxQuotaPause), now)
		}
	case other != nil:
		p.throttler = nil
		if other.pausedUntil.Sub(now) <= maxQuotaPause {
			other.pausedUntil = time.Time{}
			p.roster.place(other, now)
		}
	}
	p.throttledUntil = now.Add(wait)
}

func (p *pauser) pause(e *endpoint, d time.Duration, now time.Time) {
	if until := now.Add(d); until.After(e.pausedUntil) {
		e.pausedUntil = until
		p.roster.place(e, now)
	}
}
