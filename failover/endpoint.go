package failover

import "time"

// A State says whether an endpoint is in use. Listeners get it as
// [rebound.Change.State].
type State string

// The states of an endpoint, and those of a service that has a [Resolver].
const (
	Healthy   State = "healthy"
	Ejected   State = "ejected"   // it failed requests that its peers answer
	Unhealthy State = "unhealthy" // it fails the [HealthCheck]
	Draining  State = "draining"  // see [Endpoint.Drain]

	Resolved   State = "resolved"
	Unresolved State = "unresolved" // the latest lookup failed
)

// A standing says how fit an endpoint is for any call. Less is better.
type standing uint8

const (
	ready  standing = iota
	paused          // it turned a request away
	out             // unhealthy, or ejected with no probe due
)

// An endpoint is a member of a pool, whose lock guards it.
type endpoint struct {
	*address
	priority int
	weight   float64 // the mean of the pool is 1
	serving  bool    // it is on the list, and not draining

	// These lock the pool. They are kept so that attempts do not allocate them.
	done  func()      // lowers outstanding
	broke func(error) // for a response body

	outstanding int
	score       score
	record      record
	pausedUntil time.Time
	returned    time.Time // when it came back, while it is being ramped up

	era        int // goes up when it is ejected or comes back
	ejectedFor time.Duration
	probeAt    time.Time

	checking     bool   // a health check is under way or due
	cancelCheck  func() // of the latest, or nil
	failedChecks int    // in a row
	unhealthy    bool

	placement
}

func (e *endpoint) ejected() bool { return e.ejectedFor > 0 }

func (e *endpoint) load() float64 { return float64(e.outstanding) / e.weight }

func (e *endpoint) state() State {
	switch {
	case !e.serving:
		return Draining
	case e.unhealthy:
		return Unhealthy
	case e.ejected():
		return Ejected
	}
	return Healthy
}

// standingAt also returns when time alone will change the standing, or zero for never.
func (e *endpoint) standingAt(now time.Time) (standing, time.Time) {
	switch {
	case e.unhealthy:
		return out, time.Time{}
	case e.ejected() && e.probeAt.After(now):
		return out, e.probeAt
	case e.pausedUntil.After(now):
		return paused, e.pausedUntil
	}
	return ready, time.Time{}
}

// comeBack gives e a clean record, and starts its ramp-up.
func (e *endpoint) comeBack(now time.Time) {
	e.era++
	e.ejectedFor, e.record.inARow, e.returned = 0, 0, now
	e.score.forget()
}

// weightAt is the weight of e, which after a return grows from a tenth to the whole over rampUp.
func (e *endpoint) weightAt(now time.Time, rampUp time.Duration) float64 {
	if e.returned.IsZero() {
		return e.weight
	}
	back := now.Sub(e.returned)
	if back >= rampUp {
		e.returned = time.Time{}
		return e.weight
	}
	return e.weight * max(0.1, float64(back)/float64(rampUp))
}

// A ticket is an endpoint as it was when an attempt was given to it.
type ticket struct {
	endpoint *endpoint
	address  *address
	issued   time.Time
	number   int // among those of the endpoint
	era      int
	probe    bool
}

func (e *endpoint) issue(now time.Time) ticket {
	e.outstanding++
	e.record.sent++
	e.score.sent(now)
	t := ticket{endpoint: e, address: e.address, issued: now, number: e.record.sent, era: e.era, probe: e.ejected() && !e.probeAt.After(now)}
	if t.probe {
		e.probeAt = now.Add(e.ejectedFor) // one at a time, yet one that hangs is not the last
	}
	return t
}

// Status is the state of one endpoint.
type Status struct {
	URL         string // without credentials
	Host        string
	State       State         // Healthy, Ejected, Unhealthy or Draining
	Outstanding int           // responses still to come or to be read
	Failures    int           // in a row
	RetryAfter  time.Duration // until it is probed, or a pause that it asked for ends
}

func (e *endpoint) status() Status {
	wait := max(time.Until(e.pausedUntil), 0)
	if e.ejected() {
		wait = max(wait, time.Until(e.probeAt))
	}
	return Status{URL: e.String(), Host: e.host, State: e.state(), Outstanding: e.outstanding, Failures: e.record.inARow, RetryAfter: wait}
}
