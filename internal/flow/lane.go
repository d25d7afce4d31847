package flow

import (
	"container/list"
	"math/rand/v2"
	"time"
)

// A lane is the flow control of a host, or of one credential at a host. Its times
// are on its own clock, which starts with it, so that zero means "not since then".
type lane struct {
	entry         *entry // whose lock guards the lane
	created       time.Time
	perCredential bool
	keepUntil     time.Duration
	reported      State

	firsts, repeats list.List     // of *waiter: the line, in two parts
	timer           *time.Timer   // runs only while there is a line
	hangsUpAt       time.Duration // the age of the last call whose caller hung up

	open      int       // attempts under way
	unsettled list.List // of *flight: those that may yet be refused, oldest first
	lastSend  time.Duration
	jitter    float64 // of the next probe, or a fleet that failed together would probe together
	lastFirst uint64  // the id of the call whose first attempt was the last to go

	// holdsFirsts is set while a run of 429s keeps new calls in line.
	holdsFirsts bool

	health  health
	retries retries
	pace    pace
	window  window
	quota   quota
	backups backups
}

// A flight is an attempt that a lane has let through.
type flight struct {
	lane  *lane
	sent  time.Duration
	retry int     // which retry it is, or zero if the call has not failed in this lane
	after Outcome // the failure that it is a retry of
	early bool    // an answer released it ahead of the pace
	check *check  // of the quota, if it left when nothing was said to be left

	place     *list.Element // in lane.unsettled
	accepted  bool
	uncounted bool // the lane heard of it only when it ended
}

func newLane(e *entry, cfg Config, perCredential bool) *lane {
	return &lane{
		entry: e, created: time.Now(), perCredential: perCredential, jitter: 1,
		health: newHealth(), retries: newRetries(cfg), pace: newPace(), backups: newBackups(),
	}
}

func (l *lane) now() time.Duration { return time.Since(l.created) + 1 }

func (l *lane) waiting() int { return l.firsts.Len() + l.repeats.Len() }

// over reports whether nothing would be lost with l.
func (l *lane) over() bool {
	return l.waiting() == 0 && l.now() >= max(l.keepUntil, l.quota.keepUntil()) && (!l.health.silent || l.open == 0)
}

func (l *lane) state(now time.Duration) State {
	switch {
	case l.quota.due(l.open) > now:
		return OutOfQuota
	case l.perCredential && (l.pace.on() || l.holdsFirsts):
		return Throttled
	case l.pace.on() || l.window.on():
		return Overloaded
	case l.health.silent, l.health.suspect() && l.health.lastAccept == 0:
		return Failing
	}
	return Free
}

// due returns the earliest time at which w may be sent, as things stand, and
// whether it would go as a probe.
func (l *lane) due(w *waiter, now time.Duration) (at time.Duration, probe bool) {
	at = max(l.pace.due(now), min(l.quota.due(l.open), l.quota.probeDue(w, now)))
	if !l.alone(w) {
		at = max(at, l.window.due(l.lastSend, l.open))
	}
	if l.paidFor(w, now) {
		return at, false
	}
	if l.health.silent && l.health.comeBack < w.until {
		at = max(at, l.health.comeBack)
	}
	return max(at, l.probeDue(w, now)), true
}

// admit lets a call through.
func (l *lane) admit(w *waiter, now time.Duration) {
	if w.retry > 0 || l.holdsFirsts {
		l.retries.spend(now, w.retry > 0 && !l.answeredSince(w, now))
	}
	if w.retry == 0 {
		l.lastFirst = w.call.id
	}
	l.open++
	l.countProbe(now)
	w.flight = &flight{lane: l, sent: now, retry: w.retry, after: w.call.last, early: l.pace.spend(now), check: l.quota.spend(w, now)}
}

// launch notes that f is leaving, which may be later than it was admitted.
func (l *lane) launch(f *flight) {
	f.sent, f.place = l.now(), l.unsettled.PushBack(f)
	if l.unsettled.Len() == 1 {
		l.serve(f.sent)
	}
}

func (l *lane) settle(f *flight) {
	if f.place != nil {
		l.unsettled.Remove(f.place)
		f.place = nil
	}
}

