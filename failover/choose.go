package failover

import (
	"net/http"
	"time"

	"github.com/rebound/rebound"
)

const (
	// A call tries this many endpoints with no back-off. If they all fail, the fault is
	// unlikely to be theirs alone, and the call needs time more than another endpoint.
	triedAtOnce = 3

	// After so many refusals, an attempt is offered only to endpoints that are not known
	// to refuse, and a hedge to no more.
	enoughRefusals = 3
)

// A history is what one call has met at the endpoints. The zero value is that of
// a first attempt.
type history struct {
	visits  map[*endpoint]visit
	stay    *endpoint          // has retries left under RetriesSameServer
	refused map[*endpoint]bool // this attempt
}

type visit struct {
	latest   int           // the number of the attempt
	waitLeft time.Duration // of its Retry-After
	broken   bool          // it gave a permanent error
}

// recall reads the history of a call from its attempts.
func (r *roster) recall(attempts []rebound.Attempt) (h history) {
	if len(attempts) == 0 {
		return h
	}
	h.visits = make(map[*endpoint]visit)
	var last *endpoint
	var run int
	for i := range attempts {
		a := &attempts[i]
		e := r.endpointOf(a.Request.URL)
		if e == nil || !e.serving {
			continue
		}
		h.visits[e] = visit{latest: a.Number, waitLeft: max(a.RetryAfter, h.visits[e].waitLeft), broken: a.Outcome == rebound.OutcomePermanent}
		if a.Hedge {
			continue
		}
		if e != last {
			last, run = e, 0
		}
		run++
	}
	if run%(r.cfg.RetriesSameServer+1) != 0 {
		h.stay = last
	}
	return h
}

func (h *history) excludes(e *endpoint) bool {
	_, tried := h.visits[e]
	return tried || h.refused[e]
}

// prefers reports whether a is fitter than b for the next attempt. Either may be untried.
func (h *history) prefers(a, b *endpoint) bool {
	switch va, vb := h.visits[a], h.visits[b]; {
	case va.broken != vb.broken:
		return vb.broken
	case va.waitLeft != vb.waitLeft:
		return va.waitLeft < vb.waitLeft
	case a == h.stay || b == h.stay:
		return a == h.stay
	case a.standing != b.standing:
		return a.standing < b.standing
	default:
		return va.latest < vb.latest
	}
}

// fittest returns the best endpoint for the next attempt of a call, or nil if all have refused
// it. If the call has not tried that endpoint, it stands for all untried ones like it.
func (r *roster) fittest(h *history, now time.Time) *endpoint {
	r.catchUp(now)
	best := r.line.first()
	if best != nil && h.excludes(best) {
		restore := r.setAside(h)
		best = r.line.first()
		restore()
	}
	for e := range h.visits {
		if !h.refused[e] && (best == nil || h.prefers(e, best)) {
			best = e
		}
	}
	return best
}

// setAside takes out of the line, until restore, the endpoints that a call has tried, and
// those at the front that have refused it.
func (r *roster) setAside(h *history) (restore func()) {
	var aside []*endpoint
	for e := range h.visits {
		aside = append(aside, e)
		r.line.set(e, false)
	}
	for e := r.line.first(); h.refused[e]; e = r.line.first() {
		aside = append(aside, e)
		r.line.set(e, false)
	}
	return func() {
		for _, e := range aside {
			r.line.set(e, true)
		}
	}
}

// choose gives the attempt to an endpoint. If none will do, it returns no ticket
// and how long the call must still leave the best one alone.
func (r *roster) choose(h *history, now time.Time) (ticket, time.Duration) {
	e := r.fittest(h, now)
	v, tried := h.visits[e]
	switch {
	case e == nil || v.waitLeft > 0:
		return ticket{}, v.waitLeft
	case len(h.refused) > 0 && (v.broken || e.standing == out && r.line.first().standing != out):
		return ticket{}, 0 // a refusal by the healthy is no reason to turn to the dead
	case len(h.refused) >= enoughRefusals && e.standing != ready:
		return ticket{}, 0
	case tried:
	case len(h.refused) > 0:
		r.moveOn(e, now)
	case len(h.visits) > 0:
		restore := r.setAside(h)
		e = r.takeTurn(true, now)
		restore()
	default:
		e = r.takeTurn(false, now)
	}
	t := e.issue(now)
	r.place(e, now)
	return t, 0
}

// advise reports whether the attempt after the failure a can go at once to another
// endpoint, and sets in a how long it must wait.
func (r *roster) advise(a *rebound.Attempt, h *history, now time.Time) (elsewhere bool) {
	e := r.fittest(h, now)
	if e == nil {
		return false
	}
	v, tried := h.visits[e]
	widespread := len(h.visits) >= triedAtOnce
	quotaIsShared := widespread && !tried && a.StatusCode == http.StatusTooManyRequests
	if !quotaIsShared && e != r.endpointOf(a.Request.URL) || v.waitLeft > a.RetryAfter {
		a.RetryAfter = v.waitLeft
	}
	if a.Outcome == rebound.OutcomePermanent {
		return !v.broken
	}
	// Two failures in a row, since one may be chance.
	return !tried && !widespread && e.standing == ready && (e.record.inARow < 2 || e.ejected())
}
