package failover

import (
	"cmp"
	"slices"
	"time"

	"github.com/rebound/rebound"
)

// A history is what one call has met at the endpoints. The zero value is that of
// a first attempt.
type history struct {
	visits  map[*endpoint]visit
	stay    *endpoint // has retries left under RetriesSameServer
	refused []*endpoint
}

type visit struct {
	latest   int           // the number of the attempt
	waitLeft time.Duration // what is left of its Retry-After
	broken   bool          // it gave a permanent error
}

// recall reads the history of a call from its attempts. p is locked.
func (p *Pool) recall(attempts []rebound.Attempt) (h history) {
	if len(attempts) == 0 {
		return h
	}
	h.visits = make(map[*endpoint]visit)
	var last *endpoint
	var run int
	for i := range attempts {
		a := &attempts[i]
		e := p.endpointOf(a.Request.URL)
		if e == nil {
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
	if run%(p.cfg.RetriesSameServer+1) != 0 {
		h.stay = last
	}
	return h
}

// A rank says how unfit an endpoint is for the next attempt of a call. Its
// fields are in order of weight, and less is better.
type rank struct {
	broken   bool
	waitLeft time.Duration
	leaves   bool // it is not the one that the call should stay on
	out      bool // ejected, and no probe is due
	paused   time.Duration
	latest   int // zero if the call has not tried it
	priority int
	load     float64
}

func (r *rank) compare(o *rank) int {
	if *r == *o {
		return 0
	}
	return cmp.Or(
		compareBools(r.broken, o.broken), cmp.Compare(r.waitLeft, o.waitLeft), compareBools(r.leaves, o.leaves),
		compareBools(r.out, o.out), cmp.Compare(r.paused, o.paused), cmp.Compare(r.latest, o.latest),
		cmp.Compare(r.priority, o.priority), cmp.Compare(r.load, o.load))
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// fittest returns the endpoints that share the best rank, in a slice that is
// valid while p stays locked.
func (p *Pool) fittest(h *history, now time.Time) ([]*endpoint, rank) {
	var best rank
	p.scratch = p.scratch[:0]
	for _, e := range p.endpoints {
		if slices.Contains(h.refused, e) {
			continue
		}
		v := h.visits[e]
		r := rank{
			broken: v.broken, waitLeft: v.waitLeft, leaves: e != h.stay,
			out: e.ejected() && e.probeAt.After(now), latest: v.latest, priority: e.priority,
		}
		if e.pausedUntil.After(now) {
			r.paused = e.pausedUntil.Sub(now)
		}
		if p.cfg.Balance == LeastOutstanding {
			r.load = float64(e.outstanding) / float64(e.weight)
		}
		switch order := r.compare(&best); {
		case len(p.scratch) == 0 || order < 0:
			best, p.scratch = r, append(p.scratch[:0], e)
		case order == 0:
			p.scratch = append(p.scratch, e)
		}
	}
	return p.scratch, best
}

// takeTurn is smooth weighted round robin: each earns its weight, and the richest
// is chosen and pays for all. Weights of 2 and 1 give A, B, A.
func takeTurn(among []*endpoint) *endpoint {
	chosen, total := among[0], 0
	for _, e := range among {
		e.credit += e.weight
		total += e.weight
		if e.credit > chosen.credit {
			chosen = e
		}
	}
	chosen.credit -= total
	return chosen
}

// choose gives the attempt to an endpoint. If none will do, it returns no ticket
// and how long the call must still leave the best one alone.
func (p *Pool) choose(next rebound.Next, refused []*endpoint) (ticket, time.Duration) {
	var attempts []rebound.Attempt
	if next.Number() > 1 {
		attempts = next.Attempts()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	h, now := p.recall(attempts), time.Now()
	h.refused = refused
	if next.IsHedge() {
		h.stay = nil
	}
	among, r := p.fittest(&h, now)
	// A refusal by the healthy is no reason to turn to the dead.
	if len(among) == 0 || r.waitLeft > 0 || len(refused) > 0 && (r.broken || r.out && !p.allEjected()) {
		return ticket{}, r.waitLeft
	}
	return p.issue(takeTurn(among), now), 0
}

// advise tells the retry loop what the attempt after the failure a will need.
func (p *Pool) advise(a *rebound.Attempt, next rebound.Next) {
	attempts := next.Attempts()
	p.mu.Lock()
	defer p.mu.Unlock()
	h := p.recall(attempts)
	among, r := p.fittest(&h, time.Now())
	if !r.broken && (r.latest == 0 && r.paused == 0 || a.Outcome == rebound.OutcomePermanent) {
		next.RetryElsewhere()
	}
	if among[0] != p.endpointOf(a.Request.URL) || r.waitLeft > a.RetryAfter {
		a.RetryAfter = r.waitLeft
	}
}
