package breaker

import (
	"time"

	"github.com/rebound/rebound/internal/evidence"
	"github.com/rebound/rebound/internal/hostkey"
	"github.com/rebound/rebound/internal/timing"
)

// A circuit is the state machine of one host. It moves only when it is used.
type circuit struct {
	cfg   *Config
	born  time.Time      // other times count from here
	judge evidence.Judge // needs no lock

	state   State
	era     int           // goes up with each change of state
	since   time.Duration // when it opened, or last gave out probes
	openFor time.Duration
	probes  int // left to give out
	window  window
}

func (c *circuit) now() time.Duration { return time.Since(c.born) }

// left is the rest of the open time.
func (c *circuit) left() time.Duration { return max(c.openFor-(c.now()-c.since), 0) }

// admit returns zero to let an attempt through, or else when to come back.
func (c *circuit) admit() time.Duration {
	switch c.state {
	case Closed:
		return 0
	case Open:
		if left := c.left(); left > 0 {
			return left
		}
		c.enter(HalfOpen)
	}
	if c.probes == 0 {
		if c.now()-c.since < c.cfg.MaxOpenFor {
			return c.cfg.OpenFor
		}
		// Probes that hang must not keep the circuit half open for good.
		c.since, c.probes = c.now(), c.cfg.Probes-c.window.calls
	}
	c.probes--
	return 0
}

// returnProbe takes back the permit of an attempt that said nothing about the host.
func (c *circuit) returnProbe() {
	if c.state == HalfOpen {
		c.probes = min(c.probes+1, c.cfg.Probes-c.window.calls)
	}
}

// record adds the result of an attempt that has just ended, and took so long.
func (c *circuit) record(r result, took time.Duration) {
	w := &c.window
	if !r.failed && !r.slow {
		took = 0
	}
	r.at = w.advance(c.now(), took)
	if c.state == Closed {
		w.expire(r.at - c.cfg.WindowAge)
		w.add(r, c.cfg.Window)
	} else {
		w.add(r, c.cfg.Probes)
	}
	c.decide()
}

// recordBreak turns the latest success into a failure. At a busy host the attempt whose
// body broke has long left the window, and another stands in for it.
func (c *circuit) recordBreak() {
	if c.window.failLatestSuccess() {
		c.window.advance(c.now(), timing.Forever)
		c.decide()
	}
}

// decide moves the circuit on if its window says so.
func (c *circuit) decide() {
	w, cfg := &c.window, c.cfg
	switch pending := cfg.Probes - w.calls; {
	case c.state == Closed:
		if w.calls >= cfg.MinCalls && c.trips(w.failures, w.slow, w.calls) {
			c.openFor = cfg.OpenFor
			c.enter(Open)
		}
	case c.trips(w.failures, w.slow, cfg.Probes):
		c.openFor += min(c.openFor, cfg.MaxOpenFor-c.openFor)
		c.enter(Open)
	case !c.trips(w.failures+pending, c.slowAtWorst(pending), cfg.Probes):
		c.enter(Closed)
	}
}

func (c *circuit) slowAtWorst(pending int) int {
	if c.cfg.SlowCall == 0 {
		return 0
	}
	return c.window.slow + pending
}

func (c *circuit) trips(failures, slow, calls int) bool {
	return float64(failures)/float64(calls) >= c.cfg.FailureRate || float64(slow)/float64(calls) >= c.cfg.SlowRate
}

func (c *circuit) enter(s State) {
	c.state, c.since, c.probes, c.window = s, c.now(), c.cfg.Probes, window{}
	c.era++
}

func (c *circuit) worth() hostkey.Worth {
	if c.state == Closed {
		return hostkey.Spare
	}
	return hostkey.Wanted
}

type result struct {
	at           time.Duration
	failed, slow bool
}

// A window is the latest results, in a ring that grows as it is needed.
type window struct {
	ring   []result
	oldest int

	calls, failures, slow int

	// Results age by a clock that stands still while bad ones are awaited.
	latest, stopped time.Duration
}

// advance returns the time on the window's clock, which has stood still for the
// last awaited, or since the latest result if that is less.
func (w *window) advance(now, awaited time.Duration) time.Duration {
	w.stopped += min(awaited, now-w.latest)
	w.latest = now
	return now - w.stopped
}

// failLatestSuccess reports whether there was one.
func (w *window) failLatestSuccess() bool {
	for i := w.calls - 1; i >= 0; i-- {
		if r := &w.ring[(w.oldest+i)%len(w.ring)]; !r.failed {
			r.failed = true
			w.failures++
			return true
		}
	}
	return false
}

func (w *window) add(r result, limit int) {
	if w.calls == limit {
		w.dropOldest()
	}
	if w.calls == len(w.ring) {
		grown := make([]result, min(2*w.calls+4, limit))
		n := copy(grown, w.ring[w.oldest:])
		copy(grown[n:], w.ring[:w.oldest])
		w.ring, w.oldest = grown, 0
	}
	w.ring[(w.oldest+w.calls)%len(w.ring)] = r
	w.count(r, +1)
}

func (w *window) expire(before time.Duration) {
	for w.calls > 0 && w.ring[w.oldest].at < before {
		w.dropOldest()
	}
}

func (w *window) dropOldest() {
	w.count(w.ring[w.oldest], -1)
	w.oldest = (w.oldest + 1) % len(w.ring)
}

func (w *window) count(r result, n int) {
	w.calls += n
	if r.failed {
		w.failures += n
	}
	if r.slow {
		w.slow += n
	}
}