// acceptSurvivors takes an attempt that has outlived the time in which failures
// come as accepted. So a host whose answers take ten seconds is known to be back
// as soon as one whose answers are quick. It returns when to look again.
func (l *lane) acceptSurvivors(now time.Duration) time.Duration {
	for l.unsettled.Len() > 0 {
		f, _ := l.unsettled.Front().Value.(*flight)
		if at := f.sent + l.health.grace(); at > now {
			return at
		}
		l.settle(f)
		if !l.health.timingOut { // then silence is the failure
			l.accept(f, now)
		}
	}
	return never
}

// accept notes that the host has taken an attempt on.
func (l *lane) accept(f *flight, now time.Duration) {
	f.accepted = true
	l.retries.accepted(f)
	l.retries.earn(l.health.timingOut, l.window.room(now-f.sent), l.repeats.Len())
	l.health.accept(f.sent, now)
	l.pace.accept(l, f, now)
	l.holdsFirsts = l.holdsFirsts && l.pace.hitsAllAlike()
}

// record takes in the end of an attempt of c, and serves the line.
func (l *lane) record(c *Call, f *flight, r Result) {
	now := l.now()
	if l.settle(f); !f.uncounted {
		l.open--
	}
	took, callerGone := now-f.sent, c.req.Context().Err() != nil
	if f.check != nil {
		l.judgeQuota(f.check, r, now)
	}
	l.quota.update(r.Quota, c.req.URL.Path, f.sent, now)

	switch {
	case r.Outcome == Unknown:
		if r.Abandoned {
			l.backups.hung()
			l.keepUntil = max(l.keepUntil, now+memory)
		}
		if callerGone && !f.uncounted {
			l.hangsUpAt = time.Since(c.born)
		}
	case r.Outcome == Answered:
		// A slow answer shows that the host was well when it accepted the attempt, not
		// that it is now.
		if !f.accepted && (took <= l.health.grace() || l.health.timingOut || !f.uncounted || f.retry > 0) {
			l.accept(f, now)
		}
		if f.uncounted && f.retry > 0 {
			break // the time of a body is not that of an answer
		}
		if l.health.lastAnswer = now; !l.window.on() || f.sent >= l.window.closedAt {
			l.health.timeAnswer(took) // an older one waited in a queue that is gone
		}
		l.pace.answered(now)
		l.window.answered(l, f.sent, took)
		l.backups.answered()
	case r.Outcome == Expired && took < l.health.latency*3/2 && took < time.Since(c.born)/2:
		// It left with too little of its deadline to say anything about the host.
	default:
		l.fail(c, f, r, now)
	}
	l.serve(now)
}

func (l *lane) fail(c *Call, f *flight, r Result, now time.Duration) {
	if f.uncounted {
		l.countProbe(now)
	}
	if r.Outcome == Expired {
		r.Outcome = TimedOut
		l.backups.hung()
	}
	l.retries.failed(c, r.Outcome, f, l.health.run)
	c.overtaken = l.health.fail(r, f.sent, now)
	c.last, c.failedIn, c.failedAt = r.Outcome, l, now
	c.failures++
	l.keepUntil = max(l.keepUntil, now+min(r.RetryAfter, 10*memory)+memory)

	switch {
	case r.Outcome == TimedOut:
		l.window.timedOut(l.health.run, now-f.sent)
		if c.overtaken && l.window.room(l.health.latency) > 0.9 {
			l.window.limit = 0 // there is no queue to drain
		}
	case r.Outcome != Failed:
		l.pace.once = r.Once
		l.pace.refuse(l, f, now)
	}
}

// countProbe puts off the next probe, since any attempt serves as one.
func (l *lane) countProbe(now time.Duration) { l.lastSend, l.jitter = now, 0.75+rand.Float64()/2 }

// noticeSilence changes to probing, once the run of failures says so.
func (l *lane) noticeSilence(now time.Duration) {
	// Where calls are slowed already, or are lost when refused, a false alarm costs
	// less than waiting to be sure.
	hasty := l.pace.on() || l.perCredential && l.pace.once && l.health.run >= 3*l.health.longestRun()
	if l.health.fallSilent(now, hasty) {
		l.retries.credit = 0
		l.pace.halve(now)
		l.holdsFirsts = l.perCredential && (l.health.lastAccept == 0 || l.pace.hitsAllAlike())
		if l.health.timingOut {
			l.window.close(now)
		}
	}
}
