package failover

import (
	"math"
	"time"
)

// Under the Adaptive balance, endpoints take turns as in round robin, but one that costs
// more than the best of its peers lets some of its turns pass. So equal endpoints get equal
// shares, and one that looks bad still gets the few requests that show when it is better.
const (
	tolerance     = 1.25 // a cost within this factor of the best loses no turn
	peersCompared = 7
	maxPasses     = 16 // for one request
)

// takeTurn returns the endpoint that gets the next request. The line must not be empty.
func (r *roster) takeTurn(retry bool, now time.Time) *endpoint {
	e := r.line.first()
	if r.cfg.Balance == Adaptive && r.line.Len() > 1 {
		e = r.passOverCostly(retry, now)
	}
	r.moveOn(e, now)
	return e
}

// passOverCostly returns the first in line that does not let its turn pass.
func (r *roster) passOverCostly(retry bool, now time.Time) *endpoint {
	// The top of the heap is as good a sample as any, and in a small pool it is everyone.
	first, peers := r.line.first(), make([]*endpoint, 0, peersCompared)
	group := peerGroup{usual: r.usual, rampUp: r.cfg.RampUp, now: now}
	for _, e := range r.line.items[:min(peersCompared, r.line.Len())] {
		if e.standing == first.standing && e.priority == first.priority {
			peers = append(peers, e)
			group.add(e)
		}
	}
	best, least := first, group.cost(first)
	for _, e := range peers[1:] {
		if cost := group.cost(e); cost < least {
			best, least = e, cost
		}
	}

	for range maxPasses {
		e := r.line.first()
		if probe := e.ejected() && e.standing == ready; probe && !retry || // a retry has had bad luck enough
			!probe && e.score.takesTurn(tolerance*least/group.cost(e), now) {
			return e
		}
		r.moveOn(e, now)
	}
	return best
}

// A peerGroup sums up the endpoints that one is compared with.
type peerGroup struct {
	usual  usual
	rampUp time.Duration
	now    time.Time

	size, open, weight, failures float64
}

func (g *peerGroup) add(e *endpoint) {
	g.size++
	g.open += float64(e.outstanding)
	g.weight += e.weight
	g.failures += e.score.failures
}

// cost grows with the time that a request would wait for a good answer from e. Each part
// leaves out what chance would explain, since acting on chance only unbalances a pool.
func (g *peerGroup) cost(e *endpoint) float64 {
	// One that is idle gains nothing by it, as it may only be failing fast.
	load := max(float64(e.outstanding-1)/e.weightAt(g.now, g.rampUp), g.open/g.weight)

	const mostByChance = 0.3
	chance := min(3*max(g.failures-e.score.failures, 0)/max(g.size-1, 1), mostByChance)
	good := min(max((1-e.score.failures)/(1-chance), 0.01), 1)

	return e.score.wait(g.usual, g.now) * (1 + load) / (good * math.Sqrt(good))
}
