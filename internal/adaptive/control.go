package adaptive

import (
	"math"
	"time"
)

const (
	// After a cut and a good round, each quick answer adds this much to the limit. That doubles
	// with each further one, up to 1. Failures give no warning, so they are neared more slowly.
	gainAfterSlowness = 1.0 / 8
	gainAfterFailures = 1.0 / 32

	// timeoutMemory is how long a timeout keeps answers that take over half as long from
	// becoming usual. Among many clients, one's cut does not shorten the queue that all share.
	timeoutMemory = 30 * time.Second
)

// control holds the rules that move the limit.
type control struct {
	size  float64
	load  int // the attempts that count
	round round
	usual usual

	gain, nextGain float64
	cutAt          time.Duration
	trial          *trial // nil if there is none

	answeredAt, answerTook time.Duration // of the latest success
	failures               int           // ever
	failingLately          float64       // their share of about the last 16 attempts

	timeouts           int // in a row
	timeout, waryUntil time.Duration
	pressedUntil       time.Duration
}

// A trial lasts from a cut until a good round, or until it is undone.
type trial struct {
	began             time.Duration
	size, gain        float64 // before its first cut
	sizeBeforeLastCut float64

	// One of these is set, by the reason for the last cut.
	slowRound *round
	failedIn  time.Duration // how long the failure took

	deepCuts int // to less than the host was seen to work on
}

// used is the limit, or the load if that is less. A cut starts from here, or it might not bite.
func (c *control) used() float64 { return min(c.size, float64(c.load+1)) }

func (c *control) answered(f *Flight, took, now time.Duration) {
	if c.backFromOutage(took) {
		c.undo(c.trial.size)
	}
	c.answeredAt, c.answerTook, c.timeouts = now, max(took, 1), 0
	c.failingLately -= c.failingLately / 16
	if f.round == c.round.number {
		c.round.add(took)
	}
	if c.used() >= c.size/2 { // a limit that is not used has not been tested
		c.size += c.gain * c.usual.room(slowness(took))
	}
}

// backFromOutage reports whether an answer ends a time in which the host failed all attempts,
// however few, and showed no sign of a queue.
func (c *control) backFromOutage(took time.Duration) bool {
	t, s := c.trial, slowness(took)
	return t != nil && t.failedIn > 0 && c.answeredAt < t.began && (c.size < 2 || c.answerTook == 0) &&
		slowness(t.failedIn) < s+1 && c.usual.room(s) > 0
}

// timedOut is for a failure that took long enough to have stood in a queue. It did not, if
// another attempt was answered much sooner meanwhile.
func (c *control) timedOut(f *Flight, took, now time.Duration) {
	if f.sent < c.cutAt || c.answeredAt > f.sent && c.answerTook < took*3/4 {
		return
	}
	if c.timeouts++; float64(c.timeouts) >= 2+10*c.usual.failures {
		c.timeout, c.waryUntil, c.timeouts, c.trial = took, now+timeoutMemory, 0, nil
		c.cut(c.used()/4, gainAfterSlowness, now)
	}
}

// failed ends the round as soon as it has too many failures, since they may come far faster
// than its answers.
func (c *control) failed(f *Flight, took, now time.Duration) {
	c.failures++
	c.failingLately += (1 - c.failingLately) / 16
	if f.round != c.round.number || !c.round.fail(f, c.usual.failures) {
		return
	}
	// Where calls are lost in line anyway, a failure is no worse.
	affordable := now < c.pressedUntil && c.failingLately < 0.5
	if affordable || c.trial != nil && c.trial.deepCuts >= 2 && c.answeredAt >= c.cutAt {
		c.acceptFailures()
		return
	}

	// The host was working on the attempts beside f that have not failed too.
	working, used := float64(f.load-(c.failures-f.failures)), c.used()
	least := used / 2
	if c.answeredAt <= f.sent && took > c.answerTook/2 { // no answer, with time for one
		least = used / 4
	}
	t := c.try(max(0.9*working, least), gainAfterFailures, now)
	if t.slowRound, t.failedIn = nil, max(took, 1); working >= used/2 || used < 2 {
		t.deepCuts++
	}
}

func (c *control) acceptFailures() {
	c.usual.failures = min(max(c.failingLately, c.usual.failures), 0.9)
	if c.trial != nil {
		c.undo(c.trial.sizeBeforeLastCut)
	} else {
		c.nextRound()
	}
}

// pressed ends a trial over failures before it costs calls, unless nearly all attempts fail.
func (c *control) pressed(now time.Duration) {
	c.pressedUntil = now + time.Second
	if c.trial != nil && c.trial.failedIn > 0 && c.answeredAt >= c.cutAt && c.failingLately < 0.8 {
		c.acceptFailures()
	}
}

// judgeRound acts on the round if it is complete.
func (c *control) judgeRound(now time.Duration) {
	r := &c.round
	if !r.complete() {
		return
	}
	if r.answers < 2 {
		c.nextRound()
		return
	}
	c.usual.begin(r)
	mean, doubt := r.slowness()
	excess := mean - doubt - c.usual.slowness
	if excess > 1 {
		c.tooSlow(mean, now)
		return
	}

	c.usual.follow(r)
	if c.gain == 1 && !r.bound { // the trouble is over
		c.size = max(c.size, First)
	}
	if excess < 0.5 {
		c.gain *= 2
	}
	c.gain, c.trial = min(max(c.gain, c.nextGain), 1), nil
	c.nextRound()
}

func (c *control) tooSlow(mean float64, now time.Duration) {
	r, t := c.round, c.trial
	cutMayHelp := c.size >= 2 && (t == nil || t.slowRound == nil || !r.sameSpeedAs(t.slowRound))
	wary, risky := now < c.waryUntil, slowness(c.timeout/2)
	switch {
	case cutMayHelp:
		share := min(max(math.Exp2(c.usual.slowness+1-mean), 0.5), 0.7)
		t = c.try(c.used()*share, gainAfterSlowness, now)
		t.slowRound, t.failedIn, t.deepCuts = new(r), 0, 0
	case wary && mean > risky:
		c.trial = nil
		c.cut(c.used()*0.7, gainAfterSlowness, now)
	case wary:
		c.usual.slowness, c.trial = risky-1, nil
		c.nextRound()
	case t == nil:
		c.usual.slowness = mean
		c.nextRound()
	default:
		c.usual.slowness = mean
		c.undo(t.size)
	}
}

// try is a cut that may be undone.
func (c *control) try(size, gain float64, now time.Duration) *trial {
	if c.trial == nil {
		c.trial = &trial{size: c.size, gain: c.gain, began: now}
	}
	c.trial.sizeBeforeLastCut = c.size
	c.cut(size, gain, now)
	return c.trial
}

// cut lowers the limit, and holds it there for a round.
func (c *control) cut(size, gain float64, now time.Duration) {
	c.usual.begin(&c.round)
	c.size, c.gain, c.nextGain, c.cutAt = max(min(size, c.size), 1), 0, gain, now
	c.nextRound()
}

func (c *control) undo(size float64) {
	c.size, c.gain, c.trial = size, c.trial.gain, nil
	c.nextRound()
}

func (c *control) nextRound() {
	c.round = round{number: c.round.number + 1, length: min(max(int(c.used()), shortestRound), longestRound)}
}
