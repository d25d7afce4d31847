package failover

import (
	"math"
	"net/http"
	"time"

	"github.com/rebound/rebound"
	"github.com/rebound/rebound/internal/evidence"
)

const (
	// A run of failures ejects an endpoint only if its peers would have one less often than this.
	chanceOfRun = 1e-8

	// recentResults is about how many results show how often requests fail by chance.
	recentResults = 1000

	// longestChanceRun keeps an outage from passing for many failures by chance.
	longestChanceRun = 5
)

// A record is the results of an endpoint, as far as they bear on ejecting it.
type record struct {
	sent int // requests so far; a ticket has its number

	inARow      int  // failures
	first, last int  // their lowest and highest numbers
	overtaken   bool // they overtook a success
	previous    int  // the length of the run that the latest success ended

	tally
}

// A tally counts recent answers, and the failures in the runs that they ended.
type tally struct{ answers, failures float64 }

// A monitor learns from results how each endpoint of a pool is doing, and ejects those
// that are worse than their peers. The pool's lock guards it.
type monitor struct {
	*roster
	total   tally
	suspect suspect

	suspectsList bool     // an endpoint has kept failing since the latest lookup
	news         []change // that no listener has been told
}

type change struct {
	host  string
	state State
}

// update places e after a change, and notes its state if that is no longer was.
func (m *monitor) update(e *endpoint, was State, now time.Time) {
	m.place(e, now)
	if state := e.state(); state != was {
		m.news = append(m.news, change{e.host, state})
	}
}

// learn updates an endpoint with the result of an attempt.
func (m *monitor) learn(t ticket, a *rebound.Attempt, f evidence.Finding, now time.Time) {
	e := t.endpoint
	defer m.update(e, e.state(), now)
	overdue, overtaken := e.score.overdue(f.Took, m.usual), false
	if a.Response != nil {
		overtaken = e.score.answered(t.issued, &m.usual, now)
	} else {
		e.score.gaveUp(t.issued, overdue)
	}
	if t.era != e.era || !e.serving { // a late result says nothing about the endpoint as it is now
		return
	}

	switch f.Verdict {
	case evidence.Success:
		m.succeeded(t, now)
		switch {
		case a.StatusCode >= http.StatusBadRequest: // most likely the request's fault, but then the peers get as many
			e.score.failed(0.5)
		case !overdue || !overtaken: // or it was a long poll
			e.score.succeeded(f.Took, &m.usual)
		}
	case evidence.Failure:
		if e.score.failed(1); overdue && !overtaken { // it has cost its caller more than one that fails fast
			e.score.failed(2)
		}
		m.extendRun(e, t.number)
		m.failed(e, t.probe, now)
	case evidence.Throttled:
		e.score.failed(0.5)
	case evidence.None, evidence.Repeated:
		e.score.abandoned(f.Took, m.usual)
		if t.probe && !overdue { // it showed nothing, so the next request may
			e.probeAt = time.Time{}
		}
	}
}

func (m *monitor) succeeded(t ticket, now time.Time) {
	e, r := t.endpoint, &t.endpoint.record
	if r.inARow > 0 && t.number < r.first {
		// An endpoint that starts to fail fast goes on answering what it had accepted.
		r.overtaken, r.previous = true, 0
	} else {
		r.previous, r.inARow = r.inARow, 0
	}
	if e.ejected() {
		e.comeBack(now)
	}
	m.count(e, 1, r.previous)
	if m.total.answers < recentResults {
		return
	}
	m.total = tally{}
	for _, e := range m.all {
		e.record.tally = tally{e.record.answers / 2, e.record.failures / 2}
		m.total = tally{m.total.answers + e.record.answers, m.total.failures + e.record.failures}
	}
}

// count adds to the tallies some answers and a run that has ended. Negative ones take back.
func (m *monitor) count(e *endpoint, answers, run int) {
	failures := max(min(run, longestChanceRun), -longestChanceRun)
	for _, t := range [...]*tally{&e.record.tally, &m.total} {
		t.answers, t.failures = t.answers+float64(answers), t.failures+float64(failures)
	}
}

// extendRun adds the failure of the request with this number to those in a row.
func (m *monitor) extendRun(e *endpoint, number int) {
	r := &e.record
	if r.overtaken && number > r.last+1 { // those in between may yet succeed
		m.count(e, 0, r.inARow)
		r.inARow = 0
	}
	if r.inARow == 0 {
		r.first, r.last, r.overtaken = number, number, false
	}
	r.inARow, r.first, r.last = r.inARow+1, min(r.first, number), max(r.last, number)
}

// failed ejects e, whose run of failures has just grown, if that is long enough.
func (m *monitor) failed(e *endpoint, probe bool, now time.Time) {
	m.place(e, now)
	switch {
	case probe:
		m.eject(e, e.ejectedFor+min(e.ejectedFor, m.cfg.MaxEjectFor-e.ejectedFor), now)
	case e.ejected() || e.record.inARow < m.cfg.EjectAfter || m.couldBeChance(e):
	case m.canSpare(e) && (m.failing < m.line.Len() || m.line.Len() == 1):
		m.eject(e, m.cfg.EjectFor, now)
		m.suspectsList = true
	default: // it has to stay, unless one that was ejected has recovered
		m.suspectsList = true
		if other := m.waiting.first(); other != nil && other.ejected() {
			other.probeAt = time.Time{}
			m.place(other, now)
		}
	}
}

// couldBeChance reports whether the peers of e fail often enough to have a run like its own.
func (m *monitor) couldBeChance(e *endpoint) bool {
	answers, failures := m.total.answers-e.record.answers, m.total.failures-e.record.failures
	return failures >= 0.5 && math.Pow(failures/(answers+failures), float64(e.record.inARow)) > chanceOfRun
}

func (m *monitor) eject(e *endpoint, d time.Duration, now time.Time) {
	e.era++
	e.ejectedFor, e.probeAt = d, now.Add(d)
	if m.cfg.Balance == Adaptive { // or where calls are rare, the time would be over before its next turn
		missed := min(2*(e.record.inARow-m.cfg.EjectAfter), trialTurns)
		e.turn = max(e.turn, m.clock+float64(missed)/e.weight)
	}
}

// bodyBroke turns the latest success of e into a failure.
func (m *monitor) bodyBroke(e *endpoint, now time.Time) {
	if !e.serving || e.ejected() {
		return
	}
	defer m.update(e, e.state(), now)
	r := &e.record
	m.count(e, -1, -r.previous)
	r.inARow, r.previous, r.first = r.inARow+r.previous+1, 0, 0
	e.score.brokeAfterAll()
	m.failed(e, false, now)
}

// keepMostInUse brings endpoints back if the list has changed so that most are ejected.
func (m *monitor) keepMostInUse(now time.Time) {
	for _, e := range m.all {
		if was := e.state(); was == Ejected && !m.canSpare(e) {
			e.era++
			e.ejectedFor = 0
			m.update(e, was, now)
		}
	}
}
