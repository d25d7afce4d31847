package breaker

import (
	"net/url"
	"time"
)

// Trip opens the circuit of u's host for d, whatever its state, and whether or not
// the host has been called. After that it is probed as usual, so a d of zero makes
// the next attempt a probe. Attempts under way go on, and their results do not count.
//
// Listeners belong to calls, so they are not told. [Breaker.Hosts] shows the change.
func (b *Breaker) Trip(u *url.URL, d time.Duration) {
	e := b.circuits.Lock(u)
	defer e.Unlock()
	c := &e.State
	c.enter(Open)
	// The start is moved instead of the length, which doubles if the probes fail.
	c.openFor = b.cfg.OpenFor
	c.since += min(max(d, 0), longestTrip) - c.openFor
}

// longestTrip outlasts any process, and leaves room to add to it.
const longestTrip = 100 * 365 * 24 * time.Hour

// Reset closes the circuit of u's host and forgets its failures. It opens again if
// new ones call for that. As with [Breaker.Trip], listeners are not told.
func (b *Breaker) Reset(u *url.URL) {
	if e := b.circuits.LockIfKnown(u); e != nil {
		defer e.Unlock()
		e.State.enter(Closed)
	}
}
