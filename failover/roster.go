package failover

import (
	"cmp"
	"math"
	"net/url"
	"slices"
	"time"

	"github.com/rebound/rebound/internal/hostkey"
)

// A roster keeps the endpoints of a pool in the order in which they are to be used, so
// that no request has to look at them all.
//
// Turns are points on a clock that only requests move. An endpoint that takes a turn has
// its next one 1/weight later, so weights of 2 and 1 give A, B, A.
type roster struct {
	cfg *Config

	all          []*endpoint // as listed
	byHost       map[string][]*endpoint
	lastPriority int

	line    queue // those that are serving, the next to be used first
	waiting queue // those whose standing will change, the soonest first
	clock   float64
	orders  int64 // given out so far
	usual   usual

	// Of those that are serving:
	sidelined int // are ejected, unhealthy or paused
	failing   int // are unhealthy, or failed their latest request
}

// A placement is what the roster knew of an endpoint when it last placed it.
type placement struct {
	standing           standing
	changesAt          time.Time
	turn               float64
	order              int64 // between equal turns: that of the list at first, and then of the latest turn
	sidelined, failing bool
	inLine, inWaiting  int
}

func newRoster(cfg *Config) *roster {
	byLoad := cfg.Balance == LeastOutstanding
	return &roster{
		cfg:     cfg,
		line:    queue{slot: func(e *endpoint) *int { return &e.inLine }, before: func(a, b *endpoint) bool { return goesBefore(a, b, byLoad) }},
		waiting: queue{slot: func(e *endpoint) *int { return &e.inWaiting }, before: func(a, b *endpoint) bool { return a.changesAt.Before(b.changesAt) }},
	}
}

func goesBefore(a, b *endpoint, byLoad bool) bool {
	switch {
	case a.standing != b.standing:
		return a.standing < b.standing
	case a.priority != b.priority:
		return a.priority < b.priority
	case byLoad && a.load() != b.load():
		return a.load() < b.load()
	case a.turn != b.turn:
		return a.turn < b.turn
	}
	return a.order < b.order
}

// place must follow every change to e, before another endpoint is changed.
func (r *roster) place(e *endpoint, now time.Time) {
	e.standing, e.changesAt = e.standingAt(now)
	recount(&r.sidelined, &e.sidelined, e.serving && (e.standing != ready || e.ejected()))
	recount(&r.failing, &e.failing, e.serving && (e.unhealthy || e.record.inARow > 0))
	r.line.set(e, e.serving)
	r.waiting.set(e, e.serving && !e.changesAt.IsZero())
}

func recount(total *int, counted *bool, counts bool) {
	switch {
	case counts && !*counted:
		*total++
	case !counts && *counted:
		*total--
	}
	*counted = counts
}

// catchUp ends the pauses that are over, and puts forward the probes that are due.
func (r *roster) catchUp(now time.Time) {
	for e := r.waiting.first(); e != nil && !e.changesAt.After(now); e = r.waiting.first() {
		r.place(e, now)
	}
}

// moveOn uses up the turn of e. Turns that it missed are not made up for.
func (r *roster) moveOn(e *endpoint, now time.Time) {
	const rewindAt = 1e9 // well before a float64 would lose the step of the heaviest endpoint

	r.clock = max(r.clock, e.turn)
	e.turn = r.clock + 1/e.weightAt(now, r.cfg.RampUp)
	r.orders++
	e.order = r.orders
	r.line.set(e, e.serving)
	if r.clock > rewindAt {
		for _, e := range r.all {
			e.turn -= r.clock
		}
		r.clock = 0
	}
}

// canSpare reports whether e may be sidelined: most of the pool would still be in use,
// or there is a reserve to take its place. A lone endpoint is used whatever its state.
func (r *roster) canSpare(e *endpoint) bool {
	others := r.sidelined
	if e.sidelined {
		others--
	}
	return e.priority < r.lastPriority || 2*(others+1) <= r.line.Len() || r.line.Len() == 1
}

// A member is an entry of a new list.
type member struct {
	Endpoint
	address *address
}

// replace makes list the endpoints. Those that stay keep their health and their turn.
func (r *roster) replace(list []member, create func() *endpoint, now time.Time) {
	known := make(map[string]*endpoint, len(r.all))
	for _, e := range r.all {
		known[e.String()] = e
		e.serving = false
		r.place(e, now)
	}

	r.all, r.byHost = make([]*endpoint, 0, len(list)), make(map[string][]*endpoint, len(list))
	listed := make(map[string]bool, len(list))
	var serving []*endpoint
	var total float64
	for _, m := range list {
		name := m.address.String()
		if listed[name] {
			continue
		}
		listed[name] = true
		e := known[name]
		if e == nil {
			e = create()
		}
		e.address, e.priority, e.weight = m.address, m.Priority, float64(max(m.Weight, 1))
		r.all, r.byHost[e.host] = append(r.all, e), append(r.byHost[e.host], e)
		if !m.Drain {
			serving, total = append(serving, e), total+e.weight
		}
	}

	if r.cfg.Balance == Adaptive {
		serving = scatter(serving)
	}
	for i, e := range serving {
		e.serving, e.weight = true, e.weight*float64(len(serving))/total
		if known[e.String()] == nil {
			r.orders++
			e.turn, e.order = r.clock+0.5/e.weight, r.orders
		}
		if !e.ejected() { // in case it has gained weight
			e.turn = min(e.turn, r.clock+1/e.weightAt(now, r.cfg.RampUp))
		}
		if i == 0 || e.priority > r.lastPriority {
			r.lastPriority = e.priority
		}
		r.place(e, now)
	}
}

// scatter orders a long list so that neighbours are far apart, since they often share a rack
// or a zone and fail together. Steps of the golden ratio do that for any pattern.
func scatter(list []*endpoint) []*endpoint {
	if len(list) <= peersCompared {
		return list
	}
	positions := make(map[*endpoint]float64, len(list))
	for i, e := range list {
		positions[e] = math.Mod(float64(i)*math.Phi, 1)
	}
	slices.SortFunc(list, func(a, b *endpoint) int { return cmp.Compare(positions[a], positions[b]) })
	return list
}

// endpointOf returns the endpoint with the longest base that holds u, or nil.
func (r *roster) endpointOf(u *url.URL) (found *endpoint) {
	for _, e := range r.byHost[hostkey.Text(u)] {
		if e.contains(u) && (found == nil || len(e.path) > len(found.path)) {
			found = e
		}
	}
	return found
}
